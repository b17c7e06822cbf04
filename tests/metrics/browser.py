"""A headless Chromium that reaches no network."""

import os
import shutil
from contextlib import contextmanager

import pytest

FLAGS = """
    --headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync --disable-dev-shm-usage --window-size=1300,1000
"""


@contextmanager
def chromium(profile):
    """Both paths are given, or else Selenium would look for downloads and send statistics."""
    webdriver = pytest.importorskip("selenium.webdriver", reason="needs selenium")
    program = shutil.which("chromium") or shutil.which("google-chrome")
    driver = shutil.which("chromedriver")
    if not (program and driver):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in (*FLAGS.split(), f"--user-data-dir={profile}", *["--no-sandbox"] * is_root):
        options.add_argument(flag)
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser
