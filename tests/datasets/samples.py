"""Tiny label files. Data sets never open their images, so those are empty."""

import json


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def annotation(image_id, category_id=3, bbox=(1, 2, 10, 20), **more):
    return {"image_id": image_id, "category_id": category_id, "bbox": list(bbox), **more}


def coco(images=2, annotations=None):
    """Images 1.jpg, 2.jpg, ... of 100 x 50 pixels; by default with one cat each."""
    ids = range(1, images + 1)
    return {
        "images": [{"id": n, "file_name": f"{n}.jpg", "width": 100, "height": 50} for n in ids],
        "categories": [{"id": 3, "name": "cat"}, {"id": 7, "name": "狗"}],
        "annotations": [annotation(n) for n in ids] if annotations is None else annotations,
    }


def write_coco(folder, content, absent=()):
    """The arguments of a COCODataSet that reads this."""
    names = [image["file_name"] for image in content["images"]]
    touch(folder / "pictures", ".keep", *(name for name in names if name not in absent))
    (folder / "labels.json").write_text(json.dumps(content, ensure_ascii=False), "utf-8")
    return {"dataset_dir": str(folder), "image_dir": "pictures", "anno_path": "labels.json"}


def voc_xml(*objects, size="<size><width>100</width><height>50</height></size>"):
    """An object is a name, four corners and, optionally, more XML."""
    parts = [
        f"<object><name>{name}</name>{''.join(more)}<bndbox><xmin>{x1}</xmin><ymin>{y1}</ymin>"
        f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>"
        for name, x1, y1, x2, y2, *more in objects
    ]
    return "\n".join(["<annotation>", size, *parts, "</annotation>\n"])


def contents(dataset):
    return [
        (s.path.name, s.size, s.objects.boxes.tolist(), s.objects.labels.tolist()) for s in dataset
    ]
