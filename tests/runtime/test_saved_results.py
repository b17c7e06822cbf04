import os
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import ppdet_lite
from ppdet_lite.transforms.image_writing import write_image
from tests.runtime.commands import records, visible_files
from tests.runtime.patches import picture, square, write_pictures


def edit_manifest(model_dir, more):
    with (model_dir / "infer_cfg.yml").open("a") as manifest:
        manifest.write(more)


def write_three_shades():
    """Three squares that score 0.9, 0.6 and 0.3."""
    image = picture(square(0)) + picture(square(1)) // 3 * 2 + picture(square(2)) // 3
    write_image("shades.png", image)


@pytest.mark.parametrize("name", ["1.png", "bbox.json"])
def test_a_users_file_stops_the_command_before_any_work(predict, capsys, name):
    write_pictures(Path("images"), 2)
    Path("output").mkdir()
    Path("output", name).write_text("mine")
    assert predict("--image_dir images --save_results") == 2
    printed = capsys.readouterr()
    assert name in printed.err and "--output_dir" in printed.err and "class_id" not in printed.out
    assert visible_files() == [name] and Path("output", name).read_text() == "mine"


def test_a_second_run_replaces_our_pictures_but_not_one_that_was_edited(predict):
    write_three_shades()
    assert predict("--image_file shades.png --save_results") == 0
    first = Path("output/shades.png").read_bytes()
    assert predict("--image_file shades.png --save_results --threshold 0.2") == 0
    assert Path("output/shades.png").read_bytes() != first
    write_image("output/shades.png", picture())
    assert predict("--image_file shades.png") == 2


def test_a_result_is_saved_over_any_named_file_but_its_own_image(model_dir, tmp_path):
    photo, other = write_pictures(tmp_path / "images", 2)
    before, result = photo.read_bytes(), ppdet_lite.load(model_dir).predict(photo)
    (tmp_path / "link").symlink_to("images")
    for path in (photo, tmp_path / "link" / photo.name):
        with pytest.raises(ppdet_lite.UserError, match="would replace"):
            result.save(path)
    result.save(other)
    assert photo.read_bytes() == before != other.read_bytes()


def test_a_label_file_of_another_image_is_refused(predict, capsys):
    write_image("one/a.png", picture(square(0)))
    write_image("two/a.jpg", picture(square(1)))
    assert predict("--image_dir one --save_labels yolo") == 0
    assert predict("--image_dir two --save_labels yolo") == 2
    assert "a.txt" in capsys.readouterr().err
    assert visible_files("output/yolo") == ["a.png", "a.txt", "classes.txt"]


def test_two_images_never_share_an_id(predict, capsys):
    for folder in "ab":
        write_pictures(Path("images", folder), 1)
    assert predict("--image_dir images --save_results --use_coco_category") == 2
    assert "same image id" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("manifest", "flags", "shown", "saved"),
    [
        ("", "", 2, 3),
        ("", "--threshold 0.8", 1, 1),
        ("", "--draw_threshold 0.8 --save_threshold 0.5", 1, 2),
        ("draw_threshold: 0.2", "", 3, 3),
        ("draw_threshold: 0.2", "--threshold 0.5", 2, 2),
        ("draw_threshold: 0.8\nhistory: {threshold: 0.8}", "", 2, 3),
        ("draw_threshold: 0.8\nhistory: {threshold: 0.8}", "--threshold auto", 1, 1),
        ("draw_threshold: 0.2\nhistory: {threshold: 0.8}", "--threshold auto", 3, 3),
    ],
)
def test_which_threshold_is_used(predict, model_dir, capsys, manifest, flags, shown, saved):
    write_three_shades()
    edit_manifest(model_dir, manifest)
    assert predict(f"--image_file shades.png --save_results {flags}") == 0
    assert (capsys.readouterr().out.count("class_id:"), len(records())) == (shown, saved)


def test_a_terminal_gets_names_and_no_ids(predict, capsys, monkeypatch):
    write_three_shades()
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert predict("--infer_img shades.png --visualize False") == 0
    assert (
        "  red    0.90  [0, 0, 16, 16]\n  green  0.60  [16, 0, 32, 16]\n" in capsys.readouterr().out
    )
    assert not Path("output").exists()


def test_users_get_boxes_inside_the_image_and_bbox_json_unclipped_ones(predict, model_dir, capsys):
    graph = onnx.load(model_dir / "model.onnx")
    [cells] = [tensor for tensor in graph.graph.initializer if tensor.name == "cells"]
    grown = numpy_helper.to_array(cells) + np.array([-1, -1, 1, 1])
    cells.CopyFrom(numpy_helper.from_array(grown.astype("float32"), "cells"))
    onnx.save(graph, model_dir / "model.onnx")
    write_image("a.png", picture(square(3)))
    result = ppdet_lite.load(model_dir).predict("a.png")
    assert result.boxes.tolist() == result.detections.boxes.tolist() == [[46, 0, 64, 18]]
    assert result.to_numpy()[0, :4].tolist() == [46, 0, 64, 18]
    assert result.to_coco()[0]["bbox"] == [46, 0, 18, 18]
    assert predict("--image_file a.png --save_results") == 0
    assert "left_top:[46.00,0.00],right_bottom:[64.00,18.00]" in capsys.readouterr().out
    assert records()[0]["bbox"] == [46, -2, 20, 20]


@pytest.mark.slow
def test_records_are_not_held_in_memory(predict, monkeypatch):
    def peak_for(count):
        for number in range(count):
            write_image(f"{count}/{number}.png", picture((0, [0, 0, 64, 64]), (1, [0, 0, 64, 64])))
        tracemalloc.start()
        try:
            assert predict(f"--image_dir {count} --save_results --save_images False") == 0
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    with Path(os.devnull).open("w") as null, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", null)
        peak_for(1)
        growth = peak_for(300) - peak_for(100)
    assert len(records()) == 3200 and growth / 6400 < 200  # bytes a detection


def test_an_export_whose_padding_would_shift_the_boxes_is_refused(predict, model_dir, capsys):
    manifest, last = model_dir / "infer_cfg.yml", "- {type: Permute}"
    centring = "- {type: Pad, size: 32, pad_mode: 1}"
    manifest.write_text(manifest.read_text().replace(last, f"{centring}\n{last}"))
    write_three_shades()
    assert predict("--image_file shades.png") == 2
    assert "pad_mode" in capsys.readouterr().err


def test_earlier_results_are_skipped_as_inputs_but_the_users_images_are_not(predict, capsys):
    write_pictures(Path("images"), 2)
    write_image("images/out/mine.png", picture(square(3)))
    for _ in range(2):
        assert predict("--image_dir images --output_dir images/out --save_labels yolo") == 0
        printed = capsys.readouterr().out
        assert "mine.png: 1 found" in printed and "Images: 3," in printed


def test_a_list_may_quote_its_paths_but_not_be_empty(predict, capsys):
    write_pictures(Path("my images"), 1)
    Path("list.txt").write_text('"my images\\0.png"\r\n')
    assert predict("--infer_list list.txt") == 0 and visible_files() == ["0.png"]
    Path("list.txt").write_text("\n")
    assert predict("--infer_list list.txt") == 2
    assert "list.txt lists no images" in capsys.readouterr().err
