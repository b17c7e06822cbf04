"""Damaged label files go through what check-data, convert and training do with them."""

import itertools
import json
from contextlib import suppress

import numpy as np
import pytest

from ppdet_lite.columns import MASKS, Masks
from ppdet_lite.columns.masks import encode_mask
from ppdet_lite.datasets import COCODataSet, VOCDataSet
from ppdet_lite.datasets.catalog import shared_catalogs
from ppdet_lite.datasets.conversion import plan_conversion
from ppdet_lite.datasets.corrections import Corrections, fingerprint, read_choices
from ppdet_lite.datasets.sources import DataSources
from ppdet_lite.datasets.survey import survey
from ppdet_lite.datasets.writers import WRITERS
from ppdet_lite.errors import UserError
from ppdet_lite.loader import TrainReader
from ppdet_lite.transforms import RandomFlip, Resize
from tests.datasets import exports, formats
from tests.datasets.exports import cvat_box, cvat_image, cvat_text, studio_region, studio_result
from tests.datasets.formats import HEIGHT, WIDTH, picture, put
from tests.fuzzing.mutation import fuzz_files
from tests.transforms.test_patches import peak_bytes

pytestmark = pytest.mark.slow

SCENES = formats.scenes(2)
BOX = {"bbox": [5, 6, 10, 8]}
TRIANGLE = [[5, 6], [15, 6], [10, 14]]
INPUTS = 4


def coco(*annotations, **category):
    content = formats.coco_content(SCENES, formats.NAMES)
    content["categories"][0] |= category
    content["annotations"] = [
        {"id": n, "image_id": n % 2, "category_id": 1, "area": 50, "iscrowd": 0, **BOX, **one}
        for n, one in enumerate(annotations)
    ]
    return {"labels.json": json.dumps(content)}


def labelme(*shapes):
    listed = [
        {"label": label, "shape_type": kind, "points": points, "group_id": group, "flags": {}}
        for label, kind, points, group in shapes
    ]
    return {f"{one.stem}.json": formats.labelme_text(one, shapes=listed) for one in SCENES}


def yolo(line, **keys):
    content = {"path": ".", "train": "list.txt", "nc": 2, "names": {0: "cat", 1: "dog"}, **keys}
    files = {"data.yaml": json.dumps(content), "list.txt": "p0.jpg\np1.jpg\n"}
    return files | {"p0.txt": f"0 {line}\n1 {line}\n", "p1.txt": f"1 {line}\n"}


def brush():
    runs = (0, 2 * WIDTH + 5), (255, 3), (0, WIDTH * HEIGHT - 2 * WIDTH - 8)
    bits = f"{4 * WIDTH * HEIGHT:032b}{7:05b}" + "1111" * 4
    bits += "".join(f"100{4 * pixels - 1:016b}{value:08b}" for value, pixels in runs) + "0" * 7
    return [int(bits[at : at + 8], 2) for at in range(0, len(bits) - 7, 8)]


CVAT_SHAPES = (
    cvat_box("cat", 5, 6, 15, 14, 'rotation="30"')
    + '<polygon label="cat" points="5,6;15,6;10,14" group_id="1"/>' * 2
    + '<ellipse label="no" cx="20" cy="20" rx="5" ry="3" rotation="10"/>'
    + '<mask label="no" rle="1, 4, 1" left="3" top="4" width="3" height="2"/>'
)
CVAT_TRACK = f'<track label="cat">{cvat_box("cat", 1, 2, 9, 9, "frame=" + repr("0"))}</track>'
STUDIO_REGIONS = (
    studio_region("cat", 5, 6, 15, 14, rotation=30),
    studio_result({"points": TRIANGLE, "polygonlabels": ["cat"]}),
    studio_result({"x": 30, "y": 30, "radiusX": 9, "radiusY": 5, "ellipselabels": ["no"]}),
    studio_result({"rle": brush(), "brushlabels": ["no"]}),
)
VIA_SHAPES = (
    {"name": "polygon", "all_points_x": [5, 15, 10], "all_points_y": [6, 6, 14]},
    {"name": "ellipse", "cx": 20, "cy": 20, "rx": 5, "ry": 3, "theta": 0.2},
)
ROTATED_VOC = (
    "<object><name>cat</name><difficult>0</difficult><robndbox><cx>20</cx><cy>20</cy><w>9</w>"
    "<h>5</h><angle>0.5</angle></robndbox></object></annotation>"
)
VOC = {f"{one.stem}.xml": formats.voc_text(one) for one in SCENES}
CATEGORIES = [{"id": n, "name": name} for n, name in enumerate(formats.NAMES)]
MASK = encode_mask(np.ones((8, 10)), HEIGHT, WIDTH, 5, 6)
RUNS = [5 * HEIGHT + 6, 8, WIDTH * HEIGHT - 5 * HEIGHT - 14]

LABELS = {
    **{format: export(SCENES) for format, export in exports.EXPORTS.items()},
    "coco-masks": coco(
        {"segmentation": [np.ravel(TRIANGLE).tolist()]},
        {"segmentation": MASK},
        {"segmentation": MASK, "bbox": []},
        {"segmentation": {"size": [HEIGHT, WIDTH], "counts": RUNS}},
    ),
    "coco-rotated": coco(
        {"segmentation": [[5, 10, 10, 6, 15, 10, 10, 14]]}, {"attributes": {"rotation": 30}}
    ),
    "coco-keypoints": coco(
        *[{"keypoints": [6, 7, 2, 9, 9, 1]}] * 2,
        keypoints=["left_eye", "right_eye"],
        skeleton=[[1, 2]],
        flip_idx=[1, 0],
        sigmas=[0.1, 0.1],
    ),
    "voc": VOC
    | {"p1.xml": VOC["p1.xml"].replace("</annotation>", ROTATED_VOC)}
    | {"train.txt": "p0.jpg p0.xml\n", "val.txt": "p1\n", "label_list.txt": "cat\nno\n"},
    "yolo": {f"{one.stem}.txt": formats.yolo_text(one) for one in SCENES}
    | {
        "classes.txt": "\n".join(formats.NAMES),
        "notes.json": json.dumps({"categories": CATEGORIES}),
        "obj.data": "names = data/classes.txt\n",
    },
    "yolo-polygons": yolo("0.1 0.2 0.5 0.2 0.6 0.5 0.3 0.7 0.1 0.5"),
    "yolo-rotated": yolo("0.1 0.4 0.3 0.2 0.5 0.4 0.3 0.6"),
    "yolo-keypoints": yolo(
        "0.5 0.5 0.4 0.4 0.4 0.4 2 0.6 0.6 1",
        kpt_shape=[2, 3],
        flip_idx=[1, 0],
        kpt_names={0: ["a", "b"]},
        kpt_oks_sigmas=[0.1, 0.1],
    ),
    "labelme": labelme(
        ("cat", "polygon", TRIANGLE, 1),
        ("cat", "circle", [[30, 30], [33, 34]], None),
        ("no", "ellipse", [[40, 10], [50, 16]], None),
    ),
    "labelme-keypoints": labelme(
        ("cat", "rectangle", [[5, 6], [15, 14]], 1),
        ("nose", "point", [[7, 8]], 1),
        ("tail", "point", [[9, 9]], None),
    ),
    "cvat-shapes": {
        "annotations.xml": cvat_text(cvat_image("p0.jpg", CVAT_SHAPES, 'id="0"') + CVAT_TRACK)
    },
    "label-studio-shapes": {
        "tasks.json": json.dumps([exports.studio_task("p0.jpg", *STUDIO_REGIONS)])
    },
    "via-shapes": {
        "via.json": json.dumps(
            {"a": exports.via_image("p0.jpg", *((one, {"class": "cat"}) for one in VIA_SHAPES))}
        )
    },
    "classification": {"train_list.txt": "p0.jpg 0\np1.jpg 1\n", "labels.txt": "0 cat\n1 dog\n"},
}


def write(folder, files):
    for scene in SCENES:
        picture(folder / f"{scene.stem}.jpg")
    return [put(folder / name, text) for name, text in files.items()]


def train_on(dataset):
    reader = TrainReader([RandomFlip(), Resize((32, 32))], cache_mb=0)
    with reader(dataset, 0) as loader:
        for batch in loader.host_batches(0):
            assert np.isfinite(batch.boxes).all()
            assert np.isin(batch.labels[batch.valid], range(len(dataset.classes))).all()
            for masks in batch.extra.get(MASKS, ()):
                masks.draw(batch.pixels[0], [(0, 0, 0)] * len(masks), 1)


def convert(folder, target, corrections=None):
    conversion = plan_conversion(folder, None, target, corrections)
    for _, text in conversion.writer.data_set_files(conversion.splits):
        text.encode()


@pytest.mark.parametrize("kind", LABELS)
def test_a_folder_of_labels(tmp_path, kind):
    folder, targets = tmp_path / "data", itertools.cycle(WRITERS)

    @shared_catalogs()
    def read():
        found = survey(folder)
        json.dumps(found.statistics, allow_nan=False)
        train = found.splits["train"]
        with suppress(UserError):
            convert(folder, next(targets))
        train_on(train if found.statistics["columns"] else train.with_columns({MASKS: Masks}))

    fuzz_files(read, write(folder, LABELS[kind]), inputs=INPUTS)


def test_the_data_sets_of_a_config(tmp_path):
    def read():
        train_on(COCODataSet(str(tmp_path), None, "labels.json", ["gt_poly"]))
        train_on(VOCDataSet(str(tmp_path), None, "train.txt", label_list="label_list.txt"))

    names = {"label_list.txt": "\n".join(formats.NAMES)}
    files = LABELS["coco-masks"] | VOC | names | {"train.txt": "p0.jpg p0.xml\np1.jpg p1.xml"}
    fuzz_files(read, write(tmp_path, files), inputs=INPUTS)


def test_the_choices_of_the_label_error_page(tmp_path):
    write(folder := tmp_path / "data", LABELS["coco-masks"])
    dataset = DataSources.required(folder).dataset("all")
    shared = {"accepted": True, "image": "p1.jpg"}
    shared["fingerprint"] = fingerprint(dataset[1], dataset.classes)
    changes = (None, "cat", [1, 2, 9, 9]), (0, "no", [2, 3, 20, 19]), (1, None, None)
    keys = "row", "suggested_class", "suggested_box"
    choices = [shared | dict(zip(keys, change, strict=True)) for change in changes]
    file = put(tmp_path / "choices.json", json.dumps({"format": 1, "choices": choices}))

    def read():
        convert(folder, "coco", Corrections(read_choices(file), file))

    fuzz_files(read, [file], inputs=INPUTS)


@pytest.mark.parametrize(
    "kind, old, new",
    [
        ("yolo-polygons", '"list.txt"', f'"{"x" * 300}"'),
        ("yolo-polygons", '"."', r'"a\0b"'),
        ("dota", " 0\n", " 0\n1 1 9 1 2147483648 9 1 9 cat 0\n"),
        ("kitti", " 1.6 ", "e300 1.6 "),
        ("visdrone", ",1,1,", "e300,1,1,"),
        ("coco-masks", "[[5, 6,", "[[1e9, 6,"),
        ("coco-masks", MASK["counts"], MASK["counts"] + "o"),
        ("coco-masks", f"{RUNS}", "[5, -2, 4]"),
        ("coco-masks", f"[{HEIGHT}, {WIDTH}]", "[0, 0]"),
        ("coco-masks", f"[{HEIGHT}, {WIDTH}]", f"[{WIDTH}, {HEIGHT}]"),
    ],
)
def test_values_that_would_crash_or_misplace_a_mask_are_refused(tmp_path, kind, old, new):
    files = write(tmp_path, {name: text.replace(old, new) for name, text in LABELS[kind].items()})
    with pytest.raises(UserError, match=files[0].name):
        DataSources.required(tmp_path).dataset("all", data_fields=["gt_poly"])


def test_a_polygon_of_many_points_is_not_tested_for_keypoints(tmp_path):
    angles = np.linspace(0, 2 * np.pi, 2000)
    points = 0.4 + 0.05 * np.column_stack([np.cos(angles), np.sin(angles)])
    write(tmp_path, {"p0.txt": " ".join(map(str, [0, *points.ravel()]))})
    assert peak_bytes(lambda: DataSources.required(tmp_path).dataset("all")) < 16 << 20
