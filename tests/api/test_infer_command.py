import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from ppdet_lite.cli import main
from ppdet_lite.columns import Masks
from ppdet_lite.columns.masks import encode_mask
from ppdet_lite.runtime import Predictor
from ppdet_lite.tasks import InstanceSegmentation
from tests.runtime.commands import records


@pytest.fixture
def infer(trained):
    weights = f"weights={json.dumps(str(trained.best))}"
    return lambda *flags: main(["infer", "-o", weights, *map(str, flags)])


def test_infer_accepts_the_flags_of_predict_and_prints_class_names(trained, infer, capsys):
    [name] = trained.model.predict(trained.images[0], 0).names
    assert infer("--image_file", trained.images[0], "--threshold", 0, "--save_images", False) == 0
    [line] = [line for line in capsys.readouterr().out.splitlines() if line.startswith("class_id")]
    assert line.endswith(f"], name:{name}") and not Path("output").exists()


def test_an_image_and_a_folder_together_are_refused(trained, infer, capsys):
    assert infer("--infer_img", trained.images[0], "--infer_dir", trained.data) == 2
    assert "Give one of" in capsys.readouterr().err


def test_a_run_without_masks_removes_the_earlier_mask_file(trained, infer, monkeypatch):
    flags = "--infer_img", trained.images[0], "--save_results"
    initialize = Predictor.__init__

    def with_masks(self, network, *arguments, **options):
        mask = encode_mask(np.ones((2, 3)), 32, 32)

        def segmenting(batch):
            return [
                replace(found, extra={"masks": Masks.of([mask] * len(found))})
                for found in network(batch)
            ]

        initialize(self, segmenting, *arguments, **options | {"task": InstanceSegmentation()})

    with monkeypatch.context() as patch:
        patch.setattr(Predictor, "__init__", with_masks)
        assert infer(*flags) == 0
    [box], [mask] = records(), records("output/mask.json")
    assert (box.keys() - mask.keys(), mask.keys() - box.keys()) == ({"bbox"}, {"segmentation"})
    assert infer(*flags) == 0
    assert records() == [box] and not Path("output/mask.json").exists()


def test_evaluate_takes_the_words_of_the_command(trained):
    trained.model.evaluate(output_dir="scores", cpu_threads=1, eval_report=False)
    assert Path("scores/bbox.json").exists()
