"""Does MoCo help? Compare linear probes on a pretrained backbone and on a random one.

    python benchmarks/moco.py --data CLASS_FOLDERS

The random backbone is MoCo's own after an epoch without learning, so its batch statistics fit the
images. Both probes are scored after their last epoch. Exits with 1 if MoCo gains under 10 points.
"""

from __future__ import annotations

import argparse
import json
import sys
import tempfile

import ppdet_lite

LEAST_GAIN = 0.1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="with train and val, and a folder a class")
    parser.add_argument("--epochs", type=int, default=100, help="of MoCo")
    parser.add_argument("--probe_epochs", type=int, default=10)
    parser.add_argument("--imgsz", type=int, default=64)
    parser.add_argument("--output_dir", help="keeps the runs")
    args = parser.parse_args()

    top1 = {}
    starts = {"random": {"epochs": 1, "lr": 1e-12}, "moco": {"epochs": args.epochs}}
    with tempfile.TemporaryDirectory() as scratch:
        common = {"imgsz": args.imgsz, "worker_num": 0, "compute_threads": 1}
        for name, settings in starts.items():
            common["save_dir"] = f"{args.output_dir or scratch}/{name}"
            backbone = ppdet_lite.load("moco_v2_lcnet", **common).train(args.data, **settings)
            probe = ppdet_lite.load("lcnet_probe", pretrain_weights=str(backbone), **common)
            probe.train(args.data, epochs=args.probe_epochs, eval_epoch=args.probe_epochs)
            top1[name] = probe.run.best_scores["top1"]
    print(json.dumps(top1))
    return int(top1["moco"] - top1["random"] < LEAST_GAIN)


if __name__ == "__main__":
    sys.exit(main())
