"""Choose which images to label next."""

from __future__ import annotations

import logging
import os
from pathlib import Path

import numpy as np

from ppdet_lite.datasets.hashing import hash_files
from ppdet_lite.errors import UserError
from ppdet_lite.jobs import job
from ppdet_lite.jobs.prediction import stream
from ppdet_lite.logs import with_eval_progress
from ppdet_lite.outputs import OutputFiles
from ppdet_lite.runtime import Predictor
from ppdet_lite.runtime.doubt import Doubt, most_doubted

logger = logging.getLogger(__name__)

LIST_FILE = "to_label.txt"


@job()
def choose_to_label(
    predictor: Predictor, images: list[Path], count: int, output_dir: Path
) -> list[Doubt]:
    """Rank the images that the model was not trained on, and list the first in `LIST_FILE`."""
    files, path = OutputFiles(), output_dir / LIST_FILE
    files.check([path])
    predictor.task.require_boxes("--to_label")
    _, first = np.unique(hashes := hash_files(images), return_index=True)
    is_seen = predictor.history.was_trained_on(hashes)
    if is_seen.all():
        raise UserError("The model was trained on all these images. Name unlabelled ones.")
    if is_seen.any():
        logger.info("Images that the model was trained on are left out (%d).", is_seen.sum())
    unseen = [images[index] for index in np.sort(first) if not is_seen[index]]
    results = with_eval_progress(stream(predictor, unseen), predictor.batch_size)
    threshold = predictor.history.threshold or predictor.resolve_threshold(None)
    chosen = most_doubted(results, threshold, count)
    files.write(path, b"".join(os.fsencode(one.image.absolute()) + b"\n" for one in chosen))
    logger.info("Saved a list of the %d images to label next: %s", len(chosen), path)
    return chosen
