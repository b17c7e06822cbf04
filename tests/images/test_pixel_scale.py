"""Images of more than 8 bits share one pixel scale, which is stored with the weights."""

import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest

import ppdet_lite
from ppdet_lite.cli import main
from ppdet_lite.config import load_config
from ppdet_lite.runtime import Predictor
from ppdet_lite.transforms import read_image
from tests.engine.project import same_weights
from tests.images.commands import UNAUGMENTED, detections, evaluated, run
from tests.runtime.patches import write_export


def darken_every_other(project):
    for path in project.data.glob("*_*[02468].png"):
        cv2.imwrite(str(path), cv2.imread(str(path)) // 20)


def deepen(project, factor):
    for path in project.data.glob("*.png"):
        cv2.imwrite(str(path), cv2.imread(str(path)).astype(np.uint16) * factor)


def frame(path, value, dtype=np.uint16):
    cv2.imwrite(str(path), np.full((16, 16), value, dtype))
    return Path(path)


def brightness(results):
    return [int(np.median(result.image)) for result in results]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("factor", "options"),
    [(16, ["worker_num=1"]), (256, ["TrainReader.cache_mb=1"]), (4, ["pixel_scale=1023"])],
)
def test_dark_frames_stay_dark_in_training(project, factor, options):
    darken_every_other(project)
    assert run(project, "train", *UNAUGMENTED, name="eight_bits") == 0
    deepen(project, factor)
    assert run(project, "train", *UNAUGMENTED, *options) == 0
    assert same_weights(project.weights(), project.weights(run="eight_bits"))


def test_hot_pixels_do_not_darken_a_data_set(project):
    assert run(project, "train", "epoch=1") == 0
    expected = evaluated(project)
    deepen(project, 16)
    pixels = cv2.imread(str(path := project.data / "val_0.png"), cv2.IMREAD_UNCHANGED)
    pixels[5, 5] = pixels[20, 9] = 65535
    cv2.imwrite(str(path), pixels)
    np.testing.assert_allclose(evaluated(project)[1:], expected[1:])


def test_the_scale_is_stored_in_weights_and_exports(project):
    deepen(project, 256)
    assert run(project, "train", "epoch=1") == 0
    weights = shutil.copy(project.folder() / "model_final.pdparams", "moved.pdparams")
    dark = frame("dark.png", 10 * 256)
    model = ppdet_lite.load(weights)
    assert brightness([model.predict(dark)]) == [10]
    assert run(project, "export", f"weights={weights}", flags=["--output_dir", "out"]) == 0
    assert brightness([ppdet_lite.load("out/toy").predict(dark)]) == [10]

    for path in project.data.glob("val_*.png"):
        cv2.imwrite(str(path), cv2.imread(str(path)) // 20)
    expected = evaluated(project, f"weights={weights}")
    for path in project.data.glob("val_*.png"):
        cv2.imwrite(str(path), cv2.imread(str(path)).astype(np.uint16) * 256)
    np.testing.assert_array_equal(evaluated(project, f"weights={weights}"), expected)
    exported = evaluated(project, flags=["--model_dir", "out/toy"])
    np.testing.assert_allclose(exported, expected, atol=1e-3)


def narrow(project):
    for path in project.data.glob("*.png"):
        cv2.imwrite(str(path), cv2.imread(str(path)).astype(np.uint16) * 2 + 7400)
    return project.data / "val_0.png"


@pytest.mark.slow
def test_a_narrow_range_is_stretched_alike_in_training_evaluation_and_exports(project):
    path = narrow(project)
    project.interrupt(6)
    project.train(resume="auto")
    assert "stretched" in project.log() and "no longer exact" not in project.log()
    black, white = scale = load_config(project.folder() / "config.yml").pixel_scale
    assert 7200 < black <= 7400 and white < 8100
    pixels = read_image(path, tuple(scale))
    assert np.ptp(pixels) > 100 > 3 > np.ptp(read_image(path, 65535))
    assert run(project, "export", flags=["--output_dir", "out"]) == 0
    for model in map(ppdet_lite.load, (project.folder(), "out/toy")):
        np.testing.assert_array_equal(model.predict(path).image, pixels)
        with pytest.raises(ppdet_lite.UserError, match=r"cold\.png .* black and .* white"):
            model.predict(frame("cold.png", 5000))
    exported = evaluated(project, flags=["--model_dir", "out/toy"])
    np.testing.assert_allclose(exported, evaluated(project), atol=1e-3)


def test_a_run_without_a_stored_scale_is_not_stretched_later(project):
    project.interrupt(6)
    path = narrow(project)
    assert np.ptp(ppdet_lite.load(project.folder()).predict(path).image) < 3
    trainer = project.trainer()
    trainer.resume_weights("auto")
    assert trainer.workspace.config["pixel_scale"] == 65535


def test_a_cluster_of_hot_pixels_does_not_darken_a_frame(tmp_path):
    values = np.full((100, 100), 1600, np.uint16)
    values[10:14, 10:14] = 65535
    cv2.imwrite(str(tmp_path / "a.png"), values)
    assert np.median(read_image(tmp_path / "a.png")) == 100


def test_the_scale_covers_the_validation_images_too(project):
    deepen(project, 16)
    for path in project.data.glob("val_*.png"):
        cv2.imwrite(str(path), cv2.imread(str(path), cv2.IMREAD_UNCHANGED) * 16)
    project.interrupt(6, validate=True)
    project.train(resume="auto")
    assert "no longer exact" not in project.log()
    dark = frame("dark.png", 10 * 256)
    assert brightness([ppdet_lite.load(project.folder()).predict(dark)]) == [10]


def test_weights_without_a_scale_take_one_from_the_data_set(project):
    darken_every_other(project)
    assert run(project, "train", "epoch=1") == 0
    expected = evaluated(project)
    deepen(project, 256)
    np.testing.assert_array_equal(evaluated(project), expected)
    sliced = evaluated(project, flags=["--slice_infer"])
    np.testing.assert_allclose(sliced, expected, atol=1e-3)


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("frames").mkdir()
    return write_export(tmp_path / "model")


def test_frames_given_together_share_a_scale(model):
    frames = [frame(f"frames/{n}.png", value * 256) for n, value in enumerate([10, 200, 12])]
    assert brightness(ppdet_lite.load(model).stream("frames")) == [10, 200, 12]
    assert brightness(ppdet_lite.load(model).predict(frames)) == [10, 200, 12]
    assert brightness(Predictor.from_export(model).predict(iter(frames[1:]))) == [200, 12]
    command = "predict --model_dir model --image_dir frames --output_dir out --save_results"
    assert main(command.split()) == 0
    assert set(detections("out")[:, 0]) == {1}


def test_highlights_are_white_and_a_frame_beyond_the_scale_is_refused(model):
    with (model / "infer_cfg.yml").open("a") as manifest:
        manifest.write("pixel_scale: 4095\n")
    values = np.full((16, 16), 1600, np.uint16)
    values[:4] = 5000
    cv2.imwrite("highlights.png", values)
    predictor = Predictor.from_export(model)
    assert np.unique(predictor("highlights.png").image).tolist() == [100, 255]
    with pytest.raises(ppdet_lite.UserError, match=r"deeper\.png .* pixel_scale makes 4095 white"):
        predictor(frame("deeper.png", 30_000))


def test_a_stated_scale_applies_to_an_export(model):
    loaded = ppdet_lite.load(model, pixel_scale=1023)
    assert brightness([loaded.predict(frame("a.png", 400))]) == [100]


def test_float_frames_share_a_scale(model):
    frames = [frame(f"{n}.tif", value, np.float32) for n, value in enumerate([0.9, 200])]
    assert brightness(Predictor.from_export(model).predict(frames)) == [1, 200]


def test_floats_up_to_one_are_not_black_beside_integer_frames(model):
    frames = [frame("a.tif", 0.4, np.float32), frame("b.png", 200 * 256)]
    assert brightness(Predictor.from_export(model).predict(frames)) == [102, 200]
