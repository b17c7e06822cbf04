"""Run an export: `python deploy/python/infer.py --model_dir FOLDER --image_file FILE`."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from ppdet_lite.cli import main

if __name__ == "__main__":
    sys.exit(main(["predict", *sys.argv[1:]]))
