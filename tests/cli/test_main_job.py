import json
import re
import sys

import numpy as np
import pytest

from ppdet_lite.cli import main
from ppdet_lite.config import load_config
from tests.engine.launching import run
from tests.engine.project import ROOT


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """The demo, shortened, in a folder whose name YAML would misread."""
    folder = tmp_path_factory.mktemp("demo") / "my shapes #1"
    options = ["epoch=3", "compute_threads=1"]
    assert main(["demo", "--output_dir", str(folder), "-o", *options]) == 0
    return folder


@pytest.mark.slow
def test_the_demo_learns_and_saves_pictures(demo):
    *_, last = (demo / "shapes" / "metrics.jsonl").read_text().splitlines()
    assert json.loads(last)["bbox_ap50"] > 0.3
    assert len(list((demo / "pictures").glob("*.jpg"))) == 6


@pytest.mark.slow
def test_the_deploy_and_infer_scripts_give_the_same_boxes(demo):
    images, weights = demo / "data" / "new", json.dumps(str(demo / "shapes" / "best_model"))
    commands = {
        "tools/infer.py": ["-o", f"weights={weights}", "--infer_dir", images],
        "deploy/python/infer.py": [
            "--model_dir",
            demo / "export" / "shapes",
            "--image_dir",
            images,
        ],
    }
    found = []
    for script, flags in commands.items():
        output = demo / script.replace("/", "_")
        command = [sys.executable, ROOT / script, *flags, "--output_dir", output, "--save_results"]
        finished = run(command, demo)
        assert finished.status == 0, finished.ending
        records = json.loads((output / "bbox.json").read_text())
        found.append([[*one["bbox"], one["score"]] for one in records if one["score"] > 0.3])
    assert found[0]
    np.testing.assert_allclose(found[0], found[1], atol=0.01)


def test_config_prints_an_equivalent_file_with_the_origin_of_each_value(capsys, tmp_path):
    assert main(["config", "-c", "picodet_s_320_bccd", "-o", "log_iter=7"]) == 0
    printed = capsys.readouterr().out
    assert re.search(r"^epoch: 40 +# \S*picodet_s_320_bccd\.yml:\d+$", printed, re.MULTILINE)
    assert re.search(r"^log_iter: 7 +# -o log_iter$", printed, re.MULTILINE)
    (tmp_path / "picodet_s_320_bccd.yml").write_text(printed)
    again = load_config(tmp_path / "picodet_s_320_bccd.yml")
    assert again == load_config("picodet_s_320_bccd", ["log_iter=7"])


def test_help_does_not_import_paddle(tmp_path):
    program = "import sys, ppdet_lite.cli.train, ppdet_lite.cli.eval; exit('paddle' in sys.modules)"
    assert run([sys.executable, "-c", program], tmp_path).status == 0
