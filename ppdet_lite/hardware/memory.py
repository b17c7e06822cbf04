"""Recognise that the device is out of memory, and say what to change."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ppdet_lite.batches import Batch
from ppdet_lite.errors import TrainingError


class OutOfMemoryError(TrainingError):
    """A step did not fit the device's memory."""


def is_out_of_memory(error: Exception) -> bool:
    """Paddle wraps its MemoryError in a backward pass. cuDNN and cuBLAS have their own errors."""
    marks = ("ResourceExhausted", "_STATUS_ALLOC_FAILED")
    return isinstance(error, MemoryError) or any(mark in str(error) for mark in marks)


@contextmanager
def explain_out_of_memory(batches: Sequence[Batch]) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        size, _, height, width = batches[0].images.image.shape
        parts = next((n for n in range(2, size + 1) if size % n == 0), None)
        advice = (
            f"Try -o TrainReader.batch_size={size // parts} accumulate_steps="
            f"{len(batches) * parts}, which keeps the same images in each update."
            if parts
            else "Use smaller images, a smaller model, or --amp if it is off."
        )
        raise OutOfMemoryError(
            f"Out of memory with a batch of {size} at {width}x{height}. {advice}"
        ) from None
