import multiprocessing
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from ppdet_lite.errors import DataError, ExportError, UserError
from ppdet_lite.runtime import BackendOptions, Predictor
from tests.runtime.patches import MANIFEST, picture, square, squares_in, write_pictures


def test_every_form_of_an_image_gives_the_same_boxes(predictor, tmp_path):
    pixels = picture(square(1))
    path = write_pictures(tmp_path, 2)[1]
    with_alpha = np.dstack([pixels, pixels[..., 1]])
    for source in (path, str(path), pixels, with_alpha, Image.fromarray(pixels)):
        result = predictor(source)
        assert (squares_in(result), result.names) == ([square(1)], ["green"])


def test_boxes_are_in_the_pixels_of_the_original(predictor):
    tall = (0, [8, 64, 16, 96])
    assert squares_in(predictor(picture(tall, height=128, width=32))) == [tall]


@pytest.mark.parametrize("source", [np.zeros((8, 8, 3)), np.zeros((3, 8, 8), np.uint8), [], None])
def test_a_source_that_is_not_an_image_is_refused(predictor, source):
    with pytest.raises(DataError, match="is not an image"):
        predictor(source)


@pytest.mark.parametrize("batch_size", [1, 3, 50])
def test_results_keep_their_order_in_any_batch(model_dir, batch_size):
    images = [picture(square(number)) for number in range(6)]
    images.insert(2, picture())
    results = list(Predictor.from_export(model_dir, batch_size=batch_size).predict(images))
    expected = [[square(number)] for number in range(6)]
    assert [squares_in(result) for result in results] == [*expected[:2], [], *expected[2:]]
    assert [result.detections.image_id for result in results] == list(range(7))


def test_predict_accepts_a_single_image(predictor):
    pixels = picture(square(3))
    for source in (pixels, Image.fromarray(pixels)):
        assert [squares_in(result) for result in predictor.predict(source)] == [[square(3)]]


@pytest.mark.parametrize("is_shared", [False, True])
def test_threads_get_their_own_results(model_dir, is_shared):
    predictor = Predictor.from_export(model_dir, BackendOptions(is_shared=is_shared))
    numbers = list(range(16)) * 8
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(predictor, [picture(square(number)) for number in numbers])
    assert [squares_in(result) for result in results] == [[square(number)] for number in numbers]


def test_two_threads_are_in_a_shared_graph_at_once(model_dir, monkeypatch):
    predictor = Predictor.from_export(model_dir, BackendOptions(is_shared=True))
    both, run = threading.Barrier(2, timeout=60), predictor.network.run_graph
    monkeypatch.setattr(predictor.network, "run_graph", lambda batch: (both.wait(), run(batch))[1])
    with ThreadPoolExecutor(2) as pool:
        results = pool.map(predictor, [picture(square(number)) for number in (0, 1)])
    assert [squares_in(result) for result in results] == [[square(0)], [square(1)]]


def test_a_single_batch_starts_no_thread(predictor, monkeypatch):
    monkeypatch.setattr(threading.Thread, "start", None)
    assert [squares_in(one) for one in predictor.predict([picture(square(1))])] == [[square(1)]]


def test_calls_share_a_decoding_thread_that_ends_with_the_predictor(model_dir):
    predictor, threads = Predictor.from_export(model_dir), []

    def images():
        while True:
            threads.append(threading.current_thread())
            yield picture()

    for calls in (1, 2, 3):
        results = predictor.above(0.5).predict(images())
        next(results)
        results.close()
        assert len(threads) == 2 * calls  # closing waits for the batch that was begun
    [thread] = set(threads)
    del predictor, results
    thread.join(60)
    assert not thread.is_alive()


def test_one_call_may_feed_another(predictor):
    images = (one.image for one in predictor.predict(iter([picture(square(1))] * 3)))
    assert [squares_in(one) for one in predictor.predict(images)] == [[square(1)]] * 3


def test_a_forked_child_starts_a_decoding_thread_of_its_own(predictor):
    def predict():
        assert len(list(predictor.predict(iter([picture()] * 2)))) == 2

    found = predictor(picture()).detections
    predictor.network = lambda batch: [found]
    predict()
    child = multiprocessing.get_context("fork").Process(target=predict, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_an_image_that_fills_the_models_limit_is_reported(predictor, caplog):
    found = predictor(picture(square(0))).detections
    for count in (99, 100):
        assert not caplog.text
        predictor.network = lambda _, count=count: [found.select(np.zeros(count, int))]
        assert len(predictor(picture())) == count
    assert "may hold more than the 100 objects" in caplog.text


def test_an_onnx_export_runs_without_paddle(model_dir, tmp_path):
    [path] = write_pictures(tmp_path / "images", 1)
    arguments = ["predict", "--model_dir", model_dir, "--image_file", path]
    script = "import sys; sys.modules['paddle'] = None; import ppdet_lite.cli as c; exit(c.main())"
    command = [sys.executable, "-c", script, *arguments, "--output_dir", tmp_path / "out"]
    run = subprocess.run(command, capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")
    assert "class_id:0, confidence:0.9000, left_top:[0.00,0.00]" in run.stdout


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format_version: 1", "format_version: 99", "Upgrade ppdet_lite"),
        ("arch: YOLO", "arch: HRNet", "HRNet is not supported"),
        ("[4, 7]", "[4]", "2 names in label_list but 1 category_ids"),
        ("type: Permute", "type: LetterBox", r"infer_cfg.yml:8.*LetterBox"),
        ("{type: Permute}", "Permute", "each with a 'type'"),
        ("outputs: candidates", "outputs: detections", "does not give finished boxes"),
        ("[32, 32]", "[64, 64]", r"fails on images of shape \[1, 3, 64, 64\]"),
        ("label_list: [red, green]", "", "label_list"),
        ("NMS: {", "NMS: 1\nother: {", "NMS must be a mapping"),
        ("0.1}", "0.1, nms_threshold: 45}", "nms_threshold must be at least 0 and at most 1"),
        ("0.1}", "0.1, keep_top_k: 1.0e+30}", "keep_top_k must be"),
        ("arch: YOLO", "arch: YOLO\nbox_masks: true", "box_masks does not fit"),
        (MANIFEST, "", "does not describe a model"),
    ],
    ids=lambda text: text[:16],
)
def test_a_wrong_manifest_is_explained(model_dir, old, new, message):
    (model_dir / "infer_cfg.yml").write_text(MANIFEST.replace(old, new))
    with pytest.raises(UserError, match=message):
        Predictor.from_export(model_dir)(picture())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_manifest_saved_on_windows_is_read(model_dir, encoding):
    text = MANIFEST.replace("red", "红").replace("\n", "\r\n")
    (model_dir / "infer_cfg.yml").write_bytes(text.encode(encoding))
    assert Predictor.from_export(model_dir)(picture(square(0))).names == ["红"]


def test_names_that_yaml_reads_as_other_things_stay_as_written(model_dir):
    (model_dir / "infer_cfg.yml").write_text(MANIFEST.replace("[red, green]", "[no, 010]"))
    result = Predictor.from_export(model_dir)(picture(square(0), square(1)))
    assert sorted(result.names) == ["010", "no"]


def test_a_wrong_folder_is_explained(model_dir):
    with pytest.raises(ExportError, match=f"Did you mean {model_dir}"):
        Predictor.from_export(model_dir.parent)
    graph = model_dir / "model.onnx"
    graph.write_bytes(graph.read_bytes()[:200])
    with pytest.raises(ExportError, match=r"cannot load .*model\.onnx"):
        Predictor.from_export(model_dir)
    graph.unlink()
    with pytest.raises(ExportError, match="Copy the whole folder"):
        Predictor.from_export(model_dir)


def test_a_missing_gpu_and_missing_tensorrt_are_refused(model_dir, monkeypatch):
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: ["CPUExecutionProvider"])
    with pytest.raises(UserError, match="onnxruntime-gpu"):
        Predictor.from_export(model_dir, BackendOptions("gpu"))
    with pytest.raises(UserError, match="needs TensorRT"):
        Predictor.from_export(model_dir, BackendOptions("gpu", run_mode="trt_fp16"))
