"""The same as `ppdet-lite check-data`."""

import sys

from ppdet_lite.cli import main

if __name__ == "__main__":
    sys.exit(main(["check-data", *sys.argv[1:]]))
