"""Reading a folder for each class, lists of images, and images without labels."""

import json

import pytest

from ppdet_lite.datasets import DataFolder
from ppdet_lite.datasets.classes import numbered
from ppdet_lite.datasets.sources import DataSources
from ppdet_lite.errors import DataError
from tests.classification.colours import write_classes, write_image
from tests.datasets import formats


def put(root, *names, **texts):
    for name in names:
        write_image(root / name)
    for name, text in texts.items():
        (root / f"{name}.txt").write_text(text)
    return root


def read(path, split="all", **arguments):
    dataset = DataFolder(str(path), split, "classification", **arguments)
    assert not any(sample.objects for sample in dataset)
    return {sample.path.name: dataset.classes[sample.label].name for sample in dataset}


def test_splits_share_one_list_of_classes(tmp_path):
    put(tmp_path / "archive", "train/b/1.png", "train/a/x/2.png", "valid/b/3.png", "test/4.png")
    assert read(tmp_path, "train") == {"1.png": "b", "2.png": "a"}
    val = DataFolder(str(tmp_path), "val", "classification")
    assert val.classes == numbered("ab") and [sample.label for sample in val] == [1]


def test_without_splits_val_is_drawn(tmp_path):
    write_classes(tmp_path, 10)
    train, val = (
        {one.path for one in DataFolder(str(tmp_path), split, "classification")}
        for split in ("train", "val")
    )
    assert len(train) > len(val) > 0 and len(train | val) == len(train) + len(val) == 30


@pytest.mark.parametrize(
    "pattern", ["{0}/{0}/{1}", "seg_{0}/seg_{0}/{1}", "{0}/images/{1}", "{1}/{0}", "{0}/{1}/x"]
)
def test_nested_folders_keep_their_classes_and_splits(tmp_path, pattern):
    images = [("train", "a"), ("train", "b"), ("val", "b"), ("test", "a"), ("test", "b")]
    put(tmp_path, *(f"{pattern.format(*one)}/{n}.png" for n, one in enumerate(images)))
    assert read(tmp_path, "train") == {"0.png": "a", "1.png": "b"}
    assert read(tmp_path, "val") == {"2.png": "b"}
    assert read(tmp_path, "test") == {"3.png": "a", "4.png": "b"}


def test_a_folder_of_unlabelled_test_images_is_no_class(tmp_path):
    put(tmp_path, "train/a/1.png", "train/b/2.png", "val/B/3.png", "test/unknown/4.png")
    assert DataFolder(str(tmp_path), "all", "classification").classes == numbered("ab")
    assert read(tmp_path, "val") == {"3.png": "b"}


def test_a_class_may_be_called_train(tmp_path):
    assert read(put(tmp_path, "train/1.png", "bus/2.png")) == {"1.png": "train", "2.png": "bus"}


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (["1.png", "2.png"], "not in two or more classes"),
        (["train/1.png", "val/2.png"], "not in two or more classes"),
        (["train/images/1.png", "val/images/2.png"], "not in two or more classes"),
        (["train/a/1.png", "val/a/2.png", "val/b/3.png"], "not in two or more classes"),
        (["x/train/a/1.png", "x/val/a/2.png", "figures/3.png"], r"3\.png is in none"),
        (["train/a/1.png", "train/b/2.png", "samples/3.png"], "may be a split, or a class"),
    ],
)
def test_folders_that_are_no_classes_are_refused(tmp_path, images, message):
    with pytest.raises(DataError, match=message):
        read(put(tmp_path, *images))


def test_classes_are_renamed_and_chosen(tmp_path):
    put(tmp_path, "a/1.png", "b/2.png", "c/3.png", "d/4.png")
    found = read(tmp_path, rename=[("b", "a")], keep_classes=["a", "d"])
    assert found == {"1.png": "a", "2.png": "a", "4.png": "d"}


@pytest.mark.parametrize("names", ["0 tabby cat\n1 dog\n", "tabby cat\ndog\n"])
def test_paddleclas_lists(tmp_path, names):
    put(tmp_path, "jpg/my 1.png", "jpg/2.png", "val/3.png", label_list=names)
    put(tmp_path, train_list="jpg/my 1.png 1\r\njpg/2.png\t0\n", val_list="3.png 1\n")
    put(tmp_path, train_extra_list="val/3.png 1\n")
    assert read(tmp_path, "train") == {"my 1.png": "dog", "2.png": "tabby cat"}
    assert read(tmp_path, "val") == read(tmp_path / "val_list.txt") == {"3.png": "dog"}


def test_numbers_without_names_keep_their_order_and_take_a_models_names(tmp_path):
    put(tmp_path, "1.png", "2.png", images="1.png 10\n2.png 2\n")
    dataset = DataFolder(str(tmp_path), "all", "classification")
    named = dataset.with_classes(numbered("abcdefghijk"))
    assert [one.label for one in dataset] == [one.label for one in named] == [10, 2]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("2.png 0,1", "one class number"),
        ("2.png 0 1", "one class number"),
        ("2.png -1", "one class number"),
        ("2.png 2", "classes with names are 0 to 1"),
        ("./1.png 1", "a second class"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, message):
    put(tmp_path, "1.png", "2.png", train=f"1.png 0\n{line}\n", labels="a\nb\n")
    with pytest.raises(DataError, match=rf"train\.txt:2 .*{message}"):
        read(tmp_path)


@pytest.mark.parametrize("file", ["train", "labels"])
def test_a_title_line_is_refused(tmp_path, file):
    texts = {"train": "a/1.png 1\nb/2.png 0\n", "labels": "0 a\n1 b\n"}
    put(tmp_path, "a/1.png", "b/2.png", **texts | {file: f"first second\n{texts[file]}"})
    with pytest.raises(DataError, match=rf"{file}\.txt"):
        read(tmp_path)


def test_only_a_caller_that_asks_gets_class_folders(colours):
    sources = DataSources.required(colours)
    with pytest.raises(DataError, match="no labels in a known format"):
        sources.catalogs()
    assert sources.with_any_labels().formats == ("classification",)


@pytest.mark.parametrize("kind", ["drawn", "listed", "voc", "coco"])
def test_pretraining_leaves_out_what_a_later_model_is_scored_on(tmp_path, kind):
    members, format = formats.scenes(12), None if kind in ("voc", "coco") else "classification"
    for n, scene in enumerate(members):
        image = formats.picture(tmp_path / "ab"[n % 2] / f"{scene.stem}.jpg")
        if kind == "voc":
            formats.put(image.with_suffix(".xml"), formats.voc_text(scene))
    if kind == "coco":
        named = [one._replace(stem=f"{'ab'[n % 2]}/p{n}") for n, one in enumerate(members)]
        formats.put(tmp_path / "labels.json", json.dumps(formats.coco_content(named)))
    for split, part in {"train": range(8), "val": range(8, 12)}.items():
        if kind in ("listed", "voc"):
            lines = (f"{'ab'[n % 2]}/p{n}.jpg {n % 2}\n" for n in part)
            formats.put(tmp_path / f"{split}.txt", "".join(lines))

    def images(split, format):
        return {one.path for one in DataFolder(str(tmp_path), split, format, split_seed=1)}

    assert images("val", format) and images("train", "unlabelled") == images("train", format)
    assert len(images("all", "unlabelled")) == 12


def test_unlabelled_images_leave_out_only_val_and_test(colours):
    for folder in (colours, colours / "train"):
        dataset = DataFolder(str(folder), format="unlabelled")
        assert len(dataset) == 24 and all(one.label is None for one in dataset)


def test_pretraining_does_not_take_damaged_labels_for_none(tmp_path):
    for n in range(10):
        formats.picture(tmp_path / "images" / f"{n}.jpg")
        formats.put(tmp_path / "labels" / f"{n}.txt", "0 0.5 0.5 0.2" + " 0.2" * (n > 0))
    with pytest.raises(DataError, match=r"0\.txt(.|\n)*split=all"):
        len(DataFolder(str(tmp_path), "train", "unlabelled"))


def test_pretraining_takes_images_at_any_depth(tmp_path):
    for name in "a.jpg", "one/b.jpg", "one/deep/c.jpg":
        formats.picture(tmp_path / name)
    assert len(DataFolder(str(tmp_path), "train", "unlabelled"))
