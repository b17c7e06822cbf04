"""The same as `ppdet-lite benchmark`."""

import sys

from ppdet_lite.cli import main

if __name__ == "__main__":
    sys.exit(main(["benchmark", *sys.argv[1:]]))
