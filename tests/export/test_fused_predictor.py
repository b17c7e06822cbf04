"""No predictor ever runs folded weights that are out of date."""

from dataclasses import replace

import numpy as np

from ppdet_lite.engine.network import FusedNetwork
from ppdet_lite.runtime.comparison import synthetic_samples


def test_a_trainers_predictor_follows_its_weights_and_a_fused_one_owns_them(build, dataset):
    trainer, sample = build(), synthetic_samples()[0]
    live, model = trainer.predictor(), trainer.model
    before = live(sample).scores
    trainer.evaluate()
    trainer.predict([dataset / "images/1.png"], visualize=False)
    model.body.bn.bias.set_value(model.body.bn.bias + 1)
    after = live(sample).scores
    assert after[0] > before[0] + 0.001
    fused = replace(live, network=FusedNetwork(model, trainer.hardware))
    assert "forward" in vars(model.body)
    np.testing.assert_allclose(fused(sample).scores, after, atol=1e-5)
