"""The toy project, set up for a task."""

from pathlib import Path

from tests.images.commands import edit_labels

PLUGIN = Path(__file__).with_name("weighing.py")
KILOS = {"red": 1.0, "blue": 3.0}


def annotate(labels):
    """Each object's mask is the upper left half of its box, and its colour decides its weight."""
    names = {category["id"]: category["name"] for category in labels["categories"]}
    for annotation in labels["annotations"]:
        x, y, width, height = annotation["bbox"]
        annotation["segmentation"] = [[x, y, x + width, y, x, y + height]]
        annotation["keypoints"] = [x + width // 2, y, 2, x + width, y + height, 2, x, y + height, 1]
        annotation["kilos"] = KILOS[names[annotation["category_id"]]]


def use_architecture(project, name):
    text = project.config_file.read_text()
    project.config_file.write_text(text.replace("Toy\nToy: {}", name))
    for split in ("train", "val"):
        edit_labels(project.data / f"{split}.json", annotate)
