import re
import zlib

from ppdet_lite.modeling.ops import native


def test_the_interface_version_changes_with_the_exported_functions():
    """Otherwise a checkout runs its old build with the new arguments, and gets wrong results."""
    source = "".join(file.read_text() for file in native._FOLDER.glob("*.c"))
    signatures = "".join(sorted(re.findall(r"EXPORT [^{]*", source)))
    checksum = zlib.crc32("".join(signatures.split()).encode())
    assert (native._INTERFACE_VERSION, checksum) == (5, 3405755264), "Increase the version first."
    assert f"interface_version(void) {{ return {native._INTERFACE_VERSION}; }}" in source
