"""Text files in the encodings that editors save."""

import pytest

from ppdet_lite.datasets.survey import survey
from ppdet_lite.errors import DataError
from ppdet_lite.files import read_text
from tests.datasets.formats import FORMATS, NAMES, read, scenes, write_splits


def round_trip(folder, text, encoding):
    (folder / "classes.txt").write_bytes(text.encode(encoding))
    return read_text(folder / "classes.txt", DataError)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
@pytest.mark.parametrize("text", ["", "°C\n", "cat\n½\n", "a 手套", "piéton"])
def test_unicode_is_never_guessed(tmp_path, caplog, text, encoding):
    assert round_trip(tmp_path, text, encoding) == text and not caplog.records


@pytest.mark.parametrize(
    "text, encoding", [("安全帽\n手套\n", "gb2312"), ("Fußgänger\n", "cp1252")]
)
def test_a_legacy_encoding_is_read_and_named_once(tmp_path, caplog, text, encoding):
    assert round_trip(tmp_path, text, encoding) == round_trip(tmp_path, text, encoding) == text
    [warning] = caplog.messages
    assert "classes.txt" in warning and encoding in warning


@pytest.mark.parametrize("kind", FORMATS)
def test_label_files_in_gbk(tmp_path, kind):
    for file in write_splits(kind, tmp_path, all=scenes(3)).iterdir():
        if file.suffix != ".jpg":
            file.write_bytes(file.read_text("utf-8").replace("猫", "安全帽").encode("gbk"))
    names = {name for scene in read(tmp_path) for name, *_ in scene.objects}
    assert names == {name.replace("猫", "安全帽") for name in NAMES}
    assert "is read as gb2312" in " ".join(survey(tmp_path).statistics["notes"])
