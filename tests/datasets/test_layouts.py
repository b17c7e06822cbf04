"""The folder layouts that labelling tools and users produce."""

import json
import shutil

import pytest

from ppdet_lite.datasets import DataFolder
from ppdet_lite.datasets.layouts import find_layout
from ppdet_lite.errors import DataError, UserError
from tests.datasets.formats import (
    FORMATS,
    NAMES,
    Scene,
    coco_content,
    picture,
    put,
    read,
    scenes,
    voc_text,
    write,
    write_splits,
)

TRAIN, VAL, TEST = scenes(5, "a"), scenes(3, "b", 1), scenes(2, "c", 2)
NAMES_YAML = f"names: [cat, no, '{NAMES[2]}']\n"
PER_IMAGE = FORMATS[1:]


def both(path):
    return read(path, "train"), read(path, "val")


def findings(path):
    return find_layout(path).findings.places


@pytest.mark.parametrize("kind", FORMATS)
def test_a_folder_for_each_split(tmp_path, kind):
    write_splits(kind, tmp_path / "my test 数据", Train=TRAIN, valid=VAL, test=TEST)
    assert find_layout(tmp_path).format == kind
    assert both(tmp_path) == (TRAIN, VAL)
    assert read(tmp_path, "test") == TEST
    assert read(tmp_path, "all") == TRAIN + VAL + TEST


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize(
    "images, labels",
    [("images/{}", "labels/{}"), ("{}/IMAGES", "{}/Annotations"), ("{}2017", "marks/{}")],
)
def test_splits_that_reuse_file_names(tmp_path, kind, images, labels):
    train, val = scenes(4), scenes(4, seed=1)
    for split, members in (("train", train), ("val", val)):
        folder = tmp_path / labels.format(split)
        target = folder / "x.json" if kind == "coco" else folder
        write(kind, members, tmp_path / images.format(split), target)
    put(tmp_path / "obj.names", "\n".join(NAMES))
    assert both(tmp_path) == (train, val)
    folders = {sample.path.parent for sample in DataFolder(str(tmp_path), "val")}
    assert folders == {tmp_path / images.format("val")}


@pytest.mark.parametrize("kind", FORMATS)
def test_a_missing_image_is_not_taken_from_another_split(tmp_path, kind):
    write_splits(kind, tmp_path, train=scenes(4), val=scenes(4, seed=1))
    (tmp_path / "train/p1.jpg").unlink()
    assert [scene.stem for scene in read(tmp_path, "train")] == ["p0", "p2", "p3"]


@pytest.mark.parametrize(
    "folder, line",
    [
        ("imagesets/MAIN", "{}"),
        ("ImageSets/Main", "{}  1"),
        (".", "./JPEGImages/{0}.jpg ./Annotations/{0}.xml"),
        (".", r"C:\my data\JPEGImages\{}.JPG"),
    ],
)
def test_voc_with_lists(tmp_path, folder, line):
    root = tmp_path / "VOCdevkit/VOC2007"
    write("voc", TRAIN + VAL + TEST, root / "jpegimages", root / "ANNOTATIONS")
    picture(root / "SegmentationClass/a0.png")
    put(root / "ImageSets/Segmentation/train.txt", "b0")
    put(root / "ImageSets/Main/cat_train.txt", "b1 -1")
    for name, members in (("trainval", TRAIN + VAL), ("val", VAL)):
        put(root / folder / f"{name}.txt", "\n".join(line.format(one.stem) for one in members))
    assert both(tmp_path) == (TRAIN, VAL)
    assert len(findings(tmp_path)["unlisted"]) == len(TEST)


def test_the_name_inside_a_label_file_comes_second(tmp_path):
    one, two = scenes(2)
    picture(tmp_path / "p0.jpg"), picture(tmp_path / "p1.jpg"), picture(tmp_path / "new.jpg")
    put(tmp_path / "p0.xml", voc_text(Scene("new", one.objects)))
    put(tmp_path / "other.xml", voc_text(two))
    put(tmp_path / "gone.xml", voc_text(Scene("p0", two.objects)))
    assert read(tmp_path) == [one, two]
    assert findings(tmp_path) == {
        "no_image": [str(tmp_path / "gone.xml")],
        "unlabelled": [str(tmp_path / "new.jpg")],
    }


@pytest.mark.parametrize("kind", PER_IMAGE)
def test_upper_case_suffixes_and_unrelated_files(tmp_path, kind):
    write_splits(kind, tmp_path, all=TRAIN)
    for file in list(tmp_path.glob("a*")):
        file.rename(file.with_suffix(file.suffix.upper()))
        put(tmp_path / "__MACOSX" / f"._{file.name}", "\0")
    put(tmp_path / "README.txt", "Made in 2024 by 3 of us")
    put(tmp_path / "notes.json", "{}"), put(tmp_path / "project.xml", "<project/>")
    assert read(tmp_path) == TRAIN
    assert not findings(tmp_path)


def test_ambiguous_pairs_are_refused(tmp_path):
    write_splits("yolo", tmp_path / "twins", all=TRAIN)
    picture(tmp_path / "twins/a0.png")
    with pytest.raises(DataError, match=r"a0\.txt could label any of .*a0\.jpg, .*a0\.png"):
        read(tmp_path / "twins")
    write("voc", TRAIN, tmp_path / "copies")
    put(tmp_path / "copies/Annotations/a1.xml", voc_text(TRAIN[0]))
    with pytest.raises(DataError, match=r"both label .*a1\.jpg, and differ"):
        read(tmp_path / "copies")
    write("coco", TRAIN, tmp_path / "coco", tmp_path / "coco/v1.json")
    write("coco", TRAIN, tmp_path / "coco", tmp_path / "coco/v2.json")
    with pytest.raises(DataError, match=r"v1\.json and .*v2\.json both label"):
        read(tmp_path / "coco")
    assert read(tmp_path / "coco/v2.json") == TRAIN


@pytest.mark.parametrize(
    "paths",
    [
        "train: ../train/images\nval: ../valid/images\ntest: ../test/images",
        "path: ../datasets/pets\ntrain: train/images\nval: [valid/images]\ntest:",
        "train: D:\\data\\pets\\Train\\images\nval: /home/ann/pets/valid/images/",
        "train: train\nval: val.txt\ndownload: |\n  raise SystemExit",
        "nc: 3",
    ],
)
def test_data_yaml(tmp_path, paths):
    root = tmp_path / "pets"
    for split, members in (("train", TRAIN), ("valid", VAL)):
        write("yolo", members, root / split / "images", root / split / "labels")
    write("yolo", TEST, tmp_path / "train/images", tmp_path / "train/labels")  # a neighbour's
    (root / "train/labels/a4.txt").unlink()  # background needs no file
    put(root / "val.txt", "\n".join(f"/content/valid/images/{one.stem}.jpg" for one in VAL))
    put(root / "data.yaml", f"{paths}\n{NAMES_YAML}")
    assert both(root) == both(root / "data.yaml") == (TRAIN, VAL)
    assert [category.name for category in DataFolder(str(root)).classes] == list(NAMES)


def test_data_yaml_far_from_its_data(tmp_path):
    write("yolo", scenes(10), tmp_path / "data/images/train", tmp_path / "data/labels/train")
    names = "".join(f"\n  {n}: '{name}'" for n, name in reversed(list(enumerate(NAMES))))
    text = f"path: ../data\ntrain: images/train\nval: images/train\nnames:{names}"
    train, val = both(put(tmp_path / "configs/pets.yaml", text).parent)
    assert sorted(train + val) == scenes(10) and val


@pytest.mark.parametrize(
    "text, message",
    [
        (f"train: nowhere/train\n{NAMES_YAML}", "'nowhere/train', which does not exist"),
        (f"train: .\nnc: 2\n{NAMES_YAML}", "'nc' is 2, but 'names' has 3"),
        ("train: .\nnames: {1: cat, 2: dog}", "count from 0"),
        ("train: .\nnames: " + "[" * 5000, "nested more than"),
        ("train: .\nnames: !!python/object/apply:os.getpid []", "not allowed"),
        (
            "names: &0 [a]\n" + "".join(f"k{n}: &{n + 1} [*{n}, *{n}]\n" for n in range(40)),
            "expand without end",
        ),
    ],
    ids=range(6),
)
def test_a_wrong_data_yaml(tmp_path, text, message):
    write("yolo", TRAIN, tmp_path)
    put(tmp_path / "data.yaml", text)
    with pytest.raises(UserError, match=rf"data\.yaml.*{message}"):
        read(tmp_path)


def test_each_yolo_folder_follows_its_own_class_list(tmp_path):
    for split, names in (("train", "cat\ndog"), ("val", "dog\ncat")):
        picture(tmp_path / split / "x.jpg")
        put(tmp_path / split / "x.txt", "0 .5 .5 1 1")
        put(tmp_path / split / "classes.txt", names)
    assert [part[0].objects[0][0] for part in both(tmp_path)] == ["cat", "dog"]


def test_cocos_own_layout(tmp_path):
    for split, members in (("train2017", TRAIN), ("val2017", VAL)):
        write("coco", members, tmp_path / split, tmp_path / f"annotations/instances_{split}.json")
        for task in ("person_keypoints", "captions"):
            put(tmp_path / f"annotations/{task}_{split}.json", json.dumps(coco_content(members)))
    put(tmp_path / "bbox.json", '[{"image_id": 1, "category_id": 1}]')
    assert both(tmp_path) == both(tmp_path / "annotations") == (TRAIN, VAL)
    assert read(tmp_path / "annotations/instances_val2017.json") == VAL


def test_coco_files_for_batches_of_images_are_joined(tmp_path):
    write("coco", TRAIN, tmp_path / "monday"), write("coco", VAL, tmp_path / "tuesday")
    assert read(tmp_path) == TRAIN + VAL
    assert len({sample.image_id for sample in DataFolder(str(tmp_path), "all")}) == 8


def test_coco_categories_differ_between_splits(tmp_path):
    train = [Scene("a", [("cat", 1, 1, 9, 9)])]
    write_splits("coco", tmp_path, train=train, val=VAL)
    content = coco_content(train, ("cat",))
    content["categories"] = [
        {"id": 0, "name": "pets", "supercategory": "none"},
        {"id": 1, "name": "cat", "supercategory": "pets"},
        {"id": 2, "name": "cat ", "supercategory": "pets"},
    ]
    put(tmp_path / "train/_annotations.coco.json", json.dumps(content))
    assert both(tmp_path) == (train, VAL)
    dataset = DataFolder(str(tmp_path))
    assert [category.name for category in dataset.classes] == ["cat", NAMES[2], "no"]
    assert set(dataset.findings.places) == {"parent_class", "namesakes"}


def test_of_two_formats_the_original_is_read_and_the_other_can_be_chosen(tmp_path):
    write("voc", TRAIN, tmp_path), write("coco", TRAIN[:2], tmp_path)
    assert read(tmp_path) == TRAIN and findings(tmp_path) == {"other_format": ["coco"]}
    assert read(tmp_path, format="coco") == TRAIN[:2]


@pytest.mark.parametrize("kind", FORMATS)
def test_a_drawn_split_is_the_same_in_every_format_and_place(tmp_path, kind):
    members = scenes(20)
    train, val = both(write_splits(kind, tmp_path / "one", all=members))
    assert sorted(train + val) == sorted(members) and val
    assert val == read(write_splits("voc", tmp_path / "other", valid=members), "val")
    assert val != read(tmp_path / "one", "val", split_seed=1)


def test_a_drawn_split_keeps_copies_together_and_each_class_in_train(tmp_path):
    box = (1, 1, 9, 9)
    members = [Scene(f"s{n}.rf.{copy}", [("cat", *box)]) for n in range(5) for copy in "ab"]
    members += [Scene(f"rare{n}", [(f"rare{n}", *box)]) for n in range(10)]
    write_splits("voc", tmp_path, train=members, test=TEST)
    val = [scene.stem for scene in read(tmp_path, "val")]
    assert len(val) == 2 * len({stem.partition(".")[0] for stem in val}) > 0


def test_an_empty_split_file_is_reported(tmp_path):
    write_splits("coco", tmp_path / "coco", train=TRAIN, val=VAL)
    put(tmp_path / "coco/train/_annotations.coco.json", "")
    with pytest.raises(DataError, match=r"train/_annotations\.coco\.json is not valid JSON"):
        read(tmp_path / "coco", "train")
    write("voc", TRAIN, tmp_path / "voc")
    empty = put(tmp_path / "voc/val.txt", "")
    assert findings(tmp_path / "voc") == {"no_split": [str(empty)]}


def test_a_category_needs_a_name(tmp_path):
    write("coco", TRAIN, tmp_path)
    put(tmp_path / "_annotations.coco.json", json.dumps(coco_content(TRAIN, (*NAMES, " "))))
    with pytest.raises(DataError, match=r"categories\[3\].*'name' is missing"):
        read(tmp_path)


def test_paths_without_a_data_set_are_refused(tmp_path):
    with pytest.raises(DataError, match=f"{tmp_path}/absent does not exist"):
        read(tmp_path / "absent")
    with pytest.raises(DataError, match="unpack an archive"):
        read(put(tmp_path / "data.zip", ""))
    picture(tmp_path / "photos/1.jpg")
    with pytest.raises(DataError, match="holds 1 images, and no labels"):
        read(tmp_path / "photos")
    write("voc", TRAIN, tmp_path / "voc/images", tmp_path / "voc/labels")
    with pytest.raises(DataError, match="has no 'test' split"):
        read(tmp_path / "voc", "test")
    shutil.rmtree(tmp_path / "voc/images")
    with pytest.raises(DataError, match="holds no images"):
        read(tmp_path / "voc")
    picture(tmp_path / "voc/other.jpg")
    with pytest.raises(DataError, match=r"No image in .* belongs to its Pascal VOC labels"):
        read(tmp_path / "voc")


@pytest.mark.parametrize("kind", PER_IMAGE)
@pytest.mark.parametrize("prefix", ["a", "b"])
@pytest.mark.parametrize("images, labels", [(".", "."), ("images", "labels")])
def test_labelled_images_in_a_folder_called_masks(tmp_path, kind, prefix, images, labels):
    others = scenes(5, prefix, 1)
    for name, members in (("masks", TRAIN), ("no_masks", others)):
        write(kind, members, tmp_path / images / name, tmp_path / labels / name)
    put(tmp_path / "classes.txt", "\n".join(NAMES))
    assert read(tmp_path) == sorted(TRAIN + others)


def test_mask_images_are_skipped(tmp_path):
    write("voc", TRAIN, tmp_path / "images", tmp_path / "labels")
    picture(tmp_path / "masks/cat/a0.png")
    assert read(tmp_path) == TRAIN and not findings(tmp_path)


def test_conflicting_class_lists_are_refused_unless_a_darknet_file_names_one(tmp_path):
    write("yolo", TRAIN, tmp_path / "obj")
    put(tmp_path / "obj.names", "\n".join(NAMES)), put(tmp_path / "classes.txt", NAMES[0])
    assert read(tmp_path) == TRAIN
    put(tmp_path / "coco.names", "person\nbicycle\ncar")
    with pytest.raises(DataError, match=r"coco\.names, .*obj\.names differ"):
        read(tmp_path)
    put(tmp_path / "cfg/obj.data", "classes = 3\r\nnames = data\\obj.names\r\n")
    assert read(tmp_path) == TRAIN
    assert find_layout(tmp_path).listed_names == NAMES
    assert "obj.names" in find_layout(tmp_path).notes[0]


@pytest.mark.parametrize("labels", ["images", "annotations", "marks"])
def test_data_yaml_finds_each_folders_labels_or_says_so(tmp_path, labels):
    write("yolo", TRAIN, tmp_path / "a/images", tmp_path / "a/labels")
    write("yolo", VAL, tmp_path / "b/images", tmp_path / "b" / labels)
    (tmp_path / "b/labels").mkdir()
    put(tmp_path / "data.yaml", f"train: [a/images, b/images]\n{NAMES_YAML}")
    if labels == "marks":
        assert findings(tmp_path) == {"no_labels": ["b/images"]}
    else:
        assert read(tmp_path) == TRAIN + VAL and not findings(tmp_path)


@pytest.mark.parametrize("labels", ["set/labels/train", "store/labels/x"])
def test_data_yaml_with_a_link_to_its_images(tmp_path, labels):
    root = tmp_path / "set"
    write("yolo", TRAIN, tmp_path / "store/images/x", tmp_path / labels)
    (root / "images").mkdir(parents=True)
    (root / "images/train").symlink_to(tmp_path / "store/images/x")
    assert (
        read(put(root / "data.yaml", f"path: {root}\ntrain: images/train\n{NAMES_YAML}")) == TRAIN
    )


def test_the_path_key_wins_over_data_beside_the_file(tmp_path):
    write_splits("yolo", tmp_path / "old", train=TEST, val=VAL)
    write_splits("yolo", tmp_path / "new", train=TRAIN)
    file = put(tmp_path / "old/new.yaml", f"path: ../new\ntrain: train\nval: val\n{NAMES_YAML}")
    assert read(file) == TRAIN and findings(file) == {"no_split": ["val: val"]}


@pytest.mark.parametrize("entry, is_usual", [("../train/images", True), ("/a/train/images", False)])
def test_roboflows_paths_give_a_note_and_no_finding(tmp_path, entry, is_usual):
    write("yolo", TRAIN, tmp_path / "train/images", tmp_path / "train/labels")
    layout = find_layout(put(tmp_path / "data.yaml", f"train: {entry}\n{NAMES_YAML}"))
    assert (bool(layout.notes), "yaml_path" in layout.findings.places) == (is_usual, not is_usual)


def test_a_yolo_folder_without_labels_is_background_or_named(tmp_path):
    write("yolo", TRAIN, tmp_path / "images/train/full", tmp_path / "labels/train/full")
    put(tmp_path / "classes.txt", "\n".join(NAMES))
    picture(tmp_path / "images/train/background/n.jpg")
    others = ("cover", "images/test/t", "images/train/drawn/a0", "preview/v")
    left_out = [str(picture(tmp_path / f"{name}.jpg")) for name in others]
    assert read(tmp_path) == [*TRAIN, Scene("n", [])]
    assert findings(tmp_path) == {"unlabelled": left_out, "no_labels": ["images/train/background"]}


@pytest.mark.parametrize("kind", ["voc", "labelme"])
def test_a_folder_that_is_not_labelled_yet_is_named(tmp_path, kind):
    write(kind, TRAIN, tmp_path / "monday")
    image = picture(tmp_path / "tuesday/n.jpg")
    assert read(tmp_path) == TRAIN and findings(tmp_path) == {"unlabelled": [str(image)]}


def test_an_unknown_format(tmp_path):
    with pytest.raises(DataError, match=r"'YOLO' is no data format.*coco, voc, yolo"):
        find_layout(tmp_path, "YOLO")
