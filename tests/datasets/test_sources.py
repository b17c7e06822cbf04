"""Several `--data` as one set, with their classes joined, renamed and chosen."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from ppdet_lite import UserError
from ppdet_lite.checkpoint import read_weights
from ppdet_lite.config.settings import EvalSettings
from ppdet_lite.datasets import COCODataSet, DataFolder
from ppdet_lite.datasets.completeness import require_columns
from ppdet_lite.datasets.data_folders import source_names
from ppdet_lite.datasets.sources import DataSources
from ppdet_lite.metrics.tables import DetectionTable
from ppdet_lite.structures import Detections, IgnoreRegions, Objects
from ppdet_lite.tasks import InstanceSegmentation
from ppdet_lite.tasks.scorer import Scorer
from ppdet_lite.transforms import Context, Pipeline, Resize
from ppdet_lite.transforms.geometric import RandomFlip
from ppdet_lite.transforms.mixing import Mixup
from ppdet_lite.transforms.mosaic import Mosaic
from ppdet_lite.transforms.objects import clip_objects, concat_objects, resize_objects
from tests.datasets.formats import (
    NAMES,
    Scene,
    labelme_text,
    picture,
    put,
    read,
    scenes,
    write_splits,
)
from tests.engine import toy
from tests.engine.project import Project, same_weights
from tests.jobs.commands import command, run

CAT, NO, ODD = NAMES


def without(name, members):
    return [Scene(stem, [one for one in objects if one[0] != name]) for stem, objects in members]


@pytest.fixture
def two(tmp_path):
    """A VOC folder with splits and all classes, and a COCO folder without splits or cats."""
    a = write_splits("voc", tmp_path / "a", train=scenes(8, "a"), val=scenes(4, "v"))
    return a, write_splits("coco", tmp_path / "b", all=without(CAT, scenes(15, "b")))


def names_of(dataset):
    return [name for _, name in dataset.classes]


def objects_of(dataset):
    names = names_of(dataset)
    return {one.path.stem: [names[label] for label in one.objects.labels] for one in dataset}


def test_each_source_keeps_its_splits_and_its_labels(two):
    for split in ("train", "val"):
        joined, alone = DataSources.of(two).dataset(split), [DataFolder(one, split) for one in two]
        assert objects_of(joined) == objects_of(alone[0]) | objects_of(alone[1])
        assert len({one.image_id for one in joined}) == len(joined) == sum(map(len, alone))
        assert joined[0].labelled_classes is None
        assert joined[-1].labelled_classes.tolist() == [name != CAT for name in names_of(joined)]
    reordered = joined.with_classes(joined.classes[::-1]).subset(np.arange(len(joined)) > 0)
    assert reordered[-1].labelled_classes.tolist() == [name != CAT for name in names_of(reordered)]
    assert reordered[-1].image_id == joined[-1].image_id


def test_a_class_that_only_val_has_is_unlabelled_in_train(tmp_path, two):
    c = write_splits("yolo", tmp_path / "c", train=without(NO, scenes(6)), val=scenes(3, "q"))
    sources = DataSources.of([two[0], c])
    assert not sources.dataset("train")[-1].labelled_classes.all()
    assert sources.dataset("val")[-1].labelled_classes is None


@pytest.mark.parametrize("count", [1, 2])
def test_classes_are_renamed_merged_and_chosen(two, count):
    every = objects_of(DataSources.of(two[:count]).dataset("all"))
    merged = DataSources.of(two[:count], rename={"CAT": "pet", ODD: "pet"}).dataset("all")
    assert sorted(names_of(merged)) == [NO, "pet"]
    assert objects_of(merged) == {k: [n if n == NO else "pet" for n in v] for k, v in every.items()}
    chosen = DataSources.of(two[:count], None, [NO, "pet"], {CAT: "pet"}).dataset("all")
    assert names_of(chosen) == [NO, "pet"]
    new = {NO: NO, CAT: "pet"}
    assert objects_of(chosen) == {k: [new[n] for n in v if n in new] for k, v in every.items()}


def test_mistakes_are_refused(two, tmp_path):
    numbers = write_splits("yolo", tmp_path / "numbers", all=scenes(6))
    (numbers / "classes.txt").unlink()
    for message, arguments in {
        "twice": ([two[0], two[0] / "."],),
        "--data is empty": ([],),
        "once for each": (two, ["voc"] * 3),
        "Did you mean 'cat'": (two, None, ["cats"]),
        "--rename has 'dog'": (two, None, None, {"dog": "cat"}),
        "one new name": (two, None, None, [(CAT, "x"), (CAT, "y")]),
        "no object of the chosen": (two, None, [CAT]),
        "only numbers": ([two[0], numbers],),
        "--classes has no effect": (None, None, [CAT]),
    }.items():
        with pytest.raises(UserError, match=message):
            DataSources.of(*arguments).dataset("train")
    named = DataSources.of([two[0], numbers], rename=dict(enumerate(NAMES)))
    assert sorted(names_of(named.dataset("train"))) == sorted(NAMES)


def test_new_flags_add_to_those_of_a_run_and_are_still_checked(two):
    earlier = DataSources.of("gone", None, ["pet", "bird"], {CAT: "pet", "crow": "bird"})

    def now(*choice, data=two[0]):
        return DataSources.of(data, None, *choice).with_choice_of(earlier).dataset("all")

    every = objects_of(DataFolder(two[0], "all"))
    pets = {stem: ["pet" for name in names if name != NO] for stem, names in every.items()}
    assert objects_of(now(None, {ODD: "pet"})) == pets
    assert names_of(now(["pet", "bird"], {"crow": "bird"})) == ["pet"]
    for message, choice in {
        "--classes has 'pets'": ([NO, "pets"], None),
        "--rename has 'cta'": (None, {"cta": "pet"}),
        "has none of them": (None, {CAT: "other"}),
    }.items():
        with pytest.raises(UserError, match=message):
            now(*choice)


def test_sources_have_distinct_names():
    assert source_names(["/x/a/data.yaml", "/x/b"]) == ["a", "b"]
    assert source_names(["/x/a/labels.json", "/y/b/labels.json"]) == [
        "a_labels.json",
        "b_labels.json",
    ]


def detections(sample, boxes, labels):
    return Detections(sample.image_id, np.float32(boxes), np.ones(len(labels)), np.array(labels))


def test_an_unlabelled_class_is_not_counted_against_the_model(two):
    val = DataSources.of(two).dataset("val")
    found = [detections(one, [[0, 0, 9, 9]] * 3, [0, 1, 2]) for one in (val[0], val[-1])]
    cat = names_of(val).index(CAT)
    assert DetectionTable(val, found).labels.tolist() == [0, 1, 2, *sorted({0, 1, 2} - {cat})]


def test_boxes_are_joined_with_outlines_and_get_no_masks(two, tmp_path):
    shapes = [
        {"label": CAT, "shape_type": "rectangle", "points": [[2, 2], [20, 20]]},
        {"label": CAT, "shape_type": "polygon", "points": [[22, 2], [40, 2], [40, 20]]},
    ]
    picture(tmp_path / "outlined/x.jpg")
    put(tmp_path / "outlined/x.json", labelme_text(Scene("x", []), shapes=shapes))
    dataset = DataSources.of([two[0], tmp_path / "outlined"]).dataset("all")
    joined = require_columns(dataset, InstanceSegmentation.columns)
    parts = [joined.training_sample(index).objects for index in (0, -1)]
    objects = concat_objects(parts, (99, 99))
    objects = clip_objects(resize_objects(objects, 2, 2, (99, 99)), (99, 99))
    assert objects.extra["masks"].to_json() == [[]] * (len(parts[0]) + 1) + [
        [[44, 4, 80, 4, 80, 40]]
    ]
    scores = Scorer(EvalSettings(), task=InstanceSegmentation())(dataset, []).values
    assert {"bbox_ap", "mask_ap", "a/bbox_ap", "outlined/mask_ap"} <= scores.keys()
    assert "a/mask_ap" not in scores


def test_an_ignore_region_is_neither_background_nor_scored(tmp_path, tmp_path_factory, capsys):
    picture(tmp_path / "x.png")
    line = "{} 0 0 0 {} 0 0 0 0 0 0 0\n"
    put(tmp_path / "x.txt", line.format("Car", "2 2 12 12") + line.format("DontCare", "0 0 30 30"))
    dataset = DataFolder(tmp_path, "all")
    assert dataset.training_sample(0).objects.ignored.boxes.tolist() == [[0, 0, 30, 30]]
    boxes = [[2, 2, 12, 12], [15, 15, 28, 28], [40, 5, 60, 25]]
    table = DetectionTable(dataset, [detections(dataset[0], boxes, [0] * 3)])
    assert table.boxes.tolist() == boxes[::2]
    copy = tmp_path_factory.mktemp("copy")
    assert command("convert", "--data", tmp_path, "--to", "voc", "--output_dir", copy / "a") == 0
    assert "Ignore regions are not written" in capsys.readouterr().out
    assert command("convert", "--data", tmp_path, "--to", "coco", "--output_dir", copy / "b") == 0
    kept = DataFolder(copy / "b", "all").training_sample(0).objects
    assert (len(kept), kept.ignored.boxes.tolist()) == (1, [[0, 0, 30, 30]])


def test_a_crowd_is_an_ignore_region_only_under_the_data_flag(tmp_path):
    file = write_splits("coco", tmp_path, all=scenes(1)) / "_annotations.coco.json"
    labels = json.loads(file.read_text())
    labels["annotations"][0]["iscrowd"] = 1
    file.write_text(json.dumps(labels))
    objects = DataFolder(tmp_path, "all").training_sample(0).objects
    assert len(objects) == 1
    assert objects.ignored.boxes.tolist() == [list(scenes(1)[0].objects[0][1:])]
    plain = COCODataSet(dataset_dir=str(tmp_path), anno_path=file.name).training_sample(0)
    assert Pipeline([])([plain]).ignored_boxes is None


def batch_of(sample, other, *transforms):
    pipeline, context = Pipeline(transforms), Context(0, np.random.default_rng(0), lambda: other)
    return pipeline.collate([pipeline.prepare(sample, context)], context)


def test_regions_follow_the_transforms(two):
    whole, partial = (DataSources.of(two).dataset("train")[n] for n in (0, -1))
    lacking = (~partial.labelled_classes).tolist()
    regions = IgnoreRegions(np.float64([[0, 0, 16, 12]]), np.ones((1, 3), bool))
    crowded = replace(whole, objects=replace(whole.objects, ignored=regions))
    moved = batch_of(crowded, None, RandomFlip(1), Resize((96, 128)), lambda sample, _: sample)
    assert moved.ignored_boxes.tolist() == [[[96, 0, 128, 24]]]
    assert batch_of(whole, partial, Mixup()).ignored_classes.tolist() == [[lacking]]

    def shift(sample, context):
        return replace(sample, objects=Objects.of(sample.objects.boxes + 3, sample.objects.labels))

    assert batch_of(crowded, None, shift).ignored_boxes is None
    still = {"degrees": (0, 0), "translate": (0, 0), "scale": (0.5, 0.5), "shear": (0, 0)}
    mosaic = Mosaic(input_dim=(48, 64), enable_mixup=False, **still)
    tiled = batch_of(partial, whole, mosaic)
    [[(_, _, right, bottom)]] = tiled.ignored_boxes
    assert right < 64 and bottom < 48 and tiled.ignored_classes.tolist() == [[lacking]]
    shifted = batch_of(partial, whole, mosaic, shift)
    assert shifted.ignored_boxes[0, 0, 2] > 64 and shifted.ignored_classes.tolist() == [[lacking]]


def test_check_data_reports_each_source_and_leaks_between_them(two, capsys):
    shutil.copy(DataFolder(two[1], "train")[0].path, two[0] / "val/v0.jpg")
    assert command("check-data", "--data", two[0], "--data", two[1], "--json") == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["images"], found["classes"], len(found["findings"]["leak"])) == (27, 3, 1)
    assert [one["unlabelled_classes"] for one in found["sources"].values()] == [[], [CAT]]


def test_convert_writes_one_set_with_each_sources_splits(two, tmp_path, capsys):
    flags = ("--rename", f"{ODD}=odd", "--to", "coco", "--output_dir", tmp_path / "out")
    assert command("convert", "--data", *two, *flags) == 2 and not (tmp_path / "out").exists()
    assert "has no labels of cat" in capsys.readouterr().err
    assert command("convert", "--data", *two, *flags, "--complete_labels") == 0
    for split in ("train", "val"):
        expected = DataSources.of(two, rename={ODD: "odd"}).dataset(split)
        assert objects_of(DataFolder(tmp_path / "out", split)) == objects_of(expected)


def test_convert_joins_two_sets_of_labels_of_the_same_images(tmp_path):
    first = write_splits("coco", tmp_path / "data", all=without(CAT, scenes(3)))
    (first / "_annotations.coco.json").rename(first / "one.json")
    write_splits("coco", first, all=without(NO, scenes(3)))
    files = (first / "one.json", first / "_annotations.coco.json")
    assert command("convert", "--data", *files, "--to", "voc", "--output_dir", tmp_path / "o") == 0
    assert [sorted(one.objects) for one in read(tmp_path / "o")] == [
        sorted(one.objects) for one in scenes(3)
    ]


@pytest.mark.slow
def test_a_run_on_several_sources_resumes_exactly_and_scores_each(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    project, reds = Project(tmp_path), tmp_path / "reds"
    toy.write_split(reds, "photo", 20)
    labels = json.loads((reds / "photo.json").read_text())
    put(reds / "photo.json", json.dumps(labels | {"annotations": labels["annotations"][::2]}))
    shutil.copy(DataFolder(reds, "train")[0].path, project.data / "val_0.png")
    both, folder = (project.data, reds), project.folder("whole")
    flags = ("--eval", "--epochs", 4)
    assert run(project, "train", "--data", *both, "--rename", "red=~rot", *flags, run="whole") == 0
    assert "1 are training images and are not scored" in project.log("whole")
    assert [name for _, name in read_weights(folder / "model_final").classes] == ["~rot", "blue"]
    logged = project.rows("eval", run="whole")[-1]
    assert len({0, logged["bbox_ap"], logged["data/bbox_ap"], logged["reds/bbox_ap"]}) == 4

    assert run(project, "train", "--data", *both[::-1], *flags, "-r", folder / "1") == 0
    assert "no longer exact" not in project.log()
    assert same_weights(project.weights(), project.weights(run="whole"))
    assert run(project, "train", "--data", both[0], "-r", folder / "1", run="other") == 2
    assert "is not the data of the run" in capsys.readouterr().err

    for data, key in ((), "bbox_ap"), (both, "bbox_ap"), (both[1:], "reds/bbox_ap"):
        flags = ("--data", *data) if data else ()
        assert command("eval", "--weights", folder / "model_final", *flags) == 0
        assert f"all | maxDets=100 ] = {logged[key]:.3f}" in capsys.readouterr().out
