"""The same as `ppdet-lite infer`."""

import sys

from ppdet_lite.cli import main

if __name__ == "__main__":
    sys.exit(main(["infer", *sys.argv[1:]]))
