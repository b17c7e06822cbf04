from pathlib import Path

import pytest

from ppdet_lite.transforms import read_image
from ppdet_lite.transforms.image_writing import write_image
from tests.runtime.commands import records, visible_files
from tests.runtime.patches import picture, square, write_pictures


def test_a_folder_gives_pictures_lines_and_records(predict, capsys):
    write_pictures(Path("images/a"), 2)
    write_pictures(Path("images/b"), 1)
    assert predict("--image_dir images --batch_size 2 --save_results") == 0
    line = "class_id:1, confidence:0.9000, left_top:[16.00,0.00],right_bottom:[32.00,16.00]"
    assert f"{line}, name:green" in capsys.readouterr().out.splitlines()
    assert records()[1] == {
        "image_id": 1,
        "category_id": 1,
        "file_name": "a/1.png",
        "bbox": [16, 0, 16, 16],
        "score": pytest.approx(0.9, abs=1e-5),
    }
    for name in ("a/0.png", "a/1.png", "b/0.png"):
        assert (read_image(Path("output", name)) != read_image(Path("images", name))).any()


def test_use_coco_category_gives_the_data_sets_ids(predict):
    write_image("images/42.png", picture(square(1)))
    assert predict("--image_dir images --save_results --use_coco_category --save_images False") == 0
    assert [(one["image_id"], one["category_id"]) for one in records()] == [(42, 7)]
    assert visible_files() == ["bbox.json"]


@pytest.mark.parametrize("names", [["left/0.png", "right/0.png"], ["day/1/0.png"]])
def test_records_name_each_image_by_its_path_in_the_folder(predict, names):
    for name in names:
        Path("images", name).parent.mkdir(parents=True)
        write_pictures(Path("scratch"), 1)[0].rename(Path("images", name))
        Path("scratch").rmdir()
    assert predict("--image_dir images --save_results") == 0
    assert [one["file_name"] for one in records()] == names


def test_unreadable_files_are_named_and_skipped(predict, capsys):
    paths = write_pictures(Path("images"), 4)
    paths[0].write_bytes(b"")
    paths[2].write_bytes(paths[2].read_bytes()[:60])
    assert predict("--image_dir images --batch_size 3 --save_results") == 2
    printed = capsys.readouterr()
    assert "0.png" in printed.out and "2.png" in printed.out and "2 of 4 files" in printed.err
    assert [(one["image_id"], one["file_name"]) for one in records()] == [
        (1, "1.png"),
        (3, "3.png"),
    ]
    assert sorted(path.name for path in Path("output").glob("*.png")) == ["1.png", "3.png"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "Give one of"),
        ("--image_dir images --video_file notes.mp4", "Give one of"),
        ("--image_file nowhere.png", "does not exist"),
        ("--image_dir images --output_dir images", "would replace"),
        ("--image_dir images --output_dir notes.mp4", "cannot be written"),
        ("--image_dir images --threshold 50", "from 0 to 1"),
        ("--image_dir images --batch_size 0", "at least 1"),
        ("--image_dir images --slice_size 32 32", "Add --slice_infer"),
        ("--image_dir images --slice_infer --overlap_ratio 25 25", "under 1"),
        ("--image_dir images --run_mode trt_fp16", "needs a GPU"),
        ("--image_file a.png --image_file b.png", "takes one value"),
        ("--image_file a.png --infer_img b.png", "takes one value"),
        ("--image_dir images --threshold auto", "carries no threshold"),
        ("--video_file notes.mp4 --save_labels voc", "needs image files"),
        ("--video_file http://me:secret@127.0.0.1/a", "http://***@127.0.0.1/a is an address"),
        ("--video_file notes.mp4", "not a video"),
        ("--video_file notes.mp4 --output_dir .", "would replace"),
    ],
)
def test_a_wrong_flag_gives_a_one_line_error(predict, capfd, flags, message):
    [image] = write_pictures(Path("images"), 1)
    before = image.read_bytes()
    Path("notes.mp4").write_text("not a video")
    assert predict(flags) == 2
    [error] = capfd.readouterr().err.splitlines()
    assert message in error
    assert image.read_bytes() == before


def test_a_second_run_does_not_read_the_first_ones_pictures(predict):
    write_pictures(Path(), 2)
    for _ in range(2):
        assert predict("--image_dir . --save_results") == 0
        assert [one["file_name"] for one in records()] == ["0.png", "1.png"]
