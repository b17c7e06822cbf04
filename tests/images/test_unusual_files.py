"""Unusual but valid image files, and files that are not images."""

import io
import os
import struct
import subprocess
import sys
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from ppdet_lite.errors import DataError
from ppdet_lite.transforms import image_size, read_image
from tests.engine.project import ROOT
from tests.runtime.patches import write_export
from tests.transforms.samples import difference, waves

IMAGE = waves()
ALPHA = np.resize(np.uint8([0, 60, 255]), (*IMAGE.shape[:2], 1))


def exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags


def chunk(kind, content, checksum=None):
    checksum = zlib.crc32(kind + content) if checksum is None else checksum
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", checksum)


def png_with(path, extra, where, mode="RGB"):
    Image.fromarray(IMAGE).convert(mode).save(buffer := io.BytesIO(), "PNG")
    png = buffer.getvalue()
    at = 33 if where == "before" else -12
    path.write_bytes(png[:at] + extra + png[at:])
    return path


@pytest.mark.parametrize("compression", [None, "tiff_lzw", "tiff_adobe_deflate"])
@pytest.mark.parametrize("orientation", [1, 6])
def test_a_tiffs_colours_are_not_multiplied_by_alpha(tmp_path, compression, orientation):
    image = Image.fromarray(np.dstack([IMAGE, ALPHA]))
    image.save(path := tmp_path / "a.tif", compression=compression, exif=exif(orientation))
    expected = IMAGE if orientation == 1 else np.rot90(IMAGE, -1)
    np.testing.assert_array_equal(read_image(path), expected)


def test_pillows_limit_on_pixels_does_not_apply(tmp_path, monkeypatch):
    Image.fromarray(IMAGE).save(path := tmp_path / "a.tif", compression="tiff_lzw")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    np.testing.assert_array_equal(read_image(path), IMAGE)


@pytest.mark.parametrize("orientation", [3, 6])
@pytest.mark.parametrize("where", ["before", "after"])
@pytest.mark.parametrize("kind", [b"eXIf", b"tEXt", b"zTXt"])
def test_png_exif_rotation_matches_pillow(tmp_path, kind, where, orientation):
    tags = exif(orientation).tobytes()
    text = f"\nexif\n{len(tags):8}\n{tags.hex()}\n".encode()
    content = {
        b"eXIf": tags.removeprefix(b"Exif\0\0"),
        b"tEXt": b"Raw profile type exif\0" + text,
        b"zTXt": b"Raw profile type exif\0\0" + zlib.compress(text),
    }
    path = png_with(tmp_path / "a.png", chunk(kind, content[kind]), where)
    expected = np.array(ImageOps.exif_transpose(Image.open(path)))
    assert not np.array_equal(expected, IMAGE)
    np.testing.assert_array_equal(read_image(path), expected)
    assert image_size(path) == expected.shape[:2]


LARGE = zlib.compress(bytes(5 << 20))
ANCILLARY = {
    "large text": chunk(b"zTXt", b"Comment\0\0" + LARGE),
    "large profile": chunk(b"iCCP", b"sRGB\0\0" + LARGE),
    "large XMP": chunk(b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + LARGE),
    "wrong checksum": chunk(b"tEXt", b"Comment\0hello", checksum=1),
    "short": chunk(b"pHYs", b"\0"),
    "bad compression": chunk(b"iCCP", b"sRGB\0\7junk"),
    "bad EXIF": chunk(b"eXIf", b"MM\0*junk"),
}


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("mode", ["RGB", "P"])
@pytest.mark.parametrize("where", ["before", "after"])
@pytest.mark.parametrize("name", ANCILLARY)
def test_a_png_is_read_whatever_its_ancillary_chunks_hold(tmp_path, name, where, mode):
    path = png_with(tmp_path / "a.png", ANCILLARY[name], where, mode)
    expected = Image.fromarray(IMAGE).convert(mode).convert("RGB")
    np.testing.assert_array_equal(read_image(path), expected)


def test_a_png_with_damaged_pixels_is_still_refused(tmp_path):
    data = bytearray(png_with(path := tmp_path / "bad.png", b"", "after").read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    with pytest.raises(DataError, match=r"bad\.png is truncated or damaged"):
        read_image(path)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("white", [1, 255])
@pytest.mark.parametrize("channels", [[0], [2, 1, 0], [2, 1, 0, 0]])
def test_float_tiffs_are_read(tmp_path, dtype, white, channels):
    values = (IMAGE[..., channels] * (white / 255)).astype(dtype)
    cv2.imwrite(str(path := tmp_path / "a.tif"), values, [cv2.IMWRITE_TIFF_COMPRESSION, 1])
    expected = IMAGE[..., [0, 0, 0]] if len(channels) == 1 else IMAGE
    assert difference(read_image(path), expected).max() == 0


def test_floats_may_overshoot_a_little_or_be_missing(tmp_path):
    values = np.float32([[-0.01, 0.4, 1.02, np.nan]]).repeat(4, axis=0).repeat(4, axis=1)
    Image.fromarray(values).save(path := tmp_path / "a.tif")
    assert read_image(path)[0, ::4, 0].tolist() == [0, 102, 255, 0]


def test_a_tiff_that_cannot_be_decoded_is_named_by_its_type(tmp_path):
    tags = {256: 4, 257: 4, 258: 32, 259: 1, 262: 1, 273: 8, 277: 5, 278: 4, 279: 320, 339: 3}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    directory = struct.pack("<H", len(tags)) + entries + bytes(4)
    path = tmp_path / "bands.tif"
    path.write_bytes(b"II*\0" + struct.pack("<I", 328) + bytes(320) + directory)
    with pytest.raises(DataError, match=r"bands\.tif is a TIFF with 5 channels of 32-bit floats"):
        read_image(path)


@pytest.mark.slow
@pytest.mark.needs("linux")
@pytest.mark.parametrize("name", ["pipe.jpg", "pipe.json"])
def test_a_pipe_is_named_and_not_waited_for(tmp_path, name):
    os.mkfifo(tmp_path / name)
    Image.fromarray(IMAGE).save(tmp_path / "a.png")
    program = (
        "import sys; from ppdet_lite.runtime import Predictor\n"
        "print(len(list(Predictor.from_export(sys.argv[1]).predict(sys.argv[2:], print))))"
    )
    paths = [write_export(tmp_path / "model"), tmp_path / name, tmp_path / "a.png"]
    command = [sys.executable, "-c", program, *paths]
    printed = subprocess.check_output(command, cwd=ROOT, text=True, timeout=60)
    assert printed.endswith(f"{name} cannot be read: it is not a regular file.\n1\n")
