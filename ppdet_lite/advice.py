"""Errors advise in the command line's terms. This rewrites the advice for a Python caller."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from ppdet_lite.errors import UserError

Terms = Sequence[tuple[str, str]]
"""Patterns and their replacements, applied in order."""

_VALUE = r"""(?:\[[^\]]*\]|'[^']*'|[^\s`,)]*[^\s`,).])"""
_FLAGS = "data_format|data|split|format|output_dir|output_eval|threshold|run_mode|device"
_COMMON: Terms = (
    (r"--overwrite\b", "overwrite=True"),
    (r"eval --model_dir\b", "load(FOLDER).evaluate()"),
    (r"--model_dir\b", "the folder's path"),
    (r"--eval\b", "validate=True"),
    (r"--amp\b", "amp=True"),
    (r"--import with its file", "an import of its module"),
    (rf"--({_FLAGS}) ([A-Z]{{3,}})\b", r"\1=\2"),
    (rf"--({_FLAGS}) (all|val|train|test|onnx|paddle|gpu|cpu|auto)\b", r'\1="\2"'),
    (rf"--({_FLAGS})\b", r"\1"),
)

FOR_COMMANDS: Terms = ()
FOR_MODEL: Terms = (
    *_COMMON,
    (r"-r auto\b", "resume=True"),
    (rf"-r (\S*/{_VALUE})", r'resume="\1"'),
    (r"-r\b", "resume"),
    (r"-o (?=[\w.]+=)", ""),
)
FOR_TRAINER: Terms = (
    *_COMMON,
    (r"-r auto\b", 'resume_weights("auto")'),
    (rf"-r (\S*/{_VALUE})", r'resume_weights("\1")'),
    (r"-r\b", "resume_weights"),
    (r"-o (?=[\w.]+=)", "cfg."),
)

_is_inner = ContextVar("is_inner", default=False)


@contextmanager
def advice(terms: Terms) -> Iterator[None]:
    """Rewrite a UserError that leaves this block. The outermost block decides."""
    terms = () if _is_inner.get() else terms
    token = _is_inner.set(True)
    try:
        yield
    except UserError as error:
        message = str(error)
        for pattern, replacement in terms:
            message = re.sub(rf"(?<![^\s(`]){pattern}", replacement, message)
        error.args = (message,)
        raise
    finally:
        _is_inner.reset(token)
