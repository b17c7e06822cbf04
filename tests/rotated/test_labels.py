import json
import math

import numpy as np
import pytest

from ppdet_lite.columns import CORNERS, Corners
from ppdet_lite.datasets import DataFolder
from ppdet_lite.datasets.conversion import plan_conversion
from ppdet_lite.datasets.survey import survey
from ppdet_lite.datasets.writers import WRITERS
from ppdet_lite.errors import DataError
from ppdet_lite.jobs.conversion import convert
from ppdet_lite.runtime.label_files import LabelFolder
from ppdet_lite.structures import Category
from ppdet_lite.tasks import Result, RotatedDetection
from ppdet_lite.transforms import read_image
from tests.datasets.exports import cvat_box, cvat_image, cvat_text, studio_region, studio_task
from tests.datasets.formats import HEIGHT, WIDTH, picture, put
from tests.rotated.shapes import assert_same_corners, corners_of, detections

# 10 by 5, about (20, 15), with the long side along (4, 3): clockwise on the screen.
SLANTED, DEGREES = np.array([[17.5, 10], [25.5, 16], [22.5, 20], [14.5, 14]]), 36.8698976
FLAT = SLANTED.ravel().tolist()
SHIPS = corners_of([(20, 15, 10, 5, 2.2), (12, 12, 8, 6, 0), (3, 20, 14, 5, 0.4)]).round(2)


def dota(corners, rest="ship 0"):
    return "".join(f"{' '.join(map(str, np.ravel(one)))} {rest}\n" for one in corners)


def coco(**fields):
    image = {"id": 1, "file_name": "a.jpg", "height": HEIGHT, "width": WIDTH}
    annotation = {"id": 1, "image_id": 1, "category_id": 1, **fields}
    categories = [{"id": 1, "name": "ship"}]
    return json.dumps({"images": [image], "annotations": [annotation], "categories": categories})


SIDES = f"<cx>20</cx><cy>15</cy><w>10</w><h>5</h><angle>{math.radians(DEGREES)}</angle>"
STUDIO = studio_task("a.jpg", studio_region("ship", 17.5, 10, 27.5, 15, rotation=DEGREES))
CVAT = cvat_box("ship", 15, 12.5, 25, 17.5, f'rotation="{DEGREES}"')
FILES = {
    "dota": ("labelTxt/a.txt", "imagesource:GoogleEarth\ngsd:0.14\n" + dota([SLANTED])),
    "dota without difficult": ("a.txt", dota([SLANTED[::-1]], "ship")),
    "dota with a number": ("a.txt", dota([SLANTED], "3 0")),
    "voc": (
        "a.xml",
        f"<annotation><object><name>ship</name><robndbox>{SIDES}</robndbox></object></annotation>",
    ),
    "yolo": ("a.txt", "0 " + " ".join(map(str, (SLANTED / (WIDTH, HEIGHT)).ravel()))),
    "coco": ("labels.json", coco(bbox=[14.5, 10, 11, 10], segmentation=[FLAT])),
    "coco of cvat": ("labels.json", coco(bbox=[15, 12.5, 10, 5], attributes={"rotation": DEGREES})),
    "cvat": ("annotations.xml", cvat_text(cvat_image("a.jpg", CVAT))),
    "label-studio": ("tasks.json", json.dumps([STUDIO])),
}


def folder_with(root, name, text):
    picture(root / "a.jpg")
    put(root / name, text)
    return root


def objects_in(folder, split="all", **arguments):
    dataset = DataFolder(str(folder), split, **arguments).with_columns({CORNERS: Corners})
    return [sample.objects for sample in dataset]


@pytest.mark.parametrize("case", FILES)
def test_every_tool_gives_the_same_corners(tmp_path, case):
    [objects] = objects_in(folder_with(tmp_path, *FILES[case]))
    assert_same_corners(objects.extra[CORNERS].values, [SLANTED])
    np.testing.assert_allclose(objects.boxes, [[14.5, 10, 25.5, 20]], atol=0.02)
    statistics = survey(tmp_path).statistics
    assert (statistics["format"], statistics["columns"]) == (case.split()[0], [CORNERS])


@pytest.mark.parametrize(
    "outline", [[1, 1, 9, 1, 9, 9], [1, 1, 9, 1, 9, 9, 1, 9], [1, 1, 9, 5, 1, 9, 5, 5]]
)
def test_other_outlines_are_not_taken_for_rotated_boxes(tmp_path, outline):
    folder_with(tmp_path, "labels.json", coco(bbox=[1, 1, 8, 8], segmentation=[outline]))
    assert survey(tmp_path).statistics["columns"] == []


def test_dotas_flags_and_faults(tmp_path):
    text = "".join(dota([SLANTED], f"small vehicle {flag}") for flag in range(3))
    assert objects_in(folder_with(tmp_path, "a.txt", text))[0].difficult.tolist() == [0, 1, 1]
    for rest in ("ship 0.93", "", "ship 0 1"):
        with pytest.raises(DataError, match=r"a\.txt:4: this is not DOTA's line"):
            objects_in(folder_with(tmp_path, "a.txt", text + dota([SLANTED], rest)))


@pytest.mark.parametrize("format", WRITERS)
def test_converted_and_saved_labels_keep_the_corners(tmp_path, format):
    data = folder_with(tmp_path / "data", "a.txt", dota(SHIPS))
    assert not convert(data, None, format, tmp_path / "converted").losses
    classes, image = (Category(1, "ship"),), data / "a.jpg"
    folder = LabelFolder(tmp_path / "saved", format, [image], classes)
    folder.add(Result(detections(SHIPS), classes, image, read_image(image), RotatedDetection()))
    folder.close()
    for name in ("converted", "saved"):
        assert_same_corners(objects_in(tmp_path / name)[0].extra[CORNERS].values, SHIPS, 0.03)
        if format in ("cvat", "label-studio"):  # so that they can be edited as boxes
            texts = (file.read_text(errors="ignore") for file in (tmp_path / name).glob("[at]*.*"))
            assert not any("points" in text for text in texts)


def test_a_box_that_is_no_rectangle_is_kept_or_reported(tmp_path):
    uneven = [[10, 5], [30, 8], [25, 20], [12, 22]]
    data = folder_with(tmp_path / "data", "a.txt", dota([uneven]))
    [loss] = plan_conversion(data, None, "voc").losses
    assert "holds only rectangles" in loss
    convert(data, None, "cvat", tmp_path / "out")
    assert_same_corners(objects_in(tmp_path / "out")[0].extra[CORNERS].values, [uneven], 0)


@pytest.mark.slow
def test_hit_uavs_three_formats_agree(shared):
    folder = shared / "data" / "hituav-obb"
    formats = (objects_in(folder, "val", format=one) for one in ("voc", "dota", "coco"))
    xml, *others = (np.concatenate([one.extra[CORNERS].values for one in f]) for f in formats)
    assert len(xml) == 263
    for corners in others:
        assert_same_corners(corners, xml, 0.011)
