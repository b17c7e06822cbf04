import json
import tracemalloc

import pytest

from ppdet_lite.config.settings import EvalSettings
from ppdet_lite.tasks import Evaluation, Scorer
from ppdet_lite.tasks.scorer import combined
from tests.metrics.scenes import random_scenes


def test_further_data_sets_keep_which_metrics_are_better_when_lower():
    one = Evaluation({"misses": 3}, lower_is_better=frozenset({"misses"}))
    assert combined({"": one, "night": one}).lower_is_better == {"misses", "night/misses"}


@pytest.mark.slow
def test_a_result_file_is_written_without_holding_its_records(tmp_path):
    dataset, detections = random_scenes(0, images=400, detections=100)
    scorer = Scorer(EvalSettings(save_prediction_only=True), folder=tmp_path)
    tracemalloc.start()
    try:
        scorer(dataset, detections)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    text = (tmp_path / "bbox.json").read_text()
    assert len(json.loads(text)) == 40_000
    assert peak < len(text)
