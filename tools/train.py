"""The same as `ppdet-lite train`."""

import sys

from ppdet_lite.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
