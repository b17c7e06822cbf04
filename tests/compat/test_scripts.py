import importlib
import logging
import os
import subprocess
import sys

import pytest

from ppdet_lite import compat
from ppdet_lite.compat import modules
from ppdet_lite.compat.core.workspace import merge_config
from ppdet_lite.compat.engine import Trainer, TrainerCot
from ppdet_lite.compat.utils.cli import ArgsParser, merge_args
from ppdet_lite.compat.utils.logger import setup_logger
from ppdet_lite.errors import ConfigError, UserError
from ppdet_lite.logs import _PADDLE_FORMAT, package_log
from tests.engine.project import ROOT


@pytest.mark.parametrize("path", modules._ADAPTERS)
def test_every_module_gives_its_names(path):
    module = importlib.import_module(f"ppdet_lite.compat.{path}")
    assert all(callable(getattr(module, name)) for name in module.__all__)


def test_what_we_lack_is_named():
    with pytest.raises(ImportError, match=r"no counterpart of ppdet\.model_zoo"):
        import ppdet_lite.compat.model_zoo  # noqa: F401
    with pytest.raises(ImportError, match=r"of ppdet\.modeling\.backbones\.FocalNet"):
        from ppdet_lite.compat.modeling.backbones import FocalNet  # noqa: F401
    assert not hasattr(compat, "model_zoo")
    assert compat.utils.check.check_version() is None
    with pytest.raises(UserError, match="TrainerCot"):
        TrainerCot({})


def parse(*argv):
    parser = ArgsParser()
    parser.add_argument("--camera", type=int)
    parser.add_argument("--log_iter", type=int, default=7)
    parser.add_argument("--bias", action="store_true")
    return parser.parse_args(["-c", "toy.yml", *argv])


def test_flags_become_keys(cfg):
    flags = parse("--camera", "2", "-o", "Toy.width=4", "Toy.plain=true")
    merge_args(cfg, flags)
    merge_config(flags.opt)
    trainer = Trainer(cfg, "eval")
    assert flags.opt == {"Toy": {"width": 4, "plain": True}}
    assert (trainer.cfg.camera, trainer.cfg.log_iter, trainer.model.plain) == (2, 7, True)


def test_a_misspelt_key_and_an_unsupported_flag_are_refused(cfg):
    with pytest.raises(ConfigError, match="epochs"):
        Trainer(cfg.override({"epochs": 2}))
    with pytest.raises(ConfigError, match="bias"):
        Trainer(merge_args(cfg, parse("--bias")))


def test_a_registered_class_has_a_section(cfg):
    del cfg["Toy"]
    cfg["Toy"]["width"] = 4
    assert Trainer(cfg, "eval").model.backbone.conv.weight.shape[0] == 4
    assert not hasattr(cfg, "Unregistered")


def test_a_logger_prints_and_writes(tmp_path, capsys):
    setup_logger(str(tmp_path), output=str(tmp_path / "logs")).info("%d birds", 3)
    assert "INFO: 3 birds" in capsys.readouterr().out
    assert (tmp_path / "logs/log.txt").read_text() == "3 birds\n"


def test_the_log_keeps_its_format_if_a_program_imports_paddle_first(monkeypatch, capsys):
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter(_PADDLE_FORMAT))
    monkeypatch.setattr(logging.root, "handlers", [handler])
    with package_log():
        logging.getLogger("ppdet_lite.engine").info("Epoch")
    assert capsys.readouterr().out.endswith("] ppdet_lite.engine INFO: Epoch\n")


BLANK = """
from ppdet.data.transform.operators import BaseOperator, register_op

@register_op
class Blank(BaseOperator):
    def apply(self, sample, context=None):
        sample["image"] *= 0
        return sample
"""
SCRIPT = """
import sys
import blank
import ppdet_lite.loader.pool
from ppdet.core.workspace import create, load_config

ppdet_lite.loader.pool.START_METHOD = "spawn"
load_config(sys.argv[1]).EvalReader.sample_transforms.append({"Blank": {}})
data = next(create("EvalReader")(create("EvalDataset")(), 1))
print("RESULT", __name__, data["image"].abs().max().item())
"""


@pytest.mark.slow
def test_an_unedited_script_runs_beside_a_checkout_and_with_spawned_workers(cfg, tmp_path):
    (tmp_path / "ppdet").mkdir()
    (tmp_path / "ppdet/__init__.py").write_text("raise SystemExit('the checkout')")
    (tmp_path / "blank.py").write_text(BLANK)
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, "-m", "ppdet_lite.compat", "script.py", "toy.yml"]
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert "RESULT __main__ 0.0" in done.stdout, done.stderr
