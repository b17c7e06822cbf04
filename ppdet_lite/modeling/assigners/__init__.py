"""Deciding which predictions answer for which objects."""

from ppdet_lite.modeling.assigners.atss import ATSSAssigner
from ppdet_lite.modeling.assigners.matching import Assigner, Assignment
from ppdet_lite.modeling.assigners.task_aligned import TaskAlignedAssigner

__all__ = ["ATSSAssigner", "Assigner", "Assignment", "TaskAlignedAssigner"]
