"""Predictors of each task, which find one known object in any image."""

from dataclasses import replace

import numpy as np

from ppdet_lite.columns import MASKS, Masks
from ppdet_lite.columns.corners import Corners
from ppdet_lite.columns.masks import encode_mask
from ppdet_lite.columns.skeleton import Skeleton
from ppdet_lite.structures import Detections
from ppdet_lite.tasks import Classification, InstanceSegmentation, PoseEstimation, RotatedDetection

WIDTH, HEIGHT = 200, 100
BLANK = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
BOX = [20, 10, 120, 60]
MASK = np.zeros((HEIGHT, WIDTH), bool)
MASK[10:60, 20:50] = MASK[40:60, 20:120] = True
CORNERS = [[40, 10], [80, 40], [65, 60], [25, 30]]  # 50 by 25, turned by 36.87 degrees


def finding(predictor, task, **columns):
    def network(batch):
        row = np.float32([BOX]), np.float32([0.75]), np.array([1])
        return [Detections(image_id, *row, columns) for image_id in batch.image_ids]

    return replace(predictor, network=network, task=task)


def with_masks(predictor):
    masks = Masks.of([encode_mask(MASK, HEIGHT, WIDTH)])
    return finding(predictor, InstanceSegmentation(), **{MASKS: masks})


def classifying(predictor):
    def network(batch):
        scores = np.float32([[0.25, 0.75]] * len(batch.image_ids))
        sizes = np.array([[HEIGHT, WIDTH]] * len(scores))
        return Classification().decode([scores], batch.image_ids, sizes)

    return replace(predictor, network=network, task=Classification())


def with_keypoints(predictor):
    task = PoseEstimation(Skeleton(("tip", "tail")))
    points = task.columns["keypoints"].of([[[50, 20, 0.9], [70, 40, 0.1]]])
    return finding(predictor, task, keypoints=points)


def with_corners(predictor):
    return finding(predictor, RotatedDetection(), corners=Corners.of([CORNERS]))
