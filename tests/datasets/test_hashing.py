"""Content hashes, and subsets of a data set."""

import base64
import json
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from ppdet_lite.columns import Masks
from ppdet_lite.datasets import Dataset, ImageFolder
from ppdet_lite.datasets.hashing import hash_files, hash_pixels
from ppdet_lite.structures import Category, Sample


def noise(seed):
    return np.random.default_rng(seed).integers(0, 256, (24, 32, 3), dtype=np.uint8)


class InMemory(Dataset):
    source, classes, repeat = Path("memory"), (Category(0, "thing"),), 3

    def __init__(self, seeds):
        self.seeds = seeds

    def __len__(self):
        return len(self.seeds)

    def __getitem__(self, index):
        return Sample(index, Path("same.jpg"), image=noise(self.seeds[index]))

    def with_classes(self, classes):
        return self


def test_the_hashes_that_weights_store_never_change(tmp_path):
    contents = {
        "a.bmp": b"abc",
        "b.jpg": b"\xff\xd8\xff\xe1\x00\x04no\xff\xda\x00\x02a\xff\x00b\xff\xd9trailer",
        "c.png": b"\x89PNG\r\n\x1a\n\0\0\0\2IDATabSUM!"
        b"\0\0\0\1tEXtxSUM!\0\0\0\1IDATcSUM!\0\0\0\0IEND",
    }
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    abc = 0xEACF018FBF1678BA  # SHA-256's test vector begins ba7816bf8f01cfea
    assert hash_files(tmp_path / name for name in contents).tolist() == [
        abc,
        0xB532D8A9654CD558,
        abc,
    ]
    assert hash_pixels(np.zeros((1, 2, 3), np.uint8)) == 0x17D47BA678CEF03A


@pytest.mark.parametrize(
    ("suffix", "options"), [(".jpg", {}), (".jpg", {"progressive": True}), (".png", {})]
)
def test_a_hash_depends_on_pixels_but_not_on_names_or_metadata(tmp_path, suffix, options):
    files = [tmp_path / f"{number}{suffix}" for number in range(4)]
    exif, text, changed = Image.Exif(), PngImagePlugin.PngInfo(), noise(0)
    exif[0x010F] = "a camera"
    text.add_text("Author", "someone")
    changed[-1, -1] ^= 128
    Image.fromarray(noise(0)).save(files[0], **options)
    shutil.copy(files[0], files[1])
    Image.fromarray(noise(0)).save(
        files[2], exif=exif, pnginfo=text, comment=b"\xff\xd9", **options
    )
    Image.fromarray(changed).save(files[3], **options)
    first, copy, tagged, other = ImageFolder(image_dir=str(tmp_path)).content_hashes()
    assert first == copy == tagged != other

    embedded = {"imageData": base64.b64encode(files[0].read_bytes()).decode()}
    (tmp_path / "labelme.json").write_text(json.dumps(embedded))
    assert hash_files([tmp_path / "labelme.json"]) == [first]


def test_a_file_is_read_once_until_it_changes(tmp_path, monkeypatch):
    file, reads, read_bytes = tmp_path / "a.bmp", [], Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda path: reads.append(path) or read_bytes(path))
    file.write_bytes(b"one")
    before = hash_files([file])
    assert hash_files([file]) == before and reads == [file]
    file.write_bytes(b"another")
    assert hash_files([file]) != before


def test_unreadable_files_equal_nothing_else(tmp_path):
    os.mkfifo(tmp_path / "pipe.jpg")
    assert len(set(hash_files([tmp_path / "pipe.jpg", tmp_path / "gone.jpg", tmp_path]))) == 3


def test_a_users_data_set_in_memory_has_hashes_and_subsets():
    dataset = InMemory([1, 2, 1])
    hashes = dataset.content_hashes()
    assert hashes.dtype == np.uint64 and hashes[0] == hashes[2] != hashes[1]
    part = pickle.loads(pickle.dumps(dataset.subset(hashes == hashes[0])))
    part = part.with_classes(dataset.classes).with_columns({"masks": Masks})
    assert [sample.image_id for sample in part] == [0, 2]
    assert (part.source, part.repeat, part.seeds) == (dataset.source, 3, [1, 2, 1])
