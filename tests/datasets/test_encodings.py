"""Text files in the encodings that editors save."""

import json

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


def coco_text(name):
    images = [{"id": number, "file_name": f"{number}.jpg"} for number in range(150)]
    return json.dumps({"images": images, "categories": [{"name": name}]}, ensure_ascii=False)


@pytest.mark.parametrize(
    "name, encoding",
    [("安全帽", "gbk"), ("狗", "gbk"), ("瑕疵", "gbk"), ("Größe", "cp1252"), ("été", "cp1252")],
)
def test_one_legacy_name_in_a_long_file(tmp_path, name, encoding):
    assert round_trip(tmp_path, coco_text(name), encoding) == coco_text(name)


@pytest.mark.parametrize("form", [str, coco_text])
@pytest.mark.parametrize(
    "name, encoding",
    [("собака", "cp1251"), ("Кот", "cp1251"), ("バス", "shift_jis"), ("自転車", "shift_jis")],
)
def test_other_legacy_encodings_are_refused(tmp_path, form, name, encoding):
    with pytest.raises(DataError, match=r"classes\.txt:1 .* Save it as UTF-8"):
        round_trip(tmp_path, form(name), encoding)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", ["names:\n- vélo\n- café", "names:\n- 安全帽\n- 手套"])
def test_truncated_unicode_is_refused(tmp_path, text, encoding):
    (tmp_path / "data.yaml").write_bytes(text.encode(encoding)[:-1])
    with pytest.raises(DataError, match=r"data\.yaml:3 is not UTF-8"):
        read_text(tmp_path / "data.yaml", DataError)


@pytest.mark.parametrize("kind", FORMATS)
def test_label_files_in_gbk(tmp_path, kind):
    for file in write_splits(kind, tmp_path, all=scenes(3)).iterdir():
        if file.suffix != ".jpg":
            file.write_bytes(file.read_text("utf-8").replace("猫", "安全帽").encode("gbk"))
    names = {name for scene in read(tmp_path) for name, *_ in scene.objects}
    assert names == {name.replace("猫", "安全帽") for name in NAMES}
    assert "is read as gb2312" in " ".join(survey(tmp_path).statistics["notes"])
