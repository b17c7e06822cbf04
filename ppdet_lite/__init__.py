"""An object-detection engine on PaddlePaddle. Importing this package does not import Paddle."""

__version__ = "0.1.0"
