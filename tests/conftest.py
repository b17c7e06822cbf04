import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"


def pytest_runtest_setup(item):
    if item.get_closest_marker("shared") and not SHARED.is_dir():
        pytest.skip("needs ../shared")
    if item.get_closest_marker("network") and not os.environ.get("PPDET_LITE_TEST_NETWORK"):
        pytest.skip("needs the network: set PPDET_LITE_TEST_NETWORK=1")
    if item.get_closest_marker("gpu"):
        import paddle

        if not paddle.is_compiled_with_cuda() or paddle.device.cuda.device_count() == 0:
            pytest.skip("needs a GPU")


@pytest.fixture(scope="session")
def shared():
    """The folder of real data sets and PaddleDetection's configs."""
    if not SHARED.is_dir():
        pytest.skip("needs ../shared")
    return SHARED
