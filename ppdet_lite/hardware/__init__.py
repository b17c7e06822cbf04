"""What a model runs on: the device, its threads and precision, and the ranks."""

from ppdet_lite.paddle_api import load_paddle

load_paddle()
