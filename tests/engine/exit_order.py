"""Import this before Paddle, and rank 1 ends at the worst moment for rank 0.

That is after the destructors of Paddle's libraries, while rank 0's other threads still run.
"""

import atexit
import ctypes
import fcntl
import os
import sys
import time
from pathlib import Path

assert "paddle" not in sys.modules  # C's exit handlers run in reverse order
libc = ctypes.CDLL(None)
exiting, alive = (Path(f"{os.getppid()}.{name}") for name in ("exiting", "alive"))


def wait_for_rank_0():
    while not exiting.exists():
        time.sleep(0.05)


if os.environ["PADDLE_TRAINER_ID"] == "0":
    libc.strdup.restype = ctypes.c_void_p
    command = libc.strdup(f"touch {exiting}; flock {alive} sleep 0.5".encode())
    libc["__cxa_atexit"](libc.system, ctypes.c_void_p(command), None)
else:
    fcntl.flock(os.open(alive, os.O_CREAT), fcntl.LOCK_SH)
    atexit.register(wait_for_rank_0)
