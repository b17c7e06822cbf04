"""The `--gpus` flag: check its ids, then run a command on one GPU or through Paddle's launcher."""

from __future__ import annotations

import logging
import os
import re
import sys
from argparse import Namespace
from collections.abc import Callable

from ppdet_lite.cli import launcher
from ppdet_lite.config import Config
from ppdet_lite.errors import ConfigError, UserError
from ppdet_lite.process import preserve_environ

logger = logging.getLogger(__name__)


def run_on_gpus(
    args: Namespace, config: Config, work: Callable[[Config], int], *, uses_paddle: bool = True
) -> int:
    """Return the exit status of `work`, which runs here or, for several GPUs, in each rank."""
    if args.gpus is None:
        return work(config)
    ids = parse_ids(args.gpus)
    config = _with_use_gpu(config, uses_paddle)
    if launcher.is_our_rank():
        return launcher.run_as_rank(lambda: work(config))
    if "PADDLE_TRAINER_ID" in os.environ:
        logger.warning("Paddle's launcher has chosen the GPUs, so --gpus has no effect.")
        return work(config)
    visible = _visible_gpus(_count_gpus() if uses_paddle else None, ids)
    _refuse_absent(ids, visible)
    if len(ids) > 1:
        if sys.platform != "linux":
            raise UserError("Several GPUs need NCCL, which needs Linux. Give --gpus one id.")
        return launcher.launch([visible[one] for one in ids], args.words)
    with preserve_environ("FLAGS_selected_gpus"):
        os.environ["FLAGS_selected_gpus"] = str(list(visible).index(ids[0]))  # noqa: SIM112
        return work(config)


def parse_ids(text: str) -> list[int]:
    if not re.fullmatch(r" *[0-9]{1,4} *(, *[0-9]{1,4} *)*", text):
        raise UserError(f"--gpus is '{text}', but must be ids between commas, such as 0,1,2,3.")
    ids = [int(word) for word in text.split(",")]
    if repeated := [one for one in ids if ids.count(one) > 1]:
        raise UserError(f"--gpus has {repeated[0]} twice. Name each GPU once.")
    return ids


def _with_use_gpu(config: Config, uses_paddle: bool) -> Config:
    """A model takes a GPU unless its config says otherwise, but an export only if told to."""
    is_off = config.get("use_gpu") is False
    if is_off and config.is_overridden("use_gpu"):
        raise ConfigError(
            "use_gpu is false, but --gpus asks for GPUs. Leave one out.",
            where=config.origin("use_gpu"),
        )
    if is_off or not uses_paddle:
        return config.override({"use_gpu": True}, "--gpus, which sets")
    return config


def _count_gpus() -> int:
    from ppdet_lite.cuda import NO_CARD, explain_unused_gpu
    from ppdet_lite.paddle_api import load_paddle

    if count := load_paddle().device.cuda.device_count():
        return count
    raise UserError(
        f"--gpus asks for GPUs, but Paddle finds none. {explain_unused_gpu() or NO_CARD}\n"
        "To use the CPU, leave --gpus out."
    )


def _visible_gpus(count: int | None, ids: list[int]) -> dict[int, str]:
    """Each usable id, in CUDA's order, with the name by which the launcher knows it.

    As for the launcher, an id is the machine's own number for a GPU, also if CUDA_VISIBLE_DEVICES
    lists only some. If that lists UUIDs instead, an id is a position in it.
    Without a `count`, it is left to the backend to refuse an id that the machine lacks.
    """
    listed = os.environ.get("CUDA_VISIBLE_DEVICES", "all")
    every = map(str, range(count or max(ids) + 1))
    names = list(every) if listed == "all" else listed.replace(" ", "").split(",")[:count]
    if all(name.isdecimal() for name in names):
        return {int(name): name for name in names}
    return dict(enumerate(names))


def _refuse_absent(ids: list[int], visible: dict[int, str]) -> None:
    if absent := [one for one in ids if one not in visible]:
        listed = os.environ.get("CUDA_VISIBLE_DEVICES")
        scope = "this machine has" if listed is None else f"CUDA_VISIBLE_DEVICES={listed} leaves"
        raise UserError(
            f"--gpus has {absent[0]}, but {scope} only the ids {','.join(map(str, visible))}. "
            "Choose among those."
        )
