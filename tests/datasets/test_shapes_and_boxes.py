"""Each tool's way to write a box gives the right box, or a refusal with the true cause."""

import json

import numpy as np
import pytest

from ppdet_lite.datasets import COCODataSet, DataFolder, VOCDataSet
from ppdet_lite.datasets.checks import check_before_training
from ppdet_lite.datasets.survey import survey
from ppdet_lite.errors import DataError
from tests.datasets.formats import (
    HEIGHT,
    WIDTH,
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
from tests.datasets.samples import annotation, coco, contents, write_coco

BOX = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>"
TURN = "<attributes><attribute><name>rotation</name><value>90</value></attribute></attributes>"
ROTATED = "<robndbox><cx>20</cx><cy>20</cy><w>20</w><h>4</h><angle>{}</angle></robndbox>"


def boxes_of(folder):
    return [[round(x, 2) for x in box] for scene in read(folder) for _, *box in scene.objects]


def voc_folder(folder, inner):
    picture(folder / "x.jpg")
    put(folder / "x.xml", f"<annotation><object><name>cat</name>{inner}</object></annotation>")
    return folder


def coco_folder(folder, change, members=None, name="labels.json"):
    """`change` edits each annotation."""
    write("coco", members := members or scenes(4), folder, folder / name)
    content = coco_content(members)
    for record in content["annotations"]:
        change(record)
    put(folder / name, json.dumps(content))
    return folder


def both_ways(folder):
    """With --data, and in a config."""
    yield lambda: DataFolder(str(folder), "all")
    yield lambda: COCODataSet(str(folder), anno_path="labels.json")


def outline(x, y, width, height):
    return [[x, y, x + width, y + height / 2, x + width / 2, y + height]]


@pytest.mark.parametrize(
    "inner, expected",
    [
        (BOX.format(30, 22, 10, 18), [[10, 18, 30, 22]]),
        (BOX.format(1, 2, 3, 4) + BOX.format(5, 6, 7, 8), [[1, 2, 3, 4], [5, 6, 7, 8]]),
        (BOX.format(10, 18, 30, 22) + TURN, [[18, 10, 22, 30]]),
        (ROTATED.format(np.pi / 6), [[10.34, 13.27, 29.66, 26.73]]),
    ],
)
def test_voc_boxes(tmp_path, inner, expected):
    assert boxes_of(voc_folder(tmp_path, inner)) == expected


@pytest.mark.parametrize(
    "text",
    [
        "<annotation><object><name>a</name><polygon><pt/></polygon></object></annotation>",
        f"<annotation><objects><object>{BOX}</object></objects></annotation>",
        f"<doc><size/><outputs><item>{BOX}</item></outputs></doc>",
        "<annotation><object><name>a</name><bndbox><x0>1</x0></bndbox></object></annotation>",
        '<annotation><size/><region label="a" x="1" y="2" w="3" h="4"/></annotation>',
    ],
    ids=range(5),
)
def test_another_tools_xml_is_not_voc(tmp_path, text):
    picture(tmp_path / "x.jpg"), put(tmp_path / "x.xml", text)
    with pytest.raises(DataError, match=r"x\.xml: this is not Pascal VOC"):
        read(tmp_path)


def test_a_background_image_may_have_notes(tmp_path):
    picture(tmp_path / "x.jpg")
    notes = "<taken><day>2024-01-02</day><time>10:20:30</time><iso>100</iso></taken>"
    put(tmp_path / "x.xml", voc_text(Scene("x", [])).replace("<size>", f"{notes}<size>"))
    write("voc", scenes(1), tmp_path)
    assert Scene("x", []) in read(tmp_path)


@pytest.mark.parametrize(
    "change, message",
    [
        (lambda x1, y1, x2, y2: (x1, y1, x2 - x1, y2 - y1), "as x, y, width and height"),
        (lambda x1, y1, x2, y2: (x1 / WIDTH, y1 / HEIGHT, x2 / WIDTH, y2 / HEIGHT), "shares"),
    ],
)
def test_voc_corners_that_mean_something_else(tmp_path, change, message):
    members = [Scene(stem, [("cat", *change(*b)) for _, *b in rows]) for stem, rows in scenes(4)]
    write("voc", members, tmp_path)
    put(tmp_path / "train.txt", "\n".join(f"{stem}.jpg {stem}.xml" for stem, _ in members))
    for load in (DataFolder, lambda folder: VOCDataSet(folder, anno_path="train.txt")):
        with pytest.raises(DataError, match=message):
            load(str(tmp_path))


RLE = {"size": [50, 100], "counts": [102, 3, 47, 3, 4845]}


@pytest.mark.parametrize(
    "fields, expected",
    [
        ({"bbox": [30, 22, -20, -4]}, [10, 18, 30, 22]),
        ({"bbox": [10, 18, 20, 4], "attributes": {"rotation": 90}}, [18, 10, 22, 30]),
        ({"bbox": [2, 2, 2, 3], "attributes": {"rotation": 90}, "segmentation": RLE}, [2, 2, 4, 5]),
        ({"bbox": None, "segmentation": outline(10, 18, 20, 4)}, [10, 18, 30, 22]),
        ({"bbox": [0, 0, 0, 0], "segmentation": outline(10, 18, 20, 4)}, [10, 18, 30, 22]),
        ({"bbox": [None] * 4, "segmentation": outline(10, 18, 20, 4)}, [10, 18, 30, 22]),
        ({"bbox": [], "segmentation": RLE}, [2, 2, 4, 5]),
        ({"bbox": [0, 0, 60, 40], "segmentation": outline(10, 18, 20, 4)}, [0, 0, 60, 40]),
    ],
)
@pytest.mark.parametrize("data_fields", [["image"], ["gt_poly"]])
def test_coco_boxes(tmp_path, fields, expected, data_fields):
    arguments = write_coco(tmp_path, coco(1, [annotation(1) | fields]))
    sample = COCODataSet(**arguments, data_fields=data_fields).training_sample(0)
    assert sample.objects.boxes.tolist() == [expected]


def as_corners(record, evidence):
    x, y, width, height = record["bbox"]
    known = {"area": width * height, "segmentation": outline(*record["bbox"]), "nothing": 0}
    record.update({evidence: known[evidence]}, bbox=[x, y, x + width, y + height])


def as_centre(record, fraction_down=0.5):
    x, y, width, height = record["bbox"]
    record.update(segmentation=outline(*record["bbox"]))
    record.update(bbox=[x + width / 2, y + height * fraction_down, width, height])


@pytest.mark.parametrize(
    "change, message",
    [
        (lambda one: as_corners(one, "area"), "two corners"),
        (lambda one: as_corners(one, "segmentation"), "two corners"),
        (lambda one: as_corners(one, "nothing"), "two corners"),
        (lambda one: one.update(bbox=[x / WIDTH for x in one["bbox"]]), "shares"),
        (as_centre, "away from its own polygons"),
        (lambda one: as_centre(one, 0), "away from its own polygons"),
        (lambda one: one["id"] == 2 and one.update(bbx=one.pop("bbox")), "'bbx' where COCO"),
        (lambda one: one.update(box=one.pop("bbox")), "'box' where COCO has 'bbox'"),
    ],
)
def test_a_coco_bbox_that_means_something_else(tmp_path, change, message):
    for load in both_ways(coco_folder(tmp_path, change, scenes(9))):
        with pytest.raises(DataError, match=message):
            load()


def test_loose_boxes_near_the_images_corner_are_not_corners(tmp_path):
    rows = [annotation(1, bbox=(6, 3, 80, 40), segmentation=outline(10, 5, 71, 35))] * 3
    dataset = COCODataSet(**write_coco(tmp_path, coco(1, rows)))
    assert dataset.training_sample(0).objects.boxes.tolist() == [[6, 3, 86, 43]] * 3


def test_one_box_off_its_outline_is_named_and_not_trained_on(tmp_path):
    rows = [annotation(1), annotation(1, segmentation=outline(60, 30, 9, 9))]
    dataset = COCODataSet(**write_coco(tmp_path, coco(1, rows)))
    assert len(dataset.training_sample(0).objects) == 1 and dataset.findings.get("off_outline")


@pytest.mark.parametrize("key", ["annotation", "Annotations", "objects"])
def test_a_misspelt_list_of_annotations(tmp_path, key):
    write("coco", scenes(3), tmp_path, tmp_path / "labels.json")
    content = coco_content(scenes(3))
    content[key] = content.pop("annotations")
    put(tmp_path / "labels.json", json.dumps(content))
    for load in both_ways(tmp_path):
        with pytest.raises(DataError, match=rf"labels\.json has its objects under '{key}'"):
            load()


@pytest.mark.parametrize("name", ["1.jpg", "./1.jpg", "C:\\photos\\1.JPG", "1"])
def test_one_image_under_two_ids_has_each_box_once(tmp_path, name):
    content = coco(2, [annotation(1), annotation(2), annotation(2, bbox=(5, 5, 9, 9))])
    content["images"][1]["file_name"] = name
    dataset = COCODataSet(**write_coco(tmp_path, content, absent={name} - {"1.jpg"}))
    assert contents(dataset) == [("1.jpg", (50, 100), [[1, 2, 11, 22], [5, 5, 14, 14]], [0, 0])]


def test_an_image_that_is_also_named_from_another_folder(tmp_path):
    write("coco", members := scenes(3), tmp_path / "set/photos", file := tmp_path / "labels.json")
    content = coco_content(members)
    content["images"].append(content["images"][0] | {"id": 99, "file_name": "set/photos/p0.jpg"})
    content["annotations"][1]["image_id"] = 99
    put(file, json.dumps(content))
    assert read(tmp_path) == members
    for image in content["images"]:
        name = image["file_name"]
        image["file_name"] = "p0.jpg" if "/" in name else f"set/photos/{name}"
    put(file, json.dumps(content))
    with pytest.raises(DataError, match=r"names 'p0\.jpg', which does not exist, and may mean"):
        read(tmp_path)


def test_two_images_are_not_taken_for_one(tmp_path):
    content = coco(2)
    content["images"][1]["file_name"] = "1.png"
    with pytest.raises(DataError, match=r"both '1\.jpg' and '1\.png'"):
        COCODataSet(**write_coco(tmp_path, content, absent=["1.png"]))


def test_a_voc_list_joins_an_images_files_and_keeps_repeated_lines(tmp_path):
    picture(tmp_path / "x.jpg")
    for name in ("cat", "dog"):
        put(tmp_path / f"{name}.xml", voc_text(Scene("x", [(name, 1, 1, 9, 9)])))
    for second, counts in (("dog", [2]), ("cat", [1, 1])):
        put(tmp_path / "list.txt", f"x.jpg cat.xml\nx.jpg {second}.xml")
        dataset = VOCDataSet(str(tmp_path), anno_path="list.txt")
        assert [len(sample.objects) for sample in dataset] == counts


def test_training_on_crowds_alone_is_refused(tmp_path):
    coco_folder(tmp_path, lambda one: one.update(iscrowd=1))
    for load in both_ways(tmp_path):
        with pytest.raises(DataError, match=r"crowds.*load_crowd"):
            check_before_training(load(), [], 0.05)
    with pytest.raises(DataError, match="crowds"):
        survey(tmp_path)
    check_before_training(DataFolder(str(tmp_path), "all", load_crowd=True), [], 0.05)


def test_a_class_with_only_crowds_is_named(tmp_path):
    coco_folder(tmp_path, lambda one: one.update(iscrowd=one["category_id"] == 5))
    assert survey(tmp_path).findings.get("only_crowds") == ["'cat'"]


@pytest.mark.parametrize(
    "kind, points, expected",
    [
        ("quadrilateral", [[5, 1], [9, 4], [6, 9], [1, 5]], [1, 1, 9, 9]),
        ("cuboid", [[1, 3], [7, 3], [7, 9], [1, 9], [3, 1], [9, 1], [9, 7], [3, 7]], [1, 1, 9, 9]),
        ("ellipse", [[1, 2], [9, 6]], [1, 2, 9, 6]),
        ("ellipse", [[15, 10], [31, 22], [25, 30], [9, 18]], [11.46, 12.79, 28.54, 27.21]),
    ],
)
def test_x_anylabelings_shapes(tmp_path, kind, points, expected):
    shapes = [{"label": "cat", "shape_type": kind, "points": points}]
    picture(tmp_path / "x.jpg"), put(tmp_path / "x.json", json.dumps({"shapes": shapes}))
    assert boxes_of(tmp_path) == [expected]


@pytest.mark.parametrize(
    "shape, reason",
    [
        ({"label": "a", "shape_type": "line"}, "Points and lines"),
        ({"label": "__ignore__"}, "marked to be ignored"),
        ({"label": "a", "shape_type": "rectangle", "points": [[1, 1], [1, 9]]}, "no width"),
    ],
)
def test_labels_without_objects_say_why(tmp_path, shape, reason):
    picture(tmp_path / "x.jpg"), put(tmp_path / "x.json", json.dumps({"shapes": [shape]}))
    with pytest.raises(DataError, match=rf"no objects\. .*{reason}.*: x\.j"):
        survey(tmp_path)


def yolo_folder(folder, rows):
    for number, row in enumerate(rows):
        picture(folder / f"{number:02}.jpg")
        put(folder / f"{number:02}.txt", " ".join(f"{value:g}" for value in (0, *row)))
    return folder


def random_boxes(rng, count=6):
    sides = rng.uniform(0.1, 0.9, (count, 2))
    return np.hstack([rng.uniform(sides / 2, 1 - sides / 2), sides])


def in_pixels(boxes):
    corners = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])
    return corners * (WIDTH, HEIGHT, WIDTH, HEIGHT)


@pytest.mark.parametrize("count", [1, 2, 4, 17])
@pytest.mark.parametrize("third", [None, "visibility", "score"])
@pytest.mark.parametrize("track_id", [[], [7]])
def test_keypoints_without_kpt_shape_are_no_polygon(tmp_path, count, third, track_id):
    rng, rows = np.random.default_rng(count), []
    for box in (boxes := random_boxes(rng)):
        points = box[:2] + rng.uniform(-0.5, 0.5, (count, 2)) * box[2:]
        extra = {"visibility": rng.integers(0, 3, (count, 1)), "score": rng.random((count, 1))}
        rows.append([*box, *np.hstack([points, extra.get(third, points[:, :0])]).flat, *track_id])
    np.testing.assert_allclose(boxes_of(yolo_folder(tmp_path, rows)), in_pixels(boxes), atol=0.02)


def test_keypoints_a_little_outside_their_box(tmp_path):
    box, offsets = np.array([0.7, 0.6, 0.1, 0.2]), np.array([[-0.7, 0], [0.7, 0.1], [0, 0.7]])
    yolo_folder(tmp_path, [[*box, *(box[:2] + offsets * box[2:]).flat]])
    np.testing.assert_allclose(boxes_of(tmp_path), in_pixels(box[None]), atol=0.02)


def test_keypoints_in_pixels_are_named_as_the_cause(tmp_path):
    with pytest.raises(DataError, match=r"00\.txt:1: .*keypoints"):
        read(yolo_folder(tmp_path, [[0.5, 0.5, 0.5, 0.5, 30, 20, 35, 25]]))


@pytest.mark.parametrize("count", [3, 4, 5, 20])
@pytest.mark.parametrize("track_id", [[], [1]])
def test_polygons_are_no_keypoints(tmp_path, count, track_id):
    rng, polygons = np.random.default_rng(count), []
    for box in random_boxes(rng):
        angles = np.sort(rng.uniform(0, 2 * np.pi, count))
        polygons.append(box[:2] + np.column_stack([np.cos(angles), np.sin(angles)]) * box[2:] / 2)
    found = boxes_of(yolo_folder(tmp_path, [[*one.flat, *track_id] for one in polygons]))
    expected = np.hstack([np.min(polygons, 1), np.max(polygons, 1)]) * ((WIDTH, HEIGHT) * 2)
    np.testing.assert_allclose(found, expected, atol=0.02)


def test_track_ids_on_some_lines(tmp_path):
    rows = [[0.5, 0.5, 0.5, 0.5, *track_id] for track_id in ([], [0], [312])]
    assert boxes_of(yolo_folder(tmp_path, rows)) == [[16, 12, 48, 36]] * 3


def test_yolo_lines_that_hold_corners_are_refused(tmp_path):
    corners = in_pixels(random_boxes(np.random.default_rng(0), 8)) / ((WIDTH, HEIGHT) * 2)
    with pytest.raises(DataError, match="two corners"):
        read(yolo_folder(tmp_path, corners))


@pytest.mark.parametrize(
    "line", ["7 3 8 5 7 9 pear 0", "pear 10 20 30 40", ".5 .5 .2 .2 1", "1,1,30,20,9,9,1,-1"]
)
def test_another_tools_lines_are_not_yolo(tmp_path, line):
    picture(tmp_path / "x.jpg"), put(tmp_path / "x.txt", line)
    with pytest.raises(DataError, match=r"x\.txt:1: this is not YOLO"):
        read(tmp_path, format="yolo")


def test_coco_files_that_list_only_their_own_categories_keep_the_order_of_the_ids(tmp_path):
    for stem, number in (("a", 2), ("b", 1)):
        content = coco(1, [annotation(1) | {"category_id": number}])
        content["images"][0]["file_name"] = picture(tmp_path / f"{stem}.jpg").name
        content["categories"] = [{"id": number, "name": stem}]
        put(tmp_path / f"{stem}.json", json.dumps(content))
    assert DataFolder(str(tmp_path), "all").classes == ((1, "b"), (2, "a"))


def test_coco_files_for_single_images(tmp_path):
    splits = {"train": scenes(3, "test_"), "val": scenes(2, "v")}
    for split, members in splits.items():
        for scene in members:
            write("coco", [scene], tmp_path / split, tmp_path / split / f"{scene.stem}.json")
    assert {split: read(tmp_path, split) for split in splits} == splits
    write_splits("coco", tmp_path, train=splits["train"][:2])
    assert read(tmp_path, "train") == splits["train"][:2] and read(tmp_path, "val") == splits["val"]
