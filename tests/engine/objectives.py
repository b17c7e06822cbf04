"""An objective that uses every part of the interface. Commands load it with `--import`."""

import copy
import pickle

import paddle
from paddle import nn

from ppdet_lite.batches import Losses
from ppdet_lite.config import register
from ppdet_lite.engine import Callback, Objective
from ppdet_lite.weights import model_arrays


@register
class MeanTeacher(Objective):
    """An adapter learns to predict the features of a moving average of the backbone."""

    def __init__(self, model, momentum: float = 0.9, hidden: int = 4):
        super().__init__(model)
        self.momentum = momentum
        width = model.box_head.weight.shape[0]
        self.adapter = nn.Sequential(
            nn.Linear(width, hidden), nn.BatchNorm1D(hidden), nn.Linear(hidden, width)
        )
        self.gain = self.create_parameter([1], default_initializer=nn.initializer.Constant(1))
        self.add_teacher("teacher", copy.deepcopy(model.backbone))

    def forward(self, batch):
        image, losses = batch.images.image, self.model(batch)
        error = self.gain * self.adapter(self.model.backbone(image)) - self.teacher(image)
        return Losses({**losses.terms, "loss_distill": error.square().mean()})

    def after_update(self, state):
        student = self.model.backbone.conv.weight.detach()
        teacher = self.teacher.conv.weight
        teacher.set_value(paddle.lerp(student, teacher, self.momentum))

    def extra_state(self):
        return model_arrays(self.teacher)

    def load_extra_state(self, state):
        self.teacher.set_state_dict(state)


@register
class SaveAdapterOfEachRank(Callback):
    """Leaves `adapter<N>.pickle` in the run's folder."""

    main_rank_only = False

    def on_train_end(self, state):
        parameters = self.run.objective.adapter.named_parameters()
        arrays = {name: one.numpy() for name, one in parameters if not one.stop_gradient}
        file = self.run.folder / f"adapter{self.run.strategy.rank}.pickle"
        file.write_bytes(pickle.dumps(arrays))
