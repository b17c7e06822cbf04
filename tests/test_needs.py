"""CI passes `--may-skip`, so that a test cannot stop running there unnoticed."""

from pathlib import Path

import pytest

pytest_plugins = ["pytester"]

NAMED = "import pytest\n@pytest.mark.needs('network')\ndef test_it(): pass"
UNNAMED = "import pytest\ndef test_it(): pytest.skip('no reason')"
AT_COLLECTION = "import pytest\npytest.importorskip('no_such_package')"


@pytest.mark.parametrize(
    ("test", "flags", "outcome"),
    [
        (NAMED, [], "skipped"),
        (NAMED, ["--may-skip=gpu,network"], "skipped"),
        (NAMED, ["--may-skip=gpu"], "errors"),
        (UNNAMED, ["--may-skip=network"], "failed"),
        (AT_COLLECTION, ["--may-skip=network"], "errors"),
    ],
)
def test_only_a_listed_need_may_skip(pytester, monkeypatch, test, flags, outcome):
    monkeypatch.delenv("PPDET_LITE_TEST_NETWORK", raising=False)
    pytester.makeconftest(Path(__file__).with_name("conftest.py").read_text())
    pytester.makepyfile(test)
    pytester.runpytest("-p", "no:timeout", *flags).assert_outcomes(**{outcome: 1})
