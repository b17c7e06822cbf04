"""The same as `ppdet-lite predict`."""

import sys

from ppdet_lite.cli import main

if __name__ == "__main__":
    sys.exit(main(["predict", *sys.argv[1:]]))
