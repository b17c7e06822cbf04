"""The same as `ppdet-lite track`."""

import sys

from ppdet_lite.cli import main

if __name__ == "__main__":
    sys.exit(main(["track", *sys.argv[1:]]))
