"""Error messages suggest command-line flags. Rewrite those as arguments for Python callers."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from ppdet_lite.errors import UserError, naming_extras

Rules = Sequence[tuple[str, str]]
"""Regular expressions and their replacements, applied in order."""

_VALUE = r"""(?:\[[^\]]*\]|'[^']*'|[^\s`,)]*[^\s`,).])"""
_FLAGS = "data_format|data|split|format|output_dir|output_eval|threshold|run_mode|device"
_FLAGS += "|epochs|batch|imgsz|lr|weights|name|classes|rename|max_det|iou|teacher|slim_config"
_FLAGS += "|cpu_threads|detector|tracker|frame_rate|fill_gaps"
_COMMON: Rules = (
    (r"--overwrite\b", "overwrite=True"),
    (r"eval --model_dir\b", "load(FOLDER).evaluate()"),
    (r"--model_dir\b", "the folder's path"),
    (r"--eval\b", "validate=True"),
    (r"--(amp|slice_infer)\b", r"\1=True"),
    (r"--import with its file", "an import of its module"),
    (rf"--({_FLAGS}) ([A-Z]{{3,}})\b", r"\1=\2"),
    (rf"--({_FLAGS}) (all|val|train|test|onnx|paddle|openvino|gpu|cpu|auto)\b", r'\1="\2"'),
    (rf"--({_FLAGS})\b", r"\1"),
)

FOR_COMMANDS: Rules = ()
FOR_MODEL: Rules = (
    *_COMMON,
    (r"-r auto\b", "resume=True"),
    (rf"-r (\S*/{_VALUE})", r'resume="\1"'),
    (r"-r\b", "resume"),
    (r"-o (?=[\w.]+=)", ""),
)
FOR_TRAINER: Rules = (
    *_COMMON,
    (r"-r auto\b", 'resume_weights("auto")'),
    (rf"-r (\S*/{_VALUE})", r'resume_weights("\1")'),
    (r"-r\b", "resume_weights"),
    (r"-o (?=[\w.]+=)", "cfg."),
)

_is_nested = ContextVar("is_nested", default=False)


@contextmanager
def advice(rules: Rules) -> Iterator[None]:
    """Rewrite the message of a UserError raised in this block. Only the outermost block does so."""
    rules = () if _is_nested.get() else rules
    token = _is_nested.set(True)
    try:
        with naming_extras():
            yield
    except UserError as error:
        message = str(error)
        for pattern, replacement in rules:
            message = re.sub(rf"(?<![^\s(`]){pattern}", replacement, message)
        error.args = (message,)
        raise
    finally:
        _is_nested.reset(token)
