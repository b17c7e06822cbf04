import subprocess
import sys
from dataclasses import dataclass
from typing import Any

import pytest

import ppdet_lite.engine  # noqa: F401  Registers every component.
from ppdet_lite.config import (
    Count,
    Workspace,
    bundled_configs,
    load_config,
    parse_yaml,
    register,
    registry,
)
from ppdet_lite.config.checks import check_config
from ppdet_lite.config.settings import Settings
from ppdet_lite.errors import ConfigError


@dataclass
class Wheel:
    __shared__ = ("size",)
    size: Count = 1
    colour: str = "black"


@dataclass
class Cart:
    __inject__ = ("wheel",)
    wheel: Any = "Wheel"
    load: int = 0

    @classmethod
    def from_config(cls, section, cargo=None):
        return {"load": cargo} if cargo else {}


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    for cls in (Wheel, Cart):
        monkeypatch.setitem(registry._classes, cls.__name__, cls)


def create(text, name="Cart", **context):
    return Workspace(parse_yaml(text, "cart.yml")).create(name, **context)


@pytest.mark.parametrize(
    ("text", "wheel"),
    [
        ("{}", Wheel()),
        ("size: 3", Wheel(3)),
        ("size: 3\nWheel: {size: 4}", Wheel(4)),
        ("size: 3\nWheel: {size: null}", Wheel(3)),
        ("Wheel: {size: 4}\nCart: {wheel: {name: Wheel, colour: red}}", Wheel(4, "red")),
        ("Wheel: {size: 4}\nCart: {wheel: !Wheel {colour: red}}", Wheel(1, "red")),
        ("Cart: {wheel: null}", None),
    ],
)
def test_injection_and_shared_keys(text, wheel):
    assert create(text).wheel == wheel


def test_a_derived_argument_replaces_the_files_with_a_warning(caplog):
    assert create("Cart: {load: 5}", cargo=5).load == 5
    assert not caplog.text
    assert create("Cart: {load: 1}", cargo=5, unasked=1).load == 5
    assert "cart.yml:1: Cart.load follows from the rest of the model, and is 5" in caplog.text


def test_an_override_that_from_config_builds_on_is_not_refused(monkeypatch):
    class Doubled(Cart):
        @classmethod
        def from_config(cls, section):
            return {"load": 2 * section["load"]}

    config = parse_yaml("{}", "cart.yml").override({"Doubled.load": 3})
    monkeypatch.setitem(registry._classes, "Doubled", Doubled)
    assert Workspace(config).create("Doubled").load == 6


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nWheel: {colur: red}", r"cart.yml:2: .*'colur'.*Did you mean 'colour'"),
        ("Cart:\n  wheel: Weel", r"cart.yml:2: there is no component 'Weel'.*'Wheel'"),
        ("\n\nsize: big", r"cart.yml:3: .*size"),
        ("size: 0", r"cart.yml:1: .*size"),
        ("Cart: {wheel: Cart}", "contains itself"),
    ],
)
def test_a_mistake_is_named_with_its_line(text, message):
    with pytest.raises(ConfigError, match=message):
        create(text)


def test_two_classes_of_the_users_cannot_have_one_name():
    register(type("Twin", (), {"__module__": "first"}))
    with pytest.raises(ConfigError, match="'Twin' is already registered, by first"):
        register(type("Twin", (), {"__module__": "second"}))


@pytest.mark.slow
@pytest.mark.parametrize("imported_first", ["", "import ppdet_lite.transforms"])
def test_a_users_class_replaces_a_built_in_one_whichever_is_imported_first(imported_first):
    program = f"""{imported_first}
from ppdet_lite.core.workspace import register
@register
class Mosaic: pass
import ppdet_lite.transforms
from ppdet_lite.config import Config, Workspace
assert isinstance(Workspace(Config()).create("Mosaic"), Mosaic)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Mosaic of __main__ replaces the built-in one" in done.stderr


def test_an_unused_section_is_a_warning_in_a_file_and_an_error_in_an_override(tmp_path, caplog):
    path = tmp_path / "mine.yml"
    path.write_text(
        "_BASE_: [picodet_s_320]\nCSPResNet: {}\nside: &side 320\neval_size: [*side, 9]"
    )
    assert "CSPResNet" not in check_config(Workspace(load_config(path)))
    assert "mine.yml:2: nothing in this config uses the section 'CSPResNet'" in caplog.text
    with pytest.raises(ConfigError, match="uses the section 'CSPResNet'"):
        check_config(Workspace(load_config(path, ["CSPResNet.act=relu"])))


@pytest.mark.parametrize("name", bundled_configs())
def test_each_bundled_config_passes_without_warnings(name, caplog):
    assert Settings.parse(check_config(Workspace(load_config(name)))).train.epoch
    assert not caplog.text
