"""Feeds damaged copies of valid inputs to a parser, which must read each or raise a UserError.

A plain run tries a few inputs, always the same. A long run also caps the CPU time and the memory
of each, and prints the slowest and the largest. It needs Linux:

    FUZZ_INPUTS=2000 FUZZ_SEED=1 pytest -s tests/fuzzing
"""

import copy
import json
import os
import random
import re
import signal
import tempfile
import time
import traceback
from contextlib import contextmanager, nullcontext
from pathlib import Path

import pytest
import yaml

from ppdet_lite.errors import UserError

INPUTS = int(os.environ.get("FUZZ_INPUTS", 0))
SEED = os.environ.get("FUZZ_SEED", "0")
MAX_SECONDS = 5
MAX_BYTES = 2**30

NUMBERS = [0, 1, -1, 0.5, -0.5, 1e-300, 65536, 10**6, 2**31, 2**63, -(2**63) - 1, 10**400, 1e39]
NUMBERS += [1e308, float("nan"), float("inf"), float("-inf")]
TEXTS = [
    "",
    " ",
    "x",
    "1",
    "²",
    ".",
    "a/b",
    "a\0b",
    "a\nb",
    "\ud800",
    "猫",
    "{0}%s",
    "x" * 5000,
]
VALUES = [*NUMBERS, *TEXTS, None, True, [], {}, [[]], [None], ["x"], [1, [2]], {"x": 1}, [0] * 999]
TOKENS = [str(value).encode(errors="surrogatepass") for value in VALUES]
TOKENS += [b"9" * 5000, b"[" * 5000, b"<a>" * 5000, b'"', b"&", b"*a", b"\xff", b"2020-13-45"]


def mutate_bytes(data, rng):
    """Cuts the data short, or overwrites, drops or repeats a few bytes."""
    start = rng.randrange(len(data) + 1)
    end = start + rng.choice([1, 2, 4, 8, 64])
    size = end - start
    middles = [rng.randbytes(size), b"\xff" * size, bytes(size), b"", data[start:end] * 2]
    return rng.choice([data[:start], *(data[:start] + part + data[end:] for part in middles)])


def mutate_tokens(data, rng):
    """Replaces a word or a number, or drops or repeats a line."""
    pattern = rng.choice([rb"[\w.+-]+", rb"-?\d[\d.]*", rb".+\n?"])
    tokens = list(re.finditer(pattern, data))
    if not tokens:
        return rng.choice(TOKENS)
    token = rng.choice(tokens)
    nearby = [b"", token[0] * 2, rng.choice(tokens)[0]]
    return data[: token.start()] + rng.choice(rng.choice([TOKENS, nearby])) + data[token.end() :]


def mutate_tree(tree, rng):
    """A copy of nested lists and dicts, with one value dropped, wrapped or replaced."""
    root = [copy.deepcopy(tree)]
    places = list(_places(root))
    parent, key = rng.choice(places)
    other_parent, other_key = rng.choice(places)
    if rng.random() < 0.15 and parent is not root:
        del parent[key]
    else:
        nearby = [[parent[key]], str(parent[key]), other_parent[other_key]]
        parent[key] = copy.deepcopy(rng.choice(rng.choice([VALUES, VALUES, NUMBERS, nearby])))
    return root[0]


def mutate_json(data, rng):
    return json.dumps(mutate_tree(json.loads(data), rng)).encode()


def mutate_yaml(data, rng):
    return yaml.safe_dump(mutate_tree(yaml.safe_load(data), rng), sort_keys=False).encode()


BINARY = (mutate_bytes,)
TEXT = (mutate_bytes, mutate_tokens, mutate_tokens, mutate_tokens)
JSON = (mutate_bytes, mutate_tokens, mutate_json, mutate_json, mutate_json)
YAML = (mutate_bytes, mutate_tokens, mutate_yaml, mutate_yaml, mutate_yaml)


def fuzz(read, seeds, mutators=TEXT, *, inputs=20, refusals=(UserError,)):
    """Calls `read` with mutations of the valid `seeds`. Fails with one example of each fault."""

    def attempt(rng):
        data = rng.choice(mutators)(rng.choice(seeds), rng)
        return data, lambda: read(data)

    for seed in seeds:
        read(seed)
    _run(attempt, inputs, refusals)


def fuzz_files(read, files, *, inputs=20, refusals=(UserError,)):
    """Calls `read()` with one of the valid `files` mutated in place, in the way of its suffix."""
    by_suffix = {".json": JSON, ".yml": YAML, ".yaml": YAML}

    def attempt(rng):
        file = rng.choice(sorted(files))
        valid = file.read_bytes()
        data = rng.choice(by_suffix.get(file.suffix, TEXT))(valid, rng)

        def call():
            file.write_bytes(data)
            try:
                read()
            finally:
                file.write_bytes(valid)

        return data, call

    read()
    _run(attempt, inputs, refusals)


class OverTime(BaseException):
    """Not an Exception, so that the parser cannot catch it."""


def _run(attempt, inputs, refusals):
    faults, costs, refused = {}, [], 0
    for index in range(INPUTS or inputs):
        data, call = attempt(random.Random(f"{SEED} {index}"))
        try:
            with _capped(costs) if INPUTS else nullcontext():
                call()
        except refusals:
            refused += 1
        except (Exception, OverTime) as error:
            frames = traceback.extract_tb(error.__traceback__)
            ours = [frame for frame in frames if "ppdet_lite" in frame.filename] or frames
            place = f"{type(error).__name__} at {ours[-1].filename}:{ours[-1].lineno}"
            if place not in faults:
                faults[place] = f"{place}: {ascii(str(error))[:200]} (input: {_saved(data)})"
    if costs:
        seconds, sizes = zip(*costs, strict=True)
        print(
            f"\n{len(costs)} inputs, {refused} refused, {len(faults)} faults; "
            f"slowest {max(seconds):.2f} s, largest {max(sizes) / 2**20:.0f} MB"
        )
    if faults:
        pytest.fail("\n".join(faults.values()), pytrace=False)


@contextmanager
def _capped(costs):
    """Raises OverTime or MemoryError past a cap, and adds the seconds and bytes to `costs`."""
    import resource

    def stop(*_):
        raise OverTime(f"over {MAX_SECONDS} CPU seconds")

    Path("/proc/self/clear_refs").write_text("5")  # resets the peak of resident memory
    resident, start = _memory("VmRSS"), time.process_time()
    limits = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (_memory("VmData") + MAX_BYTES, limits[1]))
    signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, MAX_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        resource.setrlimit(resource.RLIMIT_DATA, limits)
        costs.append((time.process_time() - start, _memory("VmHWM") - resident))


def _memory(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def _places(node):
    """Every (container, key) in a tree. Of a long list, only the first items and the last."""
    keys = list(node) if isinstance(node, dict) else list(range(len(node)))
    for key in keys if isinstance(node, dict) or len(keys) < 7 else [*keys[:5], keys[-1]]:
        yield node, key
        if isinstance(node[key], dict | list):
            yield from _places(node[key])


def _saved(data):
    with tempfile.NamedTemporaryFile(prefix="fuzz-", delete=False) as file:
        file.write(data if isinstance(data, bytes) else ascii(data).encode())
    return file.name
