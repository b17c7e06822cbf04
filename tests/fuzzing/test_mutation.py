import json
import tempfile

import pytest

from ppdet_lite.errors import UserError
from tests.fuzzing.mutation import JSON, fuzz, fuzz_files


def test_a_careless_parser_fails_with_each_kind_of_fault(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(pytest.fail.Exception) as failure:
        fuzz(lambda data: json.loads(data)["size"][1] + 1, [b'{"size": [3, 4]}'], JSON, inputs=100)
    for kind in ("JSONDecodeError", "TypeError", "KeyError"):
        assert str(failure.value).count(f"{kind} at") >= 1


def test_refusals_pass_and_the_files_are_restored(tmp_path):
    file = tmp_path / "data.yaml"
    file.write_text("names: [cat, dog]\n")
    seen = set()

    def read():
        seen.add(file.read_bytes())
        if file.read_bytes() != b"names: [cat, dog]\n":
            raise UserError("damaged")

    fuzz_files(read, [file])
    assert len(seen) > 10
    assert file.read_text() == "names: [cat, dog]\n"
