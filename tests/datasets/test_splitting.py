"""The validation split that is drawn for data that has none."""

import shutil

import numpy as np
import pytest
from PIL import Image

from ppdet_lite.datasets import DataFolder
from ppdet_lite.errors import DataError
from tests.datasets.formats import Scene, put, read, scenes, voc_text, write, write_splits


def val_names(folder, **arguments):
    return {scene.stem for scene in read(folder, "val", **arguments)}


def photograph(path, seed):
    """A smooth image, which survives compression better than noise."""
    blotches = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)
    Image.fromarray(blotches).resize((64, 48), Image.Resampling.BICUBIC).save(path, quality=95)


@pytest.mark.slow
def test_no_image_changes_split_as_the_folder_grows(tmp_path):
    members = scenes(150)
    before = val_names(write_splits("voc", tmp_path, all=members[:30]))
    for count in (45, 60, 100, 150):
        after = val_names(write_splits("voc", tmp_path, all=members[:count]))
        assert {name for name in after if int(name[1:]) < 30} == before
    assert 15 < len(after) < 45


def test_no_image_changes_split_when_it_is_renamed_and_moved(tmp_path):
    before = val_names(write_splits("voc", tmp_path / "old", all=scenes(40)))
    (tmp_path / "new/deeper").mkdir(parents=True)
    for file in (tmp_path / "old").iterdir():
        file.rename(tmp_path / "new/deeper" / f"IMG_{file.name}")
    assert val_names(tmp_path / "new") == {f"IMG_{name}" for name in before}


def test_a_copy_is_in_the_split_of_its_original(tmp_path):
    before = val_names(write_splits("voc", tmp_path, all=scenes(40)))
    for scene in scenes(40):
        shutil.copy(tmp_path / f"{scene.stem}.jpg", tmp_path / f"copy of {scene.stem}.jpg")
        put(tmp_path / f"copy of {scene.stem}.xml", voc_text(scenes(1, seed=7)[0]))
    assert val_names(tmp_path) == before | {f"copy of {name}" for name in before}


@pytest.mark.parametrize("suffix, options", [(".png", {}), (".jpg", {"quality": 50})])
def test_a_reencoded_image_is_in_the_split_of_its_original(tmp_path, suffix, options):
    members = [scene for scene in scenes(60) if scene.objects]
    write("voc", members, tmp_path)
    for seed, scene in enumerate(members):
        photograph(tmp_path / f"{scene.stem}.jpg", seed)
    before = val_names(tmp_path)
    for scene in members[::2]:
        again = tmp_path / f"again {scene.stem}{suffix}"
        Image.open(tmp_path / f"{scene.stem}.jpg").save(again, **options)
        put(again.with_suffix(".xml"), voc_text(scene))
    after = val_names(tmp_path)
    assert all((one.stem in after) == (f"again {one.stem}" in after) for one in members[::2])
    assert after and {name.removeprefix("again ") for name in after} <= before


def test_frames_of_a_fixed_camera_are_not_copies(tmp_path):
    members = [Scene(f"f{n}", [("cat", 1, 1, 9, 9)]) for n in range(40)]
    write("voc", members, tmp_path)
    for n in range(40):
        Image.new("L", (64, 48), 100 + n).save(tmp_path / f"f{n}.jpg", quality=100)
    sizes = [len(val_names(tmp_path, split_seed=seed)) for seed in range(20)]
    assert 6.5 < np.mean(sizes) < 9.5


@pytest.mark.parametrize("seed", range(8))
def test_two_images_are_enough(tmp_path, seed):
    write("voc", [Scene(name, [("cat", 1, 1, 9, 9)]) for name in "ab"], tmp_path)
    train, val = (read(tmp_path, split, split_seed=seed) for split in ("train", "val"))
    assert len(train) == len(val) == 1 and train != val


def test_training_images_are_never_used_as_val(tmp_path):
    write("voc", [Scene(name, [(name, 1, 1, 9, 9)]) for name in "abc"], tmp_path)
    assert len(DataFolder(str(tmp_path), "train")) == 3
    with pytest.raises(DataError, match=r"no image can be held out.*without --eval"):
        DataFolder(str(tmp_path), "val")


def test_a_split_of_format_1_is_kept_until_its_folder_changes(tmp_path):
    write("voc", scenes(20), tmp_path)
    stored = {"split_seed": 0, "split_of": "f16709d44f9239b8"}
    assert val_names(tmp_path, **stored) == {"p3", "p12", "p6", "p0"}
    write("voc", scenes(3, "new"), tmp_path)
    for split in ("train", "val"):
        with pytest.raises(DataError, match="added, removed or renamed"):
            DataFolder(str(tmp_path), split, **stored)
