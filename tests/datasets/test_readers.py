"""The contract of every format that has a `LabelReader`, and how formats are told apart."""

import cProfile
import json
import pickle
import pstats
from typing import get_args

import pytest

from ppdet_lite.cli.flags import DATA_FORMATS, WRITTEN_FORMATS
from ppdet_lite.datasets import DataFolder
from ppdet_lite.datasets.layouts import Format, find_layout
from ppdet_lite.datasets.layouts.layout import FORMATS, IMAGE_FORMATS
from ppdet_lite.datasets.layouts.sniffing import find_files_by_format
from ppdet_lite.datasets.layouts.tree import Tree
from ppdet_lite.datasets.paths import list_folder
from ppdet_lite.datasets.readers import READERS
from ppdet_lite.datasets.writers import WRITERS
from ppdet_lite.errors import DataError
from tests.datasets.exports import EXPORTS, as_read, export
from tests.datasets.formats import NAMES, picture, put, read, scenes, write, write_splits

every_format = pytest.mark.parametrize("format", EXPORTS)
ONE_FILE = [format for format in EXPORTS if not READERS[format].file_per_image]


def formats_in(folder):
    return list(find_files_by_format(Tree.scan(folder, list_folder)))


def test_the_lists_of_formats_agree():
    assert EXPORTS.keys() == READERS.keys()
    assert get_args(Format) == (*FORMATS, *IMAGE_FORMATS, "coco-keypoints") == DATA_FORMATS
    assert tuple(WRITERS) == WRITTEN_FORMATS


@every_format
def test_splits_with_the_same_file_names_are_read(tmp_path, format):
    train, val = scenes(6), scenes(3, seed=1)
    export(format, train, tmp_path / "train")
    export(format, val, tmp_path / "valid" / "images", tmp_path / "valid" / "labels")
    assert formats_in(tmp_path) == [format]
    assert read(tmp_path, "train") == as_read(format, train)
    assert read(tmp_path, "val", format=format) == as_read(format, val)
    dataset = pickle.loads(pickle.dumps(DataFolder(str(tmp_path), "val")))
    assert dataset[0].path == tmp_path / "valid" / "images" / "p0.jpg"
    assert not dataset.findings.places and not find_layout(tmp_path).findings.places


@every_format
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows_are_read(tmp_path, format, encoding):
    export(format, scenes(5), tmp_path)
    for file in set(tmp_path.iterdir()) - set(tmp_path.glob("*.jpg")):
        file.write_text(file.read_text("utf-8"), encoding, newline="\r\n")
    assert read(tmp_path) == as_read(format, scenes(5))


@every_format
def test_an_image_without_labels_is_no_background(tmp_path, format):
    export(format, scenes(2), tmp_path)
    picture(tmp_path / "new.jpg")
    assert read(tmp_path) == as_read(format, scenes(2))
    assert find_layout(tmp_path).findings.get("unlabelled") == [str(tmp_path / "new.jpg")]


@every_format
def test_a_missing_image_is_not_replaced_by_a_namesake(tmp_path, format):
    export(format, scenes(3), tmp_path / "monday" / "images", tmp_path / "monday" / "labels")
    picture(tmp_path / "tuesday" / "p0.jpg")
    (tmp_path / "monday" / "images" / "p0.jpg").unlink()
    assert read(tmp_path) == as_read(format, scenes(3)[1:])
    missing, _ = DataFolder(str(tmp_path), "all").missing_images()
    assert len(missing) == (format != "open-images")


@every_format
def test_every_damaged_file_is_named(tmp_path, format):
    files = [export(format, scenes(3), tmp_path / split) for split in ("train", "val")]
    for file in files:
        file.write_text(file.read_text("utf-8").rstrip()[:-2] + "\nx,y,z,", "utf-8")
    with pytest.raises(DataError) as error:
        read(tmp_path)
    assert all(str(file) in str(error.value) for file in files)


@pytest.mark.parametrize("format", ONE_FILE)
def test_data_may_name_the_label_file(tmp_path, format):
    file = export(format, scenes(5), tmp_path / "images", tmp_path / "labels")
    assert read(file) == read(file, format=format) == as_read(format, scenes(5))
    with pytest.raises(DataError, match="Pascal VOC"):
        read(file, format="voc")


@pytest.mark.parametrize("format", ONE_FILE)
def test_labels_without_their_images_are_refused(tmp_path, format):
    export(format, scenes(2), tmp_path / "elsewhere", tmp_path / "data")
    picture(tmp_path / "data" / "other.jpg")
    with pytest.raises(DataError, match=r"no image of these .* labels is in"):
        read(tmp_path / "data")


@pytest.mark.slow
@every_format
def test_work_grows_in_proportion_when_folders_repeat_file_names(tmp_path, format):
    def calls(count):
        root = tmp_path / f"of{count}"
        for name in range(count):
            export(
                format, scenes(2), root / "images" / f"day{name}", root / "labels" / f"day{name}"
            )
        with cProfile.Profile() as profile:
            assert len(DataFolder(str(root), "all")) == 2 * count
        return pstats.Stats(profile).total_calls

    assert calls(20) * 4.5 > calls(80)


@pytest.mark.parametrize("format", ["coco", "voc", "yolo", "labelme"])
def test_other_files_are_not_taken_for_labels(tmp_path, format):
    write_splits(format, tmp_path, all=scenes(5))
    put(tmp_path / "template.csv", "filename,class,xmin,ymin,xmax,ymax\n")
    put(tmp_path / "scored.csv", "p0.jpg,1,1,9,9,0.5\n")
    put(tmp_path / "sure.csv", "file,class,x1,y1,x2,y2,Probability (%)\np0.jpg,a,1,1,9,9,93\n")
    [task] = json.loads(EXPORTS["label-studio"](scenes(1))["project-3.json"])
    put(tmp_path / "proposed.json", json.dumps([task]).replace("annotations", "predictions"))
    [found] = EXPORTS["createml"](scenes(1)).values()
    put(tmp_path / "found.json", found.replace('"label"', '"confidence": 0.5, "label"'))
    put(tmp_path / "exif.csv", "file,width,height,iso,lens,camera\np0.jpg,64,48,100,35,Nikon\n")
    put(tmp_path / "found.csv", "image,label,xmin,ymin,xmax,ymax,score\np0.jpg,a,1,1,9,9,0.5\n")
    put(tmp_path / "bbox.json", '[{"image_id": 1, "category_id": 1, "bbox": [1, 1, 2, 2]}]')
    put(tmp_path / "to_label.json", '[{"data": {"image": "p0.jpg"}}]')
    assert formats_in(tmp_path) == [format]


@pytest.mark.parametrize(
    "line",
    [
        "0 0 0 1 0 1 0.5 1 1 0.5 1 0 1 0 0.5",  # a polygon of as many values as KITTI has
        "0 0.5 0.5 0.2 0.2 0 0 0",  # one keypoint makes as many as VisDrone has
        "0 1 1 1 1 0 0 0",
        "0 0.5 0.5 0.2 0.2" + " 0.5 0.5 2" * 17,
        "0 0.5 1 0.2 0.2" + " 0.5 0.5 2" * 3 + " 7",
        "0 17 13 5 17 5 6 4 9",  # four corners in pixels, after the class
    ],
)
def test_other_lines_are_neither_kitti_nor_visdrone(tmp_path, line):
    picture(tmp_path / "a.jpg")
    put(tmp_path / "a.txt", line)
    assert formats_in(tmp_path) == ["yolo"]


def test_the_refusal_says_what_is_there(tmp_path):
    picture(tmp_path / "a.jpg")
    put(tmp_path / "training.xml", "<dataset><images/></dataset>")
    with pytest.raises(DataError, match=r"training\.xml is not Pascal VOC"):
        read(tmp_path)
    put(tmp_path / "a.xml", "<page/>")
    with pytest.raises(DataError, match=r"a\.xml is not Pascal VOC"):
        read(tmp_path)
    export("via", scenes(2), tmp_path)
    with pytest.raises(DataError, match="--data_format via"):
        read(tmp_path, format="coco")


@pytest.mark.parametrize("other", ["coco", "voc", "labelme", "cvat", "tensorflow"])
@pytest.mark.parametrize("named", ["folder", "folder with yaml", "yaml"])
def test_images_labelled_in_another_format_are_no_yolo_background(tmp_path, other, named):
    write_splits("yolo", tmp_path, all=scenes(14))
    (export if other in EXPORTS else write)(other, scenes(5, "q"), tmp_path)
    if named != "folder":
        put(tmp_path / "data.yaml", f"train: .\nnames: {list(NAMES)}")
    path = tmp_path / "data.yaml" if named == "yaml" else tmp_path
    expected = sorted([*scenes(14), scenes(5, "q")[4]])  # which has no objects in either format
    assert read(path) == read(path, format="yolo") == expected
    assert len(DataFolder(str(path), "all").findings.get("other_labels")) == 4


def test_a_file_of_a_few_images_does_not_replace_the_labels_of_more(tmp_path):
    members = [*scenes(2), *(scene._replace(objects=[]) for scene in scenes(3, "q"))]
    write_splits("yolo", tmp_path, all=members)
    for file in tmp_path.glob("q*.txt"):
        file.unlink()
    export("tensorflow", scenes(1), tmp_path)
    put(tmp_path / "to_label.json", '[{"data": {"image": "q0.jpg"}, "annotations": []}]')
    assert read(tmp_path) == members


def test_a_file_that_lists_an_image_does_not_make_it_background(tmp_path):
    export("cvat", [*scenes(4), scenes(1, "q")[0]._replace(objects=[])], tmp_path)
    write("voc", scenes(1, "q"), tmp_path)
    assert read(tmp_path) == scenes(4)


def test_images_that_damaged_labels_name_are_no_yolo_background(tmp_path):
    write_splits("yolo", tmp_path, all=scenes(9))
    file = export("cvat", scenes(2, "q"), tmp_path)
    file.write_bytes(file.read_bytes()[:-9])
    assert read(tmp_path) == scenes(9)


def test_coco_files_of_single_images_label_those_of_the_matching_folder(tmp_path):
    days = {"monday": scenes(2), "tuesday": scenes(2, seed=1)}
    for day, members in days.items():
        for scene in members:
            file = tmp_path / "labels" / day / f"{scene.stem}.json"
            write("coco", [scene], tmp_path / "images" / day, file)
    assert read(tmp_path) == sorted(days["monday"] + days["tuesday"])
