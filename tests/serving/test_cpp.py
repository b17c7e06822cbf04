"""The program in deploy/cpp gives the boxes of `predict`."""

import re
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image

from ppdet_lite.cli import main
from tests.engine.project import ROOT
from tests.export.small_models import lively_trainer, write_dataset

pytestmark = [pytest.mark.slow, pytest.mark.needs("cpp", "paddle3")]

PREPROCESS = """Preprocess:
- {type: Resize, target_size: [20, 24], keep_ratio: true, interp: 1}
- {type: Pad, size: [24, 24], fill_value: [10, 120, 250]}
- {type: NormalizeImage, mean: [0, 0, 0], std: [1, 1, 1], is_scale: true, norm_type: none}
- {type: Permute}
- {type: PadStride, stride: 32}
label_list:"""


def rows_of(printed):
    """The class, score and corners of each line, and its name."""
    lines = re.findall(r"^class_id:(.*), name:(.*)", printed, re.MULTILINE)
    numbers = np.array([re.findall(r"[\d.]+", line) for line, _ in lines], float).reshape(-1, 6)
    return numbers, [name for _, name in lines]


def test_the_program_agrees_with_predict(tmp_path, capsys):
    """One test, so that no second worker builds the program and the export again."""
    for step in (["-S", ROOT / "deploy/cpp", "-B", tmp_path], ["--build", tmp_path]):
        subprocess.run(["cmake", *step], check=True)

    def detect(*flags):
        return subprocess.run([tmp_path / "detect", *flags], capture_output=True, text=True)

    def compare(folder, image, *more):
        flags = ["--model_dir", str(folder), f"--image_file={image}", *more]
        capsys.readouterr()
        assert main(["predict", *flags, "--save_images=0", f"--output_dir={tmp_path}"]) == 0
        expected, names = rows_of(capsys.readouterr().out)
        run = detect(*flags)
        assert run.returncode == 0, run.stderr
        found, found_names = rows_of(run.stdout)
        assert len(found) == len(expected) > 0 and sorted(found_names) == sorted(names)
        is_close = (np.abs(found[:, None] - expected) <= [0, 0.005, 0.5, 0.5, 0.5, 0.5]).all(axis=2)
        assert is_close.any(axis=0).all() and is_close.any(axis=1).all()

    exif, photo = Image.Exif(), tmp_path / "sideways.jpg"
    exif[0x0112] = 6
    data = write_dataset(tmp_path / "data")
    Image.open(data / "images/2.png").rotate(90, expand=True).save(photo, exif=exif, quality=95)
    picodet = lively_trainer("picodet", data).export(tmp_path, format="onnx")
    for image in (photo, data / "images/1.png"):
        compare(picodet, image, "--threshold=0")

    old = shutil.copytree(ROOT / "tests/release/format_1/onnx", tmp_path / "old")
    compare(old, photo, "--threshold=0")
    manifest = old / "infer_cfg.yml"
    text = manifest.read_text().replace("draw_threshold: 0.5", "draw_threshold: 0.01")
    manifest.write_text(re.sub("Preprocess:.*label_list:", PREPROCESS, text, flags=re.DOTALL))
    compare(old, photo)

    (cut := tmp_path / "cut.jpg").write_bytes(photo.read_bytes()[:-999])
    Image.fromarray(np.zeros((8, 8), np.uint16)).save(deep := tmp_path / "deep.png")
    for image, fault in ((manifest, "not an image"), (cut, "damaged"), (deep, "8 bits")):
        refusal = detect("--model_dir", old, "--image_file", image)
        assert (refusal.returncode, refusal.stdout) == (2, "") and fault in refusal.stderr
    manifest.write_text(text.replace("outputs: detections", "outputs: raw"))
    assert "finished boxes" in detect("--model_dir", old, "--image_file", photo).stderr
    manifest.write_text(f"{text}task: RotatedDetection\n")
    assert "finished boxes" in detect("--model_dir", old, "--image_file", photo).stderr
