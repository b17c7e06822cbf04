"""The size and CPU time of the bundled detectors, for `ppdet-lite models` and docs/models.md.

python benchmarks/zoo.py [NAME ...]                  measures these configs, or all
python benchmarks/zoo.py --readmes PaddleDetection   checks the published APs against a checkout

To add a config, give it a line with its published AP in ppdet_lite/cli/catalog.yml.
"""

from __future__ import annotations

import argparse
import math
import re
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import yaml

from ppdet_lite.benchmark.sides import processor_name
from ppdet_lite.cli.catalog import BY_NEED, FIGURES_FILE, HEADER, Catalog, Figures, read_catalog
from ppdet_lite.config import Workspace, load_config
from ppdet_lite.config.checks import check_config
from ppdet_lite.hardware.device import use_threads
from ppdet_lite.loader.device import to_device
from ppdet_lite.modeling import Detector, ops
from ppdet_lite.modeling.inference import fused_context
from ppdet_lite.modeling.transformers import layers
from ppdet_lite.paddle_api import load_paddle
from ppdet_lite.structures import Sample

paddle = load_paddle()

PAGE = Path(__file__).parents[1] / "docs" / "models.md"
MAX_RUNS, SECONDS = 5, 1.5  # no further run starts after this long
RCNN_OBJECTS = 10
NOT_COUNTED = re.compile(r"^aux_head\.|\._(mean|variance)$")
NOISE = np.random.default_rng(0).standard_normal(1 << 20, np.float32)


def _by_filters(y: Any, layer: Any, *_: Any, **__: Any) -> int:
    return math.prod(y.shape) * math.prod(layer.weight.shape[1:])


def _by_rows(y: Any, x: Any, *_: Any, **__: Any) -> int:
    return math.prod(y.shape) * x.shape[-1]


MULTIPLICATIONS: dict[tuple[Any, str], Callable[..., int]] = {  # from a call's result and arguments
    (ops.FrozenConv2D, "__call__"): _by_filters,
    (ops.Conv2D, "forward"): _by_filters,
    (paddle.nn.Conv2D, "forward"): _by_filters,
    (paddle.vision.ops.DeformConv2D, "forward"): _by_filters,
    (paddle.nn.Conv2DTranspose, "forward"): lambda _, layer, x: _by_filters(x, layer),
    (layers.Linear, "forward"): lambda y, _, x: _by_rows(y, x),
    (paddle.nn.Linear, "forward"): lambda y, _, x: _by_rows(y, x),
    (layers, "apply_linear"): _by_rows,
    (paddle, "matmul"): _by_rows,
    (layers, "attend"): lambda y, _, key, *__: 2 * math.prod(y.shape) * key.shape[1],
}


def count_flops(run: Callable[[], object]) -> int:
    """Two for each multiplication in a convolution, a linear layer, attention or a product."""
    total = 0

    def counted(function: Callable[..., Any], count: Callable[..., int]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            nonlocal total
            before, result = total, function(*args, **kwargs)
            total = before + 2 * count(result, *args, **kwargs)  # without the calls within it
            return result

        return call

    with ExitStack() as patches:
        for (owner, name), count in MULTIPLICATIONS.items():
            replacement = counted(getattr(owner, name), count)
            patches.enter_context(mock.patch.object(owner, name, replacement))
        run()
    return total


def least_seconds(run: Callable[[], object]) -> float:
    times: list[float] = []
    while len(times) < MAX_RUNS and sum(times) < SECONDS:
        start = time.process_time()
        run()
        times.append(time.process_time() - start)
    return min(times)


def generate_weights(model: Detector) -> None:
    """Weights that keep activations in range, so that an R-CNN has all its proposals."""
    for parameter in model.parameters():
        if len(shape := parameter.shape) > 1:
            inputs = shape[0] if len(shape) == 2 else math.prod(shape[1:])
            parameter.set_value(np.resize(NOISE, shape) * np.float32(0.5 / math.sqrt(inputs)))


def measure(name: str, published: Figures) -> Figures:
    config = load_config(name)
    config = config.override({"num_classes": len(config["class_names"])})
    if "RCNN" in config["architecture"]:
        config = config.override(
            {"MultiClassNMS": {"score_threshold": 0, "keep_top_k": RCNN_OBJECTS}}
        )
    workspace = Workspace(check_config(Workspace(config), ("EvalReader",)))
    model = workspace.create(config["architecture"])
    generate_weights(model)
    pixels = np.random.default_rng(0).integers(0, 256, (480, 640, 3), np.uint8)
    sample = Sample(0, Path("noise"), image=pixels)
    images = to_device(workspace.create("EvalReader").pipeline([sample])).images
    run = partial(getattr(model, "candidates", model.predict), images)
    with fused_context(model):
        flops, seconds = count_flops(run), least_seconds(run)
    learnt = [p for key, p in model.named_parameters() if not NOT_COUNTED.search(key)]
    return published._replace(
        size="x".join(map(str, images.image.shape[2:])),
        parameters=round(sum(math.prod(one.shape) for one in learnt) / 1e6, 2),
        gflops=round(flops / 1e9, 2),
        milliseconds=round(seconds * 1000),
    )


def write_catalog(catalog: Catalog) -> None:
    figures = {
        name: {key: value for key, value in one._asdict().items() if value}
        for name, one in catalog.figures.items()
    }
    stored = {"processor": catalog.processor, "figures": figures}
    text = yaml.safe_dump(stored, sort_keys=False, default_flow_style=None, width=200)
    FIGURES_FILE.write_text(f"# benchmarks/zoo.py measures all but the published APs.\n{text}")
    PAGE.write_text(with_tables(PAGE.read_text(), catalog))


def with_tables(page: str, catalog: Catalog) -> str:
    """The manual's page, with its two tables and the processor's name brought up to date."""
    needs = [(need, ", ".join(f"`{one}`" for one in names)) for need, names in BY_NEED.items()]
    figures = [(f"`{name}`", *one.cells()) for name, one in catalog.figures.items()]
    for header, rows in ((("Need", "Start with"), needs), (("Config", *HEADER), figures)):
        lines = [f"| {' | '.join(row)} |\n" for row in (header, *rows)]
        lines.insert(1, "|---" * len(header) + "|\n")
        page = re.sub(rf"(?m)^\| {header[0]} \|.*\n(\|.*\n)*", "".join(lines), page, count=1)
    return re.sub(r"(?<=The processor is an ).*", f"{catalog.processor}.", page)


def check_published(catalog: Catalog, checkout: Path) -> bool:
    """Whether each AP stands in a row of a README that links to the config's weights."""
    readmes = checkout.glob("configs/**/README*.md")
    rows = [row for file in readmes for row in file.read_text("utf-8").splitlines()]
    agrees = True
    for name, figures in catalog.figures.items():
        weights = load_config(name)["weights"]
        if not weights.endswith(".pdparams"):
            print(f"{name}: not PaddleDetection's, so not checked")
            continue
        wanted = {str(ap) for ap in (figures.ap, figures.mask_ap) if ap}
        own = [row for row in rows if f"/{Path(weights).name}" in row]
        if not any(wanted <= set(re.findall(r"\d+\.\d+", row)) for row in own):
            print(f"{name}: {' and '.join(wanted)} is in none of", *own, sep="\n    ")
            agrees = False
    return agrees


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="prefixes of the configs' names (default: all)")
    parser.add_argument("--readmes", type=Path, metavar="DIR", help="a PaddleDetection checkout")
    args = parser.parse_args()
    catalog = read_catalog()._replace(processor=processor_name())
    if args.readmes:
        return 0 if check_published(catalog, args.readmes) else 1
    paddle.set_device("cpu")
    use_threads(1)
    for name, published in catalog.figures.items():
        if name.startswith(tuple(args.names) or ""):
            catalog.figures[name] = measure(name, published)
            write_catalog(catalog)
            print(name, *catalog.figures[name].cells(), flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
