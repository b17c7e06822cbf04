import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from ppdet_lite.outputs import OUTPUT_INDEX, OutputError, OutputFiles


@pytest.mark.parametrize("name", ["a.json", "x" * 255, "图" * 85, "a\nb", os.fsdecode(b"\xb2\xe2")])
def test_our_own_file_is_replaced_wherever_its_folder_has_moved(tmp_path, name):
    OutputFiles().write(tmp_path / "first" / name, b"one")
    path = (tmp_path / "first").rename(tmp_path / "second") / name
    OutputFiles().check([path])
    OutputFiles().write(path, b"two")
    assert path.read_bytes() == b"two"
    assert {one.name for one in path.parent.iterdir()} == {name, OUTPUT_INDEX}
    assert tmp_path.name not in path.with_name(OUTPUT_INDEX).read_text()


@pytest.mark.parametrize("kind", ["foreign", "edited", "renamed", "link", "dangling", "folder"])
def test_any_other_file_is_refused_and_kept(tmp_path, kind):
    path, other = tmp_path / "a.json", tmp_path / "b.json"
    OutputFiles().write(other, b"one")
    if kind == "edited":
        OutputFiles().write(path, b"one")
    {
        "foreign": lambda: path.write_bytes(b"two"),
        "edited": lambda: path.write_bytes(b"two"),
        "renamed": lambda: other.rename(path),
        "link": lambda: path.symlink_to(other),
        "dangling": lambda: path.symlink_to("nowhere"),
        "folder": path.mkdir,
    }[kind]()
    before, files = path.lstat().st_ino, OutputFiles("--output_eval")
    with pytest.raises(OutputError, match=r"a\.json.*--output_eval"):
        files.check([path])
    with pytest.raises(OutputError, match="would replace"):
        files.write(path, b"new")
    files.remove(path)
    assert path.lstat().st_ino == before and not list(tmp_path.glob("*.partial"))


def test_an_unindexed_write_replaces_any_file_and_belongs_to_the_user(tmp_path):
    path = tmp_path / "new" / "a.png"
    for data in (b"one", b"two"):
        OutputFiles().write_unindexed(path, data)
    assert path.read_bytes() == b"two" and not OutputFiles().is_ours(path)
    with pytest.raises(OutputError, match="cannot be written"):
        OutputFiles().write_unindexed(path / "b.png", b"")


def test_an_input_is_refused_under_any_name_even_if_we_wrote_it(tmp_path):
    OutputFiles().write(tmp_path / "a.png", b"one")
    (tmp_path / "link.png").symlink_to("a.png")
    with pytest.raises(OutputError, match="the input"):
        OutputFiles().check([tmp_path / "a.png"], inputs=[tmp_path / "link.png"])


def test_a_truncated_index_loses_only_its_last_line(tmp_path):
    OutputFiles().write(tmp_path / "a", b"one")
    with (tmp_path / OUTPUT_INDEX).open("ab") as index:
        index.write(b'\n["b", 3, "ab')
    OutputFiles().write(tmp_path / "c", b"three")
    assert OutputFiles().is_ours(tmp_path / "a") and OutputFiles().is_ours(tmp_path / "c")


def test_concurrent_writers_recognise_each_others_files(tmp_path):
    def write(writer):
        files = OutputFiles()
        for number in range(30):
            files.write(tmp_path / str(number % 3), f"{writer} {number}".encode())

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(write, range(4)))
    assert all(OutputFiles().is_ours(tmp_path / name) for name in "012")
