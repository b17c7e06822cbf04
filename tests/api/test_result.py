import base64
import csv
import io
import json
import re
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from ppdet_lite import Result, UserError
from ppdet_lite.columns import Masks
from ppdet_lite.columns.masks import encode_mask
from ppdet_lite.datasets.classes import numbered
from ppdet_lite.structures import Column, Detections
from ppdet_lite.tasks import InstanceSegmentation

IMAGE = np.random.default_rng(0).integers(256, size=(20, 30, 3), dtype=np.uint8)
BOXES = [[2, 3, 10.4, 8.6], [-5, -5, 40, 40], [35, 25, 50, 50]]


@pytest.fixture
def result(tmp_path):
    masks = Masks.of([encode_mask(np.ones((1, n)), 20, 30) for n in (1, 2, 3)])
    extra = {"masks": masks, "weight": Column(np.array([7.0, 8.0, 9.0]))}
    scores, labels = np.float32([0.9, 0.7, 0.6]), np.array([1, 0, 1])
    found = Detections(0, np.float32(BOXES), scores, labels, extra)
    Image.fromarray(IMAGE).save(source := tmp_path / "photo.png")
    return Result(found, numbered(["car", "cone"]), source, IMAGE, InstanceSegmentation(), 0.5)


@pytest.mark.parametrize(
    ("index", "rows"),
    [
        *((1, [1]), (-1, [2]), (np.int64(0), [0]), (slice(1, None), [1, 2]), ([2, 0], [2, 0])),
        *((np.array([True, False, True]), [0, 2]), ([False] * 3, []), ([], [])),
    ],
)
def test_an_index_picks_the_same_rows_of_every_column(result, index, rows):
    picked = result[index]
    np.testing.assert_array_equal(picked.to_numpy(), result.to_numpy()[rows])
    np.testing.assert_array_equal(picked.unclipped.boxes, np.float32(BOXES)[rows])
    assert picked.masks.sum(axis=(1, 2)).tolist() == [row + 1 for row in rows]
    assert picked.to_dicts() == [result.to_dicts()[row] for row in rows]
    assert len(picked) == len(picked.crops()) == len(rows)


@pytest.mark.parametrize(
    "index", [3, [True, False], "cone", 0.5, None, True, np.ones((3, 4), bool)]
)
def test_other_indices_are_refused(result, index):
    with pytest.raises(IndexError):
        result[index]


def test_a_result_can_be_found_in_a_list(result):
    assert [result[:2], result].index(result) == 1


def test_a_result_iterates_and_describes_itself(result):
    assert [one.names for one in result] == [["cone"], ["car"], ["cone"]]
    assert repr(result) == "<Result photo.png, 30x20: 2 cone, 1 car>"
    assert repr(replace(result[:0], source=None, frame=0)) == "<Result frame 0, 30x20: no objects>"


def test_crops_are_copies_of_the_boxes_pixels_and_never_empty(result):
    crops = result.crops()
    for crop, pixels in zip(crops, [IMAGE[3:9, 2:10], IMAGE, IMAGE[19:, 29:]], strict=True):
        np.testing.assert_array_equal(crop, pixels)
        assert not np.shares_memory(crop, IMAGE)


def test_dicts_are_flat_and_plain(result):
    first = json.loads(json.dumps(result.to_dicts()))[0]
    assert first.pop("masks") == result.to_coco()[0]["segmentation"]
    box = {"x1": 2, "y1": 3, "x2": 10.4, "y2": 8.6}
    rest = {"name": "cone", "label": 1, "score": 0.9, "source": str(result.source), "weight": 7}
    assert first == pytest.approx(box | rest)


@pytest.mark.parametrize("name", ["=1+1", "+a", "-a", "@SUM(A1)", "\t=a", " =a", 'a,"b"\r\n猫'])
def test_a_name_stays_text_in_csv(result, tmp_path, name):
    text = replace(result, classes=numbered(["car", name])).to_csv(tmp_path / "new" / "boxes.csv")
    assert (tmp_path / "new" / "boxes.csv").read_bytes() == text.encode()
    first, second, _ = csv.DictReader(io.StringIO(text, newline=""))
    assert first["name"] == (name if name[0] == "a" else f"'{name}")
    assert (second["name"], float(second["x2"])) == ("car", 30)
    assert json.loads(first["masks"])["size"] == [20, 30]


def test_csv_has_a_header_without_rows_and_never_replaces_the_image(result):
    assert result[:0].to_csv().split() == ["name,label,score,x1,y1,x2,y2,source,masks,weight"]
    with pytest.raises(UserError, match="would replace its image"):
        result.to_csv(result.source)


def test_a_notebook_gets_the_picture_and_escaped_names(result):
    odd = replace(result, classes=numbered(["car", '<b>&"猫']), source=result.source / "<i>.png")
    page = odd[[0] * 25]._repr_html_()
    assert "<b>" not in page and "<i>" not in page and "&lt;b&gt;&amp;&quot;猫" in page
    assert "and 5 more" in page
    jpeg = base64.b64decode(re.search('base64,([^"]*)', page)[1])
    assert Image.open(io.BytesIO(jpeg)).size == (30, 20)
    assert "no objects" in result[:0]._repr_html_()
