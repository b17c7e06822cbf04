"""Scenes as each labelling tool exports them. A format with a `LabelReader` has a row here."""

import csv
import io
import json
from xml.sax.saxutils import escape, quoteattr

from tests.datasets.formats import HEIGHT, NAMES, WIDTH, picture, put

VISDRONE_NAMES = dict(zip(NAMES, ("pedestrian", "people", "bicycle"), strict=True))


def csv_text(rows, delimiter=","):
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows(rows)
    return text.getvalue()


def cvat_text(body, labels=NAMES):
    names = "".join(f"<label><name>{escape(name)}</name></label>" for name in labels)
    return f"<annotations><meta><job><labels>{names}</labels></job></meta>{body}</annotations>"


def cvat_image(name, shapes, more=""):
    return (
        f'<image name={quoteattr(name)} width="{WIDTH}" height="{HEIGHT}" {more}>{shapes}</image>'
    )


def cvat_box(name, x1, y1, x2, y2, more=""):
    return f'<box label={quoteattr(name)} xtl="{x1}" ytl="{y1}" xbr="{x2}" ybr="{y2}" {more}/>'


def studio_region(name, x1, y1, x2, y2, **more):
    x, y = 100 / WIDTH, 100 / HEIGHT
    value = {"x": x1 * x, "y": y1 * y, "width": (x2 - x1) * x, "height": (y2 - y1) * y}
    return studio_result(value | {"rectanglelabels": [name]} | more)


def studio_result(value, **more):
    size = {"original_width": WIDTH, "original_height": HEIGHT}
    return {"from_name": "label", "to_name": "image", **size, "value": value, **more}


def studio_task(image, *results):
    return {"annotations": [{"result": list(results)}], "data": {"image": image}}


def via_image(name, *regions):
    shapes = [{"shape_attributes": shape, "region_attributes": tags} for shape, tags in regions]
    return {"filename": name, "size": 1, "regions": shapes, "file_attributes": {}}


def via_rect(x1, y1, x2, y2):
    return {"name": "rect", "x": x1, "y": y1, "width": x2 - x1, "height": y2 - y1}


def kitti_line(name, x1, y1, x2, y2):
    return f"{name} 0.00 0 -1.57 {x1} {y1} {x2} {y2} 1.6 1.7 3.9 2.1 1.5 12.0 -1.2\n"


def _cvat(scenes):
    images = (
        cvat_image(f"{stem}.jpg", "".join(cvat_box(*one) for one in objects))
        for stem, objects in scenes
    )
    return {"annotations.xml": cvat_text("".join(images))}


def _label_studio(scenes):
    tasks = [
        studio_task(
            f"/data/upload/3/0a1b2c3d-{stem}.jpg", *(studio_region(*one) for one in objects)
        )
        for stem, objects in scenes
    ]
    return {"project-3.json": json.dumps(tasks)}


def _via(scenes):
    images = {
        f"{stem}.jpg1": via_image(
            f"{stem}.jpg", *((via_rect(*box), {"animal": name}) for name, *box in objects)
        )
        for stem, objects in scenes
    }
    return {"via_export.json": json.dumps(images)}


def _createml(scenes):
    def box(name, x1, y1, x2, y2):
        place = {"x": (x1 + x2) / 2, "y": (y1 + y2) / 2, "width": x2 - x1, "height": y2 - y1}
        return {"label": name, "coordinates": place}

    images = [
        {"image": f"{stem}.jpg", "annotations": [box(*one) for one in objects]}
        for stem, objects in scenes
    ]
    return {"_annotations.createml.json": json.dumps(images)}


def _tensorflow(scenes):
    rows = [
        (f"{stem}.jpg", WIDTH, HEIGHT, *one)
        for stem, objects in scenes
        for one in objects or [("",) * 5]
    ]
    header = ("filename", "width", "height", "class", "xmin", "ymin", "xmax", "ymax")
    return {"_annotations.csv": csv_text([header, *rows])}


def _retinanet(scenes):
    rows = [
        (f"{stem}.jpg", *box, name)
        for stem, objects in scenes
        for name, *box in objects or [("",) * 5]
    ]
    return {"_annotations.csv": csv_text(rows)}


def _open_images(scenes):
    rows = [("ImageID", "LabelName", "Confidence", "XMin", "XMax", "YMin", "YMax", "IsGroupOf")]
    for stem, objects in scenes:
        for name, x1, y1, x2, y2 in objects or [(NAMES[0], 0, 0, 0, 0)]:
            box = (f"{value:.6f}" for value in (x1 / WIDTH, x2 / WIDTH, y1 / HEIGHT, y2 / HEIGHT))
            rows.append((stem, f"/m/0{NAMES.index(name)}", int(bool(objects)), *box, 0))
    names = [(f"/m/0{number}", name) for number, name in enumerate(NAMES)]
    return {"detections.csv": csv_text(rows), "classes.csv": csv_text(names)}


def _kitti(scenes):
    return {f"{stem}.txt": "".join(kitti_line(*one) for one in objects) for stem, objects in scenes}


def _dota(scenes):
    line = "{1} {2} {3} {2} {3} {4} {1} {4} {0} 0\n".format
    return {f"{stem}.txt": "".join(line(*one) for one in objects) for stem, objects in scenes}


def _visdrone(scenes):
    return {
        f"{stem}.txt": "".join(
            f"{x1},{y1},{x2 - x1},{y2 - y1},1,{NAMES.index(name) + 1},0,1\n"
            for name, x1, y1, x2, y2 in objects
        )
        for stem, objects in scenes
    }


EXPORTS = {
    "cvat": _cvat,
    "label-studio": _label_studio,
    "via": _via,
    "createml": _createml,
    "tensorflow": _tensorflow,
    "retinanet": _retinanet,
    "open-images": _open_images,
    "dota": _dota,
    "kitti": _kitti,
    "visdrone": _visdrone,
}


def export(format, scenes, images, labels=None):
    """Write the images and their label files. Return the first label file."""
    for scene in scenes:
        picture(images / f"{scene.stem}.jpg")
    files = [put((labels or images) / name, text) for name, text in EXPORTS[format](scenes).items()]
    return files[0]


def as_read(format, scenes):
    """VisDrone has its own class names."""
    names = VISDRONE_NAMES if format == "visdrone" else {}
    return sorted(
        scene._replace(objects=[(names.get(name, name), *box) for name, *box in scene.objects])
        for scene in scenes
    )
