"""The same small scenes, written in each of the four formats with real images."""

import json
from typing import NamedTuple
from xml.sax.saxutils import escape

import numpy as np
from PIL import Image

from ppdet_lite.datasets import DataFolder

NAMES = ("cat", "no", '<b>&"猫')
WIDTH, HEIGHT = 64, 48
FORMATS = ("coco", "voc", "yolo", "labelme")


class Scene(NamedTuple):
    stem: str
    objects: list  # of a name and four corners


def scenes(count, prefix="p", seed=0):
    """Every fifth is background."""
    rng = np.random.default_rng(seed)

    def one(name):
        x, y = rng.integers(0, 30, 2).tolist()
        return name, x, y, x + int(rng.integers(8, 30)), y + int(rng.integers(8, 18))

    return [
        Scene(f"{prefix}{n}", [] if n % 5 == 4 else [one(NAMES[n % 3]), one(NAMES[(n + 1) % 3])])
        for n in range(count)
    ]


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")
    return path


def picture(path, size=(WIDTH, HEIGHT), **options):
    """Its pixels depend on its name alone."""
    path.parent.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(list(path.stem.encode()))
    Image.fromarray(rng.integers(0, 256, (*size[::-1], 3), np.uint8)).save(path, **options)
    return path


def voc_text(scene):
    sides = ("xmin", "ymin", "xmax", "ymax")
    objects = "".join(
        f"<object><name>{escape(name)}</name><bndbox>"
        + "".join(f"<{side}>{value}</{side}>" for side, value in zip(sides, box, strict=True))
        + "</bndbox></object>\n"
        for name, *box in scene.objects
    )
    size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
    return f"<annotation>\n<filename>{scene.stem}.jpg</filename>{size}\n{objects}</annotation>\n"


def yolo_text(scene):
    return "".join(
        f"{NAMES.index(name)} {(x1 + x2) / 2 / WIDTH:.6f} {(y1 + y2) / 2 / HEIGHT:.6f} "
        f"{(x2 - x1) / WIDTH:.6f} {(y2 - y1) / HEIGHT:.6f}\n"
        for name, x1, y1, x2, y2 in scene.objects
    )


def labelme_text(scene, **more):
    shapes = [
        {"label": name, "points": [[x2, y1], [x1, y2]], "shape_type": "rectangle"}
        for name, x1, y1, x2, y2 in scene.objects
    ]
    sizes = {"imageHeight": HEIGHT, "imageWidth": WIDTH}
    content = {"shapes": shapes, "imagePath": f"{scene.stem}.jpg", **sizes, **more}
    return json.dumps(content, indent=1, ensure_ascii=False)


def coco_content(members, names=NAMES[::-1]):
    objects = [(n, *one) for n, scene in enumerate(members) for one in scene.objects]
    return {
        "images": [
            {"id": n, "file_name": f"{scene.stem}.jpg", "width": WIDTH, "height": HEIGHT}
            for n, scene in enumerate(members)
        ],
        "categories": [{"id": 2 * n + 1, "name": name} for n, name in enumerate(names)],
        "annotations": [
            {
                "id": n,
                "image_id": image,
                "category_id": 2 * names.index(name) + 1,
                "bbox": [x1, y1, x2 - x1, y2 - y1],
            }
            for n, (image, name, x1, y1, x2, y2) in enumerate(objects)
        ],
    }


_PER_IMAGE = {
    "voc": (".xml", voc_text),
    "yolo": (".txt", yolo_text),
    "labelme": (".json", labelme_text),
}


def write(kind, members, images, labels=None):
    """`labels` is a folder, or COCO's file; by default they lie beside the images."""
    for scene in members:
        picture(images / f"{scene.stem}.jpg")
        if kind != "coco":
            suffix, text = _PER_IMAGE[kind]
            put((labels or images) / f"{scene.stem}{suffix}", text(scene))
    if kind == "coco":
        content = json.dumps(coco_content(members), indent=1, ensure_ascii=False)
        put(labels or images / "_annotations.coco.json", content)


def write_splits(kind, root, **splits):
    """A folder for each split; the one called `all` is the root itself."""
    for split, members in splits.items():
        write(kind, members, root if split == "all" else root / split)
    if kind == "yolo":
        put(root / "classes.txt", "\n".join(NAMES))
    return root


def read(path, split="all", **arguments):
    """Read a folder back as scenes, sorted by name."""
    dataset = DataFolder(str(path), split, **arguments)
    return sorted(
        Scene(
            sample.path.stem,
            [
                (dataset.classes[label].name, *box)
                for label, box in zip(
                    sample.objects.labels, sample.objects.boxes.tolist(), strict=True
                )
            ],
        )
        for sample in dataset
    )
