"""Download `hf://` models into Hugging Face's cache."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from ppdet_lite.errors import WeightsError, import_extra
from ppdet_lite.redaction import redacted
from ppdet_lite.weights.connections import exception_chain, restore_launcher_proxies
from ppdet_lite.weights.hub.reading import CONFIG_JSON, PREPROCESSOR_JSON, TENSORS_FILE, read_json

logger = logging.getLogger(__name__)

HUB_SCHEME = "hf://"
_URL = re.compile(rf"{HUB_SCHEME}(?P<repo>\w[\w.-]*/\w[\w.-]*)/?(?:@(?P<revision>\S+))?")


def download_hub_model(url: str) -> Path:
    """Return the cached `model.safetensors`. A branch is looked up each time, unless offline."""
    parts = _URL.fullmatch(url)
    if not parts:
        raise WeightsError(
            f"{redacted(url)} does not name a model. Write hf://OWNER/NAME or "
            "hf://OWNER/NAME@REVISION, such as hf://timm/resnet18.a1_in1k."
        )
    import_extra("safetensors", "hub")
    client = import_extra("huggingface_hub", "hub")
    constants = import_extra("huggingface_hub.constants", "hub")
    errors = import_extra("huggingface_hub.utils", "hub")
    download = partial(client.hf_hub_download, repo_id=parts["repo"])
    try:
        with _disable_telemetry(constants), restore_launcher_proxies():
            config_file = Path(download(filename=CONFIG_JSON, revision=parts["revision"]))
            commit = config_file.parent.name
            if not config_file.with_name(TENSORS_FILE).exists():
                logger.info("Downloading %s to %s", url, constants.HF_HUB_CACHE)
            if "model_type" in read_json(config_file):  # only transformers models have this key
                with suppress(errors.EntryNotFoundError):
                    download(filename=PREPROCESSOR_JSON, revision=commit)
            return Path(download(filename=TENSORS_FILE, revision=commit))
    except WeightsError:
        raise
    except Exception as error:  # the client's HTTP library, and so its errors, vary by version
        raise WeightsError(
            f"{url} cannot be downloaded: {_describe_error(error)}. Check the name and the "
            f"network, or get its {CONFIG_JSON} and {TENSORS_FILE} another way and name their "
            "folder instead."
        ) from None


def _describe_error(error: Exception) -> str:
    """The client's message, then that of the root cause, which comes from the server or network."""
    root_cause = exception_chain(error)[-1]
    messages = (" ".join(str(one).split()).rstrip(".") for one in (error, root_cause))
    return redacted(". ".join(filter(None, dict.fromkeys(messages)))) or type(error).__name__


@contextmanager
def _disable_telemetry(constants: Any) -> Iterator[None]:
    before = constants.HF_HUB_DISABLE_TELEMETRY
    constants.HF_HUB_DISABLE_TELEMETRY = True
    try:
        yield
    finally:
        constants.HF_HUB_DISABLE_TELEMETRY = before
