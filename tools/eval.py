"""The same as `ppdet-lite eval`."""

import sys

from ppdet_lite.cli import main

if __name__ == "__main__":
    sys.exit(main(["eval", *sys.argv[1:]]))
