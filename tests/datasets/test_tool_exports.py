"""What each labelling tool's files may hold besides plain boxes."""

import json

import numpy as np
import pytest

from ppdet_lite.columns.masks import decode_mask
from ppdet_lite.datasets import DataFolder
from ppdet_lite.datasets.layouts import find_layout
from ppdet_lite.errors import DataError
from tests.datasets.exports import (
    csv_text,
    cvat_box,
    cvat_image,
    cvat_text,
    export,
    kitti_line,
    studio_region,
    studio_result,
    studio_task,
    via_image,
    via_rect,
)
from tests.datasets.formats import HEIGHT, WIDTH, picture, put, read, scenes

CAT, DOG = ("cat", 4, 6, 20, 30), ("dog", 8, 12, 40, 24)


@pytest.fixture
def load(tmp_path):
    """Write a label file beside a.jpg and b.jpg, and return the objects of each image."""

    def load(name, content, **arguments):
        for stem in "ab":
            picture(tmp_path / f"{stem}.jpg")
        put(tmp_path / name, content if isinstance(content, str) else json.dumps(content))
        return {
            stem: [(name, *np.round(box, 2)) for name, *box in objects]
            for stem, objects in read(tmp_path, **arguments)
        }

    return load


def first_mask(folder):
    sample = DataFolder(str(folder), "all", data_fields=["gt_poly"])[0]
    return decode_mask(sample.objects.extra["masks"].values[0])


def test_cvat_shapes(load, tmp_path):
    shapes = (
        '<mask label="cat" rle="1, 2, 2, 1" left="10" top="20" width="3" height="2"/>'
        + cvat_box("cat", 10, 20, 30, 26, 'rotation="90"')
        + '<ellipse label="dog" cx="20" cy="20" rx="10" ry="4" rotation="90"/>'
        '<polygon label="dog" points="1,1;5,1;5,5" group_id="2"/><tag label="night"/>'
        '<polygon label="dog" points="9,9;15,9;15,15" group_id="2"/>'
        '<box label="dog" xtl="1" ytl="1" xbr="15" ybr="15" group_id="2"/>'
        '<polyline label="cat" points="1,1;9,9"/><skeleton label="cat"><points/></skeleton>'
    )
    text = cvat_text(cvat_image("a.jpg", shapes) + cvat_image("b.jpg", ""), ["dog", "emu", "cat"])
    text = text.replace("</labels>", "<label><name>night</name><type>tag</type></label></labels>")
    boxes = [(11, 20, 13, 22), (17, 13, 23, 33), (16, 10, 24, 30), (1, 1, 15, 15)]
    objects = [(name, *box) for name, box in zip(["cat"] * 2 + ["dog"] * 2, boxes, strict=True)]
    assert load("annotations.xml", text) == {"a": objects, "b": []}
    assert [name for _, name in DataFolder(str(tmp_path), "all").classes] == ["dog", "emu", "cat"]
    assert np.argwhere(first_mask(tmp_path)).tolist() == [[20, 11], [20, 12], [21, 12]]


def test_a_cvat_project_has_subsets_and_a_video_has_tracks(tmp_path):
    for name in ("Train/x/a.jpg", "Validation/x/a.jpg", "default/frame_000007.PNG"):
        picture(tmp_path / "images" / name)
    picture(tmp_path / "images" / "default" / "frame_000008.PNG")
    track = cvat_box(*CAT, 'frame="7" outside="0"') + cvat_box(*CAT, 'frame="8" outside="1"')
    body = (
        cvat_image("x/a.jpg", cvat_box(*CAT), 'subset="Train"')
        + cvat_image("x/a.jpg", cvat_box(*DOG), 'subset="Validation"')
        + f'<track label="dog" subset="Test">{track}</track>'
    )
    put(tmp_path / "annotations.xml", cvat_text(body))
    assert read(tmp_path, "train") == [("a", [CAT])] and read(tmp_path, "val") == [("a", [DOG])]
    assert read(tmp_path, "test") == [("frame_000007", [("dog", *CAT[1:])]), ("frame_000008", [])]


def test_cvat_images_in_a_folder_called_masks_are_no_mask_images(tmp_path):
    names = {"faces/a.jpg": CAT, "masks/a.jpg": DOG}
    for name in names:
        picture(tmp_path / "images" / name)
    body = "".join(cvat_image(name, cvat_box(*one)) for name, one in names.items())
    put(tmp_path / "annotations.xml", cvat_text(body))
    assert read(tmp_path) == [("a", [CAT]), ("a", [DOG])]


def test_cvat_entities_are_not_expanded(load):
    with pytest.raises(DataError, match="entities"):
        load("a.xml", '<!DOCTYPE a [<!ENTITY e "x">]>' + cvat_text(cvat_image("a.jpg", "&e;")))


def test_label_studio_reads_one_finished_annotation(load, tmp_path):
    cat, dog = {"result": [studio_region(*CAT)]}, {"result": [studio_region(*DOG)]}
    several = [cat | {"updated_at": "2024"}, dog | {"updated_at": "2023"}]
    skipped = dog | {"was_cancelled": True, "updated_at": "2025"}
    tasks = [
        {"data": {"image": "s3://bucket/a.jpg?key=1"}, "annotations": [*several, skipped]},
        {"data": {"photo": "/data/local-files/?d=x/b.jpg"}, "annotations": [skipped]},
    ]
    tasks[1]["predictions"] = [cat]
    assert load("export.json", tasks) == {"a": [CAT]}
    assert {"unfinished", "several_annotations"} <= find_layout(tmp_path).findings.places.keys()
    several[1]["ground_truth"], tasks[1]["annotations"] = True, [{"result": []}]
    assert load("export.json", tasks) == {"a": [DOG], "b": []}


def test_label_studio_shapes(load):
    box = studio_region(*DOG)["value"]
    del box["rectanglelabels"]
    results = [
        studio_region("cat", 30, 10, 46, 16, rotation=90),
        studio_result({"x": 50, "y": 50, "radiusX": 25, "radiusY": 25, "ellipselabels": ["cat"]}),
        studio_region("cat", 16, 12, 48, 36),
        studio_result(box, id="r"),
        studio_result(box | {"labels": ["dog"]}, id="r"),
        studio_result({"x": 5, "y": 5, "width": 1, "keypointlabels": ["nose"]}),
        studio_result({"choices": ["night"]}),
        {"type": "relation", "from_id": "r", "to_id": "s"},
    ]
    objects = [("cat", 24, 10, 30, 26), ("cat", 16, 12, 48, 36), DOG]
    assert load("export.json", [studio_task("%61.jpg", *results)]) == {"a": objects}


def test_label_studio_brush_masks(load, tmp_path):
    def run(value, pixels):
        return f"100{4 * pixels - 1:016b}{value:08b}"

    bits = f"{4 * WIDTH * HEIGHT:032b}{7:05b}" + "1111" * 4
    bits += run(0, 2 * WIDTH + 5) + run(255, 3) + run(0, WIDTH * HEIGHT - 2 * WIDTH - 8) + "0" * 7
    rle = [int(bits[at : at + 8], 2) for at in range(0, len(bits) - 7, 8)]
    task = studio_task("a.jpg", studio_result({"rle": rle, "brushlabels": ["cat"]}))
    assert load("export.json", [task]) == {"a": [("cat", 5, 2, 8, 3)]}
    assert first_mask(tmp_path).sum() == 3


def test_label_studio_json_min_and_images_resized_since(load):
    region = studio_region(*CAT)["value"] | {"original_width": 640, "original_height": 480}
    tasks = [{"id": 1, "image": "a.jpg", "label": [region], "annotation_id": 5}]
    assert load("export.json", [*tasks, {"id": 2, "image": "b.jpg"}]) == {"a": [CAT]}


def test_label_studio_labels_that_are_apart_from_their_shapes(load):
    box = studio_region(*CAT)["value"] | {"original_width": WIDTH, "original_height": HEIGHT}
    del box["rectanglelabels"]
    task = {"ocr": "a.jpg", "bbox": [box], "label": [box | {"labels": ["cat"]}], "annotation_id": 1}
    assert load("export.json", [task]) == {"a": [CAT]}
    with pytest.raises(DataError, match="some regions have no label"):
        load("export.json", [task | {"bbox": [box, box | {"x": 50}]}])


def test_a_label_studio_upload_is_found_under_its_original_name(load, tmp_path):
    picture(tmp_path / "My café (1).jpg")
    picture(tmp_path / "3" / "c.jpg")  # in a folder with the project's number
    task = studio_task("/data/upload/3/0a1b2c3d-My_caf%C3%A9_1.jpg", studio_region(*CAT))
    assert load("export.json", [task]) == {"My café (1)": [CAT]}


@pytest.mark.parametrize("labels", [[], ["cat", "dog"]])
def test_a_label_studio_region_needs_one_label(load, labels):
    with pytest.raises(DataError, match=r"export\.json: task 1: .* exactly one"):
        load("export.json", [studio_task("a.jpg", studio_region(*CAT, rectanglelabels=labels))])


def test_via_projects_shapes_and_attributes(load):
    regions = [
        ({"name": "ellipse", "cx": 20, "cy": 20, "rx": 9, "ry": 4, "theta": np.pi / 2}, "cat"),
        ({"name": "polygon", "all_points_x": [4, 20, 9], "all_points_y": [6, 9, 30]}, "cat"),
        (via_rect(*DOG[1:]), {"dog": True, "cat": False}),
        ({"name": "point", "cx": 1, "cy": 1}, ""),
    ]
    image = via_image("a.jpg", *((shape, {"note": "x", "Class": c}) for shape, c in regions))
    image["regions"] = dict(enumerate(image["regions"]))  # as VIA 1 has them
    project = {"_via_settings": {}, "_via_img_metadata": {"a.jpg1": image}}
    assert load("via.json", project) == {"a": [("cat", 16, 11, 24, 29), CAT, DOG]}
    bare = via_image("a.jpg", (via_rect(*CAT[1:]), {}))
    assert load("via.json", {"a": bare}) == {"a": [("object", *CAT[1:])]}
    named = via_image("a.jpg", (via_rect(*CAT[1:]), {"name": "cat", "type": " ", "blur": "no"}))
    embedded = {"fileref": "", "base64_img_data": "A" * 70_000} | named
    assert load("via.json", {"a": embedded}) == {"a": [CAT]}


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ([{"kind": "cat", "colour": "red"}], "kind, colour could be the class"),
        ([{"kind": "cat"}, {"kind": ""}], r"a\.jpg: a region has no 'kind'"),
    ],
)
def test_via_regions_of_unknown_class_are_refused(load, attributes, cause):
    image = via_image("a.jpg", *((via_rect(*CAT[1:]), one) for one in attributes))
    with pytest.raises(DataError, match=cause):
        load("via.json", {"a": image})


def test_createml_files_of_one_image_each(tmp_path):
    for scene in scenes(6, "test_"):
        file = export("createml", [scene], tmp_path)
        put(tmp_path / f"{scene.stem}.json", file.read_text().replace(scene.stem, "old name"))
        file.unlink()
    assert read(tmp_path) == scenes(6, "test_")
    assert list(find_layout(tmp_path).readers) == ["all"]


def test_createml_files_that_are_mostly_of_background(load, tmp_path):
    for name in ("b.jpg", "c.jpg"):
        record = {"image": picture(tmp_path / name).name, "annotations": []}
        put((tmp_path / name).with_suffix(".json"), json.dumps(record))
    picture(tmp_path / "a.png")
    box = {"label": "cat", "coordinates": {"x": 12, "y": 18, "width": 16, "height": 24}}
    assert load("a.json", {"image": "a.jpg", "annotations": [box]}) == {
        "a": [CAT],
        "b": [],
        "c": [],
    }


@pytest.mark.parametrize(
    "text",
    [
        "sep=;\nMine;\n\n;\nLabel;File Name;X Min;X Max;Y Min;Y Max\ncat;a.jpg;4,5;20;6;30\n;;\n",
        'xmin,ymin,xmax,ymax,class,filename,\n"4,5", 6, 2e1, 30.0, "cat", .\\a.jpg,\n',
        ",FILENAME,CLASS,XMIN (px),YMIN,XMAX,YMAX\r0,a,cat,4.500,6,20,30\r",
        "Boxes\r\na.jpg\t4,5\t6\t20\t30\tcat\r\n",
        ";;;;;;\n" * 40 + ";a.jpg;4,500;6,000;20,000;30,000;cat\n\n;Checked by Ann\n",
        "img,left,top,right,bottom,label,confidence\na.jpg,4.5,6,20,30,cat,1.0\n",
        "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name\ncat,4.5,6,15.5,24,a.jpg\n",
    ],
)
@pytest.mark.parametrize("name", ["boxes.csv", "boxes.txt"])
def test_spreadsheets(load, name, text):
    assert load(name, text) == {"a": [("cat", 4.5, 6, 20, 30)]}


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("a.jpg;cat;1.234;6;20;30", r":2: in 1\.234, '\.' may mark decimals or thousands"),
        ("a.jpg;cat;tabby;4;6;20;30", ":2: the row has 7 values for 6 columns"),
        ("a.jpg;cat;4;6;20", ":2: 'ymax' is missing"),
        ("a.jpg;;4;6;20;30", ":2: 'class' is missing"),
        ('a.jpg;"cat;4;6;20;30\nb.jpg;dog";4;6;20;30', ":3: a value spans several lines"),
    ],
)
def test_doubtful_rows_are_refused(load, rows, cause):
    with pytest.raises(DataError, match=cause):
        load("boxes.csv", f"filename;class;xmin;ymin;xmax;ymax\n{rows}\n")


@pytest.mark.parametrize("ending", ["_labels", "Labels"])
def test_csv_files_of_splits_come_before_the_whole(tmp_path, ending):
    parts = {"all": scenes(6), "train": scenes(6)[:4], "test": scenes(6)[4:]}
    for name, members in parts.items():
        file = export("tensorflow", members, tmp_path / "images", tmp_path / "data")
        file.rename(file.with_name(f"{name}{ending}.csv"))
    assert find_layout(tmp_path).readers.keys() == {"train", "test"}
    assert read(tmp_path, "test") == parts["test"] and read(tmp_path) == parts["all"]


def test_labels_that_could_be_of_two_images_or_differ_are_refused(tmp_path):
    export("tensorflow", scenes(2), tmp_path / "x", tmp_path)
    twin = picture(tmp_path / "y" / "p0.jpg")
    with pytest.raises(DataError, match=r"p0\.jpg, which could be any of"):
        read(tmp_path)
    twin.unlink()
    export("tensorflow", scenes(2, seed=1), tmp_path / "x")
    with pytest.raises(DataError, match="labelled twice, and differently"):
        read(tmp_path)


def test_retinanet_class_table_and_foreign_paths(load, tmp_path):
    put(tmp_path / "class_counts.csv", "cat,7\ntotal,7\n")
    put(tmp_path / "classes.csv", "cat,1\ndog,0\n")
    rows = "C:\\old\\a.jpg,4,6,20,30,cat\n/old/b.jpg,,,,,\n"
    assert load("train.csv", rows) == {"a": [CAT], "b": []}
    assert [name for _, name in DataFolder(str(tmp_path), "all").classes] == ["dog", "cat"]
    with pytest.raises(DataError, match="may not be corners"):
        load("train.csv", "a.jpg,30,30,9,9,cat\nb.jpg,30,30,9,9,cat\n")


def test_open_images_as_fiftyone_downloads_a_part(tmp_path):
    picture(tmp_path / "validation" / "data" / "0a.jpg")
    rows = [("0a", "/m/1", 0, 0.5, 0, 1, 1), ("0a", "/m/2", 0, 1, 0, 0.5, -1)]
    rows += [(f"ff{number}", "/m/3", 0, 1, 0, 1, 0) for number in range(9)]
    header = ("ImageID", "LabelName", "XMin", "XMax", "YMin", "YMax", "IsGroupOf")
    put(tmp_path / "validation" / "labels" / "detections.csv", csv_text([header, *rows]))
    put(tmp_path / "validation" / "metadata" / "classes.csv", "Bat;/m/1;\nCup;/m/2;\nBat;/m/3;")
    dataset = DataFolder(str(tmp_path), "all")
    assert [name for _, name in dataset.classes] == ["Bat (/m/1)", "Cup"] and not dataset.missing
    assert dataset[0].objects.boxes.tolist() == [[0, 0, 32, 48], [0, 0, 64, 24]]
    assert dataset[0].objects.crowd.tolist() == [True, False]


def test_open_images_class_table_is_told_from_the_boxes(tmp_path):
    export("open-images", scenes(3), tmp_path).rename(tmp_path / "three_classes.csv")
    (tmp_path / "classes.csv").rename(tmp_path / "label_names.csv")
    assert read(tmp_path) == scenes(3)


@pytest.mark.parametrize(
    ("line", "name"),
    [
        (kitti_line("type 1", *CAT[1:]), "type 1"),
        ("type 0 0 0 0 4 6 20 30 0 0 0 0 0 0 0", "type 0"),
        ("type 0 0 -1 4 6 20 30 -1 -1 -1 -1 -1 -1 -1 1.0", "type"),
        ("type 2 1 0.5 4 6 20 30 1 1 1 1 1 1 1", "type"),
    ],
)
def test_a_kitti_class_may_end_in_a_number(load, line, name):
    assert load("a.txt", line) == {"a": [(name, *CAT[1:])]}


def test_kitti_beside_its_other_folders(tmp_path):
    for stem in ("0", "1"):
        for folder in ("training/image_2", "training/image_3", "testing/image_2"):
            picture(tmp_path / folder / f"{stem}.png")
        put(tmp_path / "training" / "calib" / f"{stem}.txt", "P0: " + "7.07e+02 " * 12)
        lines = kitti_line("lane 2", *CAT[1:]) + kitti_line("DontCare", *DOG[1:])
        label = put(tmp_path / "training" / "label_2" / f"{stem}.txt", lines)
    put(tmp_path / "ImageSets" / "val.txt", "1")
    assert read(tmp_path, "val") == [("1", [("lane 2", *CAT[1:])])]
    assert DataFolder(str(tmp_path), "train")[0].path == tmp_path / "training/image_2/0.png"
    put(label, kitti_line(*CAT).replace("\n", " 0.7"))
    with pytest.raises(DataError, match=r"1\.txt:1: the line ends in a score"):
        read(tmp_path)


def test_visdrone_rows_that_are_not_scored(load):
    rows = "1,1,9,9,0,0,0,0\n1,1,9,9,0,11,0,0\n1,1,9,9,0.0,4.0,0,0\n,,\n4,6,16,24,1,8,1,2,\n"
    assert load("a.txt", rows) == {"a": [("awning-tricycle", *CAT[1:])]}
