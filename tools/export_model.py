"""The same as `ppdet-lite export`."""

import sys

from ppdet_lite.cli import main

if __name__ == "__main__":
    sys.exit(main(["export", *sys.argv[1:]]))
