"""Each family, in each format, deploys the boxes that evaluation scores."""

import pytest

from ppdet_lite.runtime import BackendOptions, Predictor
from ppdet_lite.runtime.agreement import Difference, between_detections
from tests.export.small_models import FAMILIES, detect, lively_trainer


@pytest.fixture(scope="module", params=FAMILIES)
def trainer(request, dataset):
    return lively_trainer(request.param, dataset)


@pytest.mark.slow
@pytest.mark.parametrize("format", ["paddle", "onnx"])
def test_deployed_boxes_equal_evaluated_ones(trainer, format, dataset, tmp_path):
    folder = trainer.export(tmp_path, format=format)
    deployed = Predictor.from_export(folder, BackendOptions(cpu_threads=1))
    for batch_size in (1, 3):
        expected = detect(trainer.predictor(reader="EvalReader"), dataset, batch_size)
        found = detect(deployed, dataset, batch_size)
        difference = Difference.largest(map(between_detections, expected, found))
        assert difference.compared >= 30 and difference.unmatched == 0
        assert difference.box <= 0.5 and difference.score <= 0.002
