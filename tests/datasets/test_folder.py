import os

import pytest

from ppdet_lite.datasets import ImageFolder, find_images
from ppdet_lite.errors import DataError
from tests.datasets.samples import coco, touch, write_coco


def test_find_images_takes_any_case_and_nothing_hidden(tmp_path):
    touch(tmp_path, "b.PNG", "a 图.jpg", "sub/c.jpeg", "._a.jpg", ".cache/d.jpg", "notes.txt")
    (tmp_path / "sub/loop").symlink_to(tmp_path)
    assert find_images(tmp_path) == [tmp_path / n for n in ("a 图.jpg", "b.PNG", "sub/c.jpeg")]
    assert find_images(tmp_path / "b.PNG") == [tmp_path / "b.PNG"]


def test_finding_nothing_is_an_error(tmp_path):
    with pytest.raises(DataError, match="holds no images"):
        find_images(tmp_path)
    with pytest.raises(DataError, match="gone does not exist"):
        find_images(tmp_path / "gone")


def test_a_folder_is_lazy(tmp_path):
    folder = ImageFolder(str(tmp_path), "gone", "gone.json")
    assert folder.classes == ()
    with pytest.raises(DataError, match="gone does not exist"):
        len(folder)


def test_sample_num_takes_the_first_images(tmp_path):
    touch(tmp_path, "in/a.jpg", "in/b.jpg", "in/c.jpg", "d.jpg")
    folder = ImageFolder(str(tmp_path), "in", sample_num=2)
    assert [(s.image_id, s.path.name) for s in folder] == [(0, "a.jpg"), (1, "b.jpg")]
    assert len(folder) == 2


def test_classes_come_from_coco_or_a_list(tmp_path):
    assert ImageFolder(**write_coco(tmp_path, coco())).classes == ((3, "cat"), (7, "狗"))
    (tmp_path / "names.txt").write_text("RBC\nWBC\n", "utf-8-sig")
    assert ImageFolder(anno_path=str(tmp_path / "names.txt")).classes == ((0, "RBC"), (1, "WBC"))


def test_a_pipe_is_named_and_skipped(tmp_path, caplog):
    touch(tmp_path, "a.jpg")
    os.mkfifo(tmp_path / "x.jpg")
    assert find_images(tmp_path) == [tmp_path / "a.jpg"] and "x.jpg" in caplog.text
    with pytest.raises(DataError, match=r"x\.jpg is not a regular file"):
        find_images(tmp_path / "x.jpg")
