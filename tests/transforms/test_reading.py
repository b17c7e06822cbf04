import io
import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from ppdet_lite.errors import DataError
from ppdet_lite.structures import Sample
from ppdet_lite.transforms import Pipeline, image_size, read_image
from tests.transforms.samples import difference, waves

IMAGE = waves()


def encoded(kind, **options):
    buffer = io.BytesIO()
    Image.fromarray(IMAGE).save(buffer, kind, **options)
    return buffer.getvalue()


def save_rotated(path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(IMAGE).save(path, exif=exif, quality=95)
    return path


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [
        *(("RGB", suffix) for suffix in ("JPG", "png", "BMP", "webp", "tif", "ppm")),
        *((mode, "png") for mode in ("L", "LA", "RGBA", "P", "1")),
        *((mode, "jpeg") for mode in ("L", "CMYK")),
        *((mode, "tiff") for mode in ("CMYK", "RGBA", "P")),
        ("P", "gif"),
    ],
)
def test_every_mode_and_format_gives_rgb(tmp_path, mode, suffix):
    path = tmp_path / f"猫 photo.{suffix}"
    saved = Image.fromarray(IMAGE).convert(mode)
    saved.save(path)
    image = read_image(path)
    assert image.dtype == np.uint8
    assert difference(image, np.array(saved.convert("RGB"))).mean() < 3
    assert image_size(path) == (90, 120)


@pytest.mark.parametrize("size", [(1, 1), (5, 7), (91, 123)])
@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"subsampling": 0}])
def test_jpeg_decoding_matches_opencv(tmp_path, size, options):
    Image.fromarray(waves(size)).save(path := tmp_path / "a.jpg", **options)
    np.testing.assert_array_equal(read_image(path), cv2.imread(str(path))[..., ::-1])


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("factor", [1, 16, 257])
@pytest.mark.parametrize("grey", [False, True])
def test_sixteen_bit_files_keep_their_brightness(tmp_path, suffix, factor, grey):
    expected = IMAGE[..., [0, 0, 0]] if grey else IMAGE
    stored = expected[..., 0] if grey else expected[..., ::-1]
    cv2.imwrite(str(path := tmp_path / f"a.{suffix}"), stored.astype(np.uint16) * factor)
    np.testing.assert_array_equal(read_image(path), expected)


def test_floats_are_read_unless_their_range_is_unknown(tmp_path):
    Image.fromarray(IMAGE[..., 0] / np.float32(255)).save(path := tmp_path / "a.tif")
    np.testing.assert_array_equal(read_image(path), IMAGE[..., [0, 0, 0]])
    Image.fromarray(IMAGE[..., 0] - np.float32(100)).save(path)
    with pytest.raises(DataError, match=r"a\.tif holds values from -"):
        read_image(path)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_is_applied(tmp_path, suffix, orientation):
    path = save_rotated(tmp_path / f"a.{suffix}", orientation)
    with Image.open(save_rotated(tmp_path / "lossless.png", orientation)) as file:
        upright = np.array(ImageOps.exif_transpose(file))
    assert difference(read_image(path), upright).mean() < 3
    assert image_size(path) == upright.shape[:2]


def test_unreadable_exif_is_ignored(tmp_path):
    (path := tmp_path / "a.jpg").write_bytes(encoded("JPEG", exif=b"Exif\0\0nonsense"))
    assert read_image(path).shape == IMAGE.shape


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF", "PPM"])
@pytest.mark.parametrize("fraction", [0, 0.01, 0.5, 0.95])
def test_a_truncated_file_is_refused_by_name(tmp_path, kind, fraction):
    data = encoded(kind)
    (path := tmp_path / "cut.img").write_bytes(data[: int(len(data) * fraction)])
    with pytest.raises(DataError, match=r"cut\.img"):
        read_image(path)


JPEG = encoded("JPEG", quality=95)
HALF = JPEG[: len(JPEG) // 2]
PADDED_HEADER = JPEG.replace(b"\xff\xdb", b"\0\0\xff\xdb", 1)


@pytest.mark.parametrize(
    "data",
    [
        HALF + b"\xff\xd9",
        HALF + bytes(len(JPEG)),
        HALF + JPEG[-300:],
        PADDED_HEADER[: len(HALF)],
        encoded("JPEG", progressive=True)[:1500],
        b"<html>Not found</html>",
    ],
    ids=["ended", "zeroed", "gap", "odd and cut", "progressive", "text"],
)
def test_a_damaged_jpeg_is_refused_by_name(tmp_path, data):
    (path := tmp_path / "bad.jpg").write_bytes(data)
    with pytest.raises(DataError, match=r"bad\.jpg"):
        read_image(path)


@pytest.mark.parametrize(
    "data",
    [JPEG[:-2], JPEG + b"video \xff\xda", PADDED_HEADER, PADDED_HEADER + b"video \xff\xda"],
    ids=["no end", "trailer", "odd", "odd with trailer"],
)
def test_jpegs_with_harmless_defects_are_read(tmp_path, data):
    (path := tmp_path / "a.jpg").write_bytes(data)
    assert difference(read_image(path), IMAGE).mean() < 2


def test_a_possibly_damaged_jpeg_gives_a_warning(tmp_path, caplog):
    (path := tmp_path / "doubtful.jpg").write_bytes(JPEG[:-2] + b"left over" * 9 + JPEG[-2:])
    read_image(path)
    assert "doubtful.jpg may be damaged" in caplog.text


def test_a_missing_file_and_a_folder_are_named(tmp_path):
    with pytest.raises(DataError, match=r"gone\.jpg does not exist"):
        read_image(tmp_path / "gone.jpg")
    with pytest.raises(DataError, match="cannot be read"):
        image_size(tmp_path)


def test_too_many_pixels_are_refused_from_the_header(tmp_path):
    png = encoded("PNG")
    header = b"IHDR" + struct.pack(">II", 30_000, 30_000) + png[24:29]
    checksum = struct.pack(">I", zlib.crc32(header))
    (path := tmp_path / "huge.png").write_bytes(png[:12] + header + checksum + png[33:])
    with pytest.raises(DataError, match=r"huge\.png has 30000 x 30000 .* 500,000,000"):
        read_image(path)


@pytest.mark.parametrize("fuse", [False, True])
@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_exif_rotation_is_skipped_if_the_labels_were_made_without_it(
    tmp_path, caplog, fuse, suffix, orientation
):
    path = save_rotated(tmp_path / f"a.{suffix}", orientation)
    pipeline = Pipeline([], fuse=fuse)
    np.testing.assert_array_equal(
        pipeline([Sample(0, path, (120, 90))]).pixels[0], read_image(path)
    )
    assert not caplog.records
    np.testing.assert_array_equal(pipeline([Sample(0, path, (90, 120))]).pixels[0], IMAGE)
    assert "EXIF" in caplog.text
