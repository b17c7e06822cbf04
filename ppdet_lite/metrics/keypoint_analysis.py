"""The report of a pose model: that of its boxes, and how well each keypoint is placed."""

from __future__ import annotations

import numpy as np

from ppdet_lite.columns import Skeleton
from ppdet_lite.metrics.analysis import BoxAnalysis, SampleHasher
from ppdet_lite.metrics.keypoints import all_keypoints, labelled_skeleton, point_similarities
from ppdet_lite.metrics.matching import MatchType
from ppdet_lite.metrics.report.data import Json

_NEAR = 0.5  # the similarity from which a point counts as found


class KeypointAnalysis(BoxAnalysis):
    def content(self, hash_samples: SampleHasher) -> Json:
        skeleton = labelled_skeleton(self.matches.table)
        by_point = {"keypoints": self._by_point(skeleton)} if skeleton else {}
        return super().content(hash_samples) | by_point

    def _by_point(self, skeleton: Skeleton) -> list[Json]:
        """Over the objects whose box was found. A swapped point lies at its flip partner."""
        table, gt = self.matches.table, self.matches.table.ground_truth
        rows = self.matches.detections(self.threshold or 0, MatchType.CORRECT)
        objects, order = self.matches.gt_indices[rows], skeleton.flip_order
        found, areas = all_keypoints(table.parts, skeleton)[rows], gt.areas[objects]
        labels = all_keypoints([sample.objects for sample in gt.samples], skeleton)[objects]
        is_labelled = labels[..., 2] > 0
        own = point_similarities(found, labels, areas, skeleton)
        other = point_similarities(found, labels[:, order], areas, skeleton) * is_labelled[:, order]
        shares = {"oks": own, "found": own >= _NEAR, "swapped": (own < _NEAR) & (other >= _NEAR)}
        return [
            {"name": name, "labels": int(keep.sum())}
            | {
                key: round(float(np.mean(values[keep, point])), 4) if keep.any() else None
                for key, values in shares.items()
            }
            for point, (name, keep) in enumerate(zip(skeleton.names, is_labelled.T, strict=True))
        ]
