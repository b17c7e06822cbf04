import re
import sys

import pytest

from ppdet_lite.benchmark.sides import Side
from ppdet_lite.cli import main
from ppdet_lite.config import load_config
from ppdet_lite.datasets.shapes import draw_split
from ppdet_lite.hardware.precision import Precision

FAKE_PEER = """\
def cocoapi_eval(detections, kind, anno_file):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    labels = COCO(anno_file)
    evaluation = COCOeval(labels, labels.loadRes(detections), kind)
    evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    return evaluation.stats
"""


@pytest.fixture
def benchmark(tmp_path, capsys):
    draw_split(tmp_path, "train", 8)
    data = f"{{dataset_dir: {tmp_path}, anno_path: train.json, image_dir: train}}"

    def benchmark(task, config, *flags):
        options = [f"TrainDataset={data}", f"EvalDataset={data}", "TrainReader.batch_size=2"]
        options += ["eval_size=[64, 64]", "worker_num=0", "class_names=null"]
        common = ["-c", config, "--size", "64", "--steps", "2", "--threads", "1", "-o", *options]
        assert main(["benchmark", task, *flags, *common]) == 0
        rows = re.findall(r"^(\S.*?) +([\d.]+)$", capsys.readouterr().out, re.MULTILINE)
        return {name: float(value) for name, value in rows}

    return benchmark


@pytest.mark.slow
def test_a_step_is_split_into_parts_that_sum_to_at_most_its_time(benchmark):
    values = benchmark("step", "picodet_xs_320", "--fake_data")
    parts = [values[f"{part}, ms"] for part in ("forward", "loss", "backward", "optimizer", "EMA")]
    assert min(parts) > 0 and sum(parts) + values["data, ms"] <= values["step, ms"]
    assert values["peak memory, MiB"] > 100


@pytest.mark.slow
@pytest.mark.parametrize("config", ["picodet_xs_320", "ppyoloe_plus_s"])
def test_a_step_copies_to_the_host_once(benchmark, config):
    values = benchmark("operations", config)
    assert values["copies to the host a step"] == 1 and values["operations a step"] > 500


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "row"), [("loader", "CPU ms an image"), ("inference", "ms a batch")]
)
def test_the_loader_and_inference_are_timed(benchmark, task, row):
    assert benchmark(task, "picodet_xs_320")[row] > 0


def test_the_tuned_peer_gets_our_threads_and_workers(benchmark, tmp_path, monkeypatch):
    seen = []

    def measure(side, job):
        seen.append((side.variables.get("OMP_NUM_THREADS"), job, load_config(job["config"])))
        return {"step, ms": 1.0}

    (tmp_path / "ppdet").mkdir()
    monkeypatch.setattr("ppdet_lite.benchmark.sides.Side.measure", measure)
    benchmark("step", "picodet_xs_320", "--peer", str(tmp_path))
    threads, job, config = seen[2]
    assert (threads, job["threads"], job["workers"]) == ("1", config.compute_threads, 0)
    assert config.TrainDataset.repeat * 8 // 2 >= 3 + 2  # no epoch ends while steps are timed


def test_the_sides_follow_the_flags(benchmark, tmp_path, monkeypatch):
    seen = []
    (tmp_path / "ppdet").mkdir()
    monkeypatch.setattr(Side, "measure", lambda side, _: seen.append(side.name) or {"step": 1.0})
    monkeypatch.setattr(Precision, "__str__", lambda _: "bfloat16 mixed precision")
    benchmark("step", "picodet_xs_320", "--amp", "--peer", str(tmp_path), "--tuned_only")
    assert seen == ["ours", "with --amp", "tuned"]


def test_amp_is_refused_where_training_would_use_float32(benchmark, monkeypatch, capsys):
    monkeypatch.setattr(Precision, "__str__", lambda _: "float32")
    with pytest.raises(AssertionError):
        benchmark("step", "picodet_xs_320", "--amp")
    assert "no mixed precision to time" in capsys.readouterr().err


@pytest.mark.slow
def test_evaluation_is_compared_with_the_peer(tmp_path, capsys):
    (tmp_path / "ppdet" / "metrics").mkdir(parents=True)
    (tmp_path / "ppdet" / "metrics" / "coco_utils.py").write_text(FAKE_PEER)
    peer = ["--peer", str(tmp_path), "--peer_python", sys.executable]
    assert main(["benchmark", "evaluation", "--images", "20", *peer]) == 0
    printed = capsys.readouterr().out
    assert re.search(r"seconds +[\d.]+ +[\d.]+ \([\d.]+x\)", printed)
    assert "The 12 metrics are the same" in printed


def test_the_measuring_process_imports_the_users_file_too(tmp_path):
    file, imports = tmp_path / "benchmarked_classes.py", tmp_path / "imports.txt"
    file.write_text(f"with open({str(imports)!r}, 'a') as file:\n    file.write('x')\n")
    assert main(["benchmark", "evaluation", "--images", "2", "--import", str(file)]) == 0
    assert imports.read_text() == "xx"
