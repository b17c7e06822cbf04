"""MOTA, IDF1 and HOTA, as TrackEval computes them."""

from __future__ import annotations

import io
import tempfile
from collections.abc import Mapping
from contextlib import redirect_stdout
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppdet_lite.errors import DataError, UserError, import_extra
from ppdet_lite.tracking.mot_text import CLASS, FRAME, ID, SCORE, read_rows

COMBINED = "Combined"
Rows = NDArray[np.float64]

_MOT17_CLASSES = range(1, 14)
_MAX_IDS = 10_000  # IDF1 takes memory for each pair of them


def read_truth(path: Path) -> Rows:
    """Call it before the tracking, so that a bad file or a missing TrackEval is reported early."""
    if find_spec("trackeval") is None:
        raise UserError(
            "Scoring tracks needs TrackEval. Run `pip install --no-deps trackeval`. Without "
            "--no-deps it would replace OpenCV with a build that needs a screen's libraries."
        )
    rows = read_rows(path)
    has_repeats = len(np.unique(rows[:, [FRAME, ID]], axis=0)) < len(rows)
    if not len(rows) or has_repeats or (rows[:, ID] < 0).any() or rows[0, FRAME] < 1:
        raise DataError(
            f"{path} is not ground truth. That has frames from 1, and an id for each object that "
            "occurs once in a frame."
        )
    return rows


def score(sequences: Mapping[str, tuple[Rows, Path]]) -> dict[str, dict[str, float]]:
    """The scores of each sequence's file of tracks against its truth, and of several combined."""
    import_extra("scipy", "video")
    with redirect_stdout(io.StringIO()):  # it prints its settings, and what it cannot import
        from trackeval.metrics import CLEAR, HOTA, Identity

        metrics = [CLEAR(), Identity(), HOTA()]
        data = {name: _prepared(name, *one) for name, one in sequences.items()}
    scores: dict[str, dict[str, Any]] = {name: {} for name in data}
    for metric in metrics:
        results = {name: metric.eval_sequence(one) for name, one in data.items()}
        if len(data) > 1:
            results[COMBINED] = metric.combine_sequences(results)
        for name, values in results.items():
            scores.setdefault(name, {}).update(values)
    return {
        name: {key: float(np.mean(values[key])) for key in ("MOTA", "IDF1", "HOTA")}
        | {"IDSW": int(values["IDSW"])}
        for name, values in scores.items()
    }


def _prepared(name: str, truth: Rows, tracks_file: Path) -> Any:
    """TrackEval reads files, and takes memory for every frame and id up to the largest."""
    from trackeval.datasets import MotChallenge2DBox

    truth, tracks = truth.copy(), read_rows(tracks_file)
    if (ids := sum(len(np.unique(rows[:, ID])) for rows in (truth, tracks))) > _MAX_IDS:
        raise DataError(
            f"{tracks_file} and its ground truth have {ids} ids, and at most {_MAX_IDS} can be "
            "scored. Check that the second column is the object's id, or split the sequence."
        )
    # From MOT16 on, the truth has a class and a visibility. Only pedestrians are scored then.
    has_classes = np.isin(truth[:, CLASS], _MOT17_CLASSES).all() and (truth[:, 8] >= 0).all()
    has_classes = has_classes and (truth[:, CLASS] == 1).any() and (truth[:, 9] == -1).all()
    benchmark = ("MOT20" if name.startswith("MOT20") else "MOT17") if has_classes else "MOT15"
    tracks[:, CLASS], truth[:, SCORE] = -1, truth[:, SCORE] != 0
    frames = np.union1d(truth[:, FRAME], tracks[:, FRAME])
    with tempfile.TemporaryDirectory() as folder:
        for rows, file in ((truth, "truth.txt"), (tracks, "sequence.txt")):
            rows[:, FRAME] = np.searchsorted(frames, rows[:, FRAME]) + 1
            rows[:, ID] = np.unique(rows[:, ID], return_inverse=True)[1]
            np.savetxt(Path(folder, file), rows, "%.10g", ",")
        dataset = MotChallenge2DBox(
            {
                **dict.fromkeys(("GT_FOLDER", "TRACKERS_FOLDER"), folder),
                "GT_LOC_FORMAT": "{gt_folder}/truth.txt",
                "TRACKERS_TO_EVAL": [""],
                "TRACKER_SUB_FOLDER": "",
                "SKIP_SPLIT_FOL": True,
                "BENCHMARK": benchmark,
                "SEQ_INFO": {"sequence": len(frames)},
            }
        )
        raw = dataset.get_raw_seq_data("", "sequence")
    return dataset.get_preprocessed_seq_data(raw, "pedestrian")
