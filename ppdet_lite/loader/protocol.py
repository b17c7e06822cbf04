"""What a run asks of a data server, as JSON.

`POST /describe` gives the server's `id`, its `workers`, and the `description` that the run compares
with its own. `POST /batch` gives a batch. It names that id, which a restarted server refuses.
"""

from __future__ import annotations

import json
import zlib
from dataclasses import asdict, dataclass

from ppdet_lite.transforms.photometric import NormalizeImage

DESCRIBE_PATH, BATCH_PATH = "/describe", "/batch"
CHECKSUM_HEADER = "Batch-Checksum"


@dataclass(frozen=True)
class Request:
    """A batch's position, and all that a run derives from its machine, its length or its weights.

    The data and the transforms are the server's own.
    """

    samples: int
    batch_size: int
    seed: int
    rank: int
    world_size: int
    repeat: int
    shuffle: bool
    drop_last: bool
    epoch: int
    batch: int
    inactive: tuple[str, ...] = ()  # the transforms that do not run in this epoch
    pixel_scale: float | tuple[float, float] | None = None
    crop_size: int | None = None
    normalization: NormalizeImage | None = None
    fake_data: bool = False  # any batch will do
    server_id: str = ""

    def to_json(self) -> bytes:
        return json.dumps(asdict(self)).encode()


def checksum(request: bytes, reply: bytes) -> str:
    """It covers the request too, so that the answer to another one is never taken."""
    return str(zlib.crc32(reply, zlib.crc32(request)))
