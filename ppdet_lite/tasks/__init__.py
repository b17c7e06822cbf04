"""What a model predicts, and how that is decoded, scored, saved and drawn."""

from ppdet_lite.tasks.classification import Classification
from ppdet_lite.tasks.pose import PoseEstimation, TopDownPoseEstimation
from ppdet_lite.tasks.result import Result
from ppdet_lite.tasks.rotated import RotatedDetection
from ppdet_lite.tasks.scorer import Evaluation, Scorer
from ppdet_lite.tasks.segmentation import InstanceSegmentation
from ppdet_lite.tasks.task import Task

__all__ = [
    "Classification",
    "Evaluation",
    "InstanceSegmentation",
    "PoseEstimation",
    "Result",
    "RotatedDetection",
    "Scorer",
    "Task",
    "TopDownPoseEstimation",
]
