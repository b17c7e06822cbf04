"""PaddleDetection's keys are implemented, warned about, or refused by name."""

import re

import pytest

import ppdet_lite.engine  # noqa: F401  Registers every component.
from ppdet_lite.config import Workspace, dump_yaml, load_config
from ppdet_lite.config.arguments import signature_of
from ppdet_lite.config.checks import ROOT_SECTIONS, check_config
from ppdet_lite.config.registry import REGISTRY
from ppdet_lite.config.settings import SETTING_KEYS, Settings
from ppdet_lite.errors import ConfigError
from ppdet_lite.loader.config_checks import check_readers
from ppdet_lite.upstream_keys import BY_CLASS, MISSING_CLASSES, TOP_LEVEL


@pytest.fixture
def check(tmp_path):
    def checked(text, *options, base="picodet_xs_320"):
        file = tmp_path / "my.yml"
        file.write_text(f"_BASE_: [{base}]\n{text}\n")
        return check_readers(check_config(Workspace(load_config(file, options))), ROOT_SECTIONS)

    return checked


@pytest.mark.parametrize(
    ("text", "path", "named"),
    [
        ("PicoHeadV2: {nms_pre: 5}", "PicoHeadV2.nms_pre", "PicoHeadV2.nms_pre"),
        ("EvalReader: {drop_empty: true}", "EvalReader.drop_empty", "EvalReader.drop_empty"),
        ("EvalReader: {drop_last: true}", "EvalReader.drop_last", "EvalReader.drop_last"),
        ("TestReader: {inputs_def: {fields: [a]}}", "TestReader.inputs_def.fields", "fields"),
        ("TestDataset: !ImageFolder {data_fields: [a]}", "TestDataset.data_fields", "data_fields"),
        ("author: someone", "author", "author"),
    ],
)
def test_an_unread_key_gets_one_warning_in_a_file(check, caplog, text, path, named):
    config = check_config(Workspace(check(text)))
    [warning] = caplog.messages
    assert "my.yml:2: nothing reads the key" in warning and named in warning
    assert config.value_at(path) is None
    with pytest.raises(ConfigError, match=path.rpartition(".")[2]):
        check(text, f"{path}=1")


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("epochs: 3", "epoch"),
        ("use_amp: true", "amp"),
        ("batch_size: 3", "TrainReader.batch_size"),
        ("TrainReader: {batchsize: 3}", "batch_size"),
        ("epochs: 7\nepoch: 7", "epoch"),
        ("imgsz: 640", "eval_size"),
        ("TrainReader: {epoch: 3}", "epoch"),
        ("EvalReader: {worker_num: 3}", "worker_num"),
    ],
)
def test_nearly_a_real_key_is_an_error(check, text, meant):
    with pytest.raises(ConfigError, match=f"my.yml:2: .*Did you mean '{meant}'"):
        check(text)


@pytest.mark.parametrize(
    ("path", "built", "lacking"),
    [
        ("use_gcu", "false", "true"),
        ("data_format", "NCHW", "NHWC"),
        ("GIoULoss.reduction", "none", "sum"),
        ("ATSSAssigner.sm_use", "false", "true"),
    ],
)
def test_a_value_that_we_lack_is_refused_by_name(check, caplog, path, built, lacking):
    check("", f"{path}={built}")
    assert not caplog.messages
    with pytest.raises(ConfigError, match=f"'{path}: {lacking}' is not supported"):
        check("", f"{path}={lacking}")


def test_keys_that_do_not_change_the_result_are_accepted_silently(check, caplog):
    config = check("EvalReader: {shuffle: false}", "export_onnx=true", "PicoDet.nms_cpu=true")
    assert not caplog.messages
    assert "nms_cpu" not in Workspace(config).blueprint("PicoDet").arguments


def test_a_missing_class_is_named_before_the_keys_that_belong_to_it(check):
    with pytest.raises(ConfigError, match=r"no component 'SOLOv2'\. PaddleDetection has it"):
        check("architecture: SOLOv2\nwith_mask: true\nmetric: Other")
    with pytest.raises(ConfigError, match="no component 'UniformAssigner'"):
        check("PicoDet: {for_mot: true}\nPicoHeadV2: {dgqp_module: X, assigner: UniformAssigner}")


def test_a_size_without_its_anchor_must_agree_with_eval_size(check):
    check("eval_height: 320\neval_width: 416\neval_size: [320, 416]")
    with pytest.raises(ConfigError, match="'eval_width' only holds a YAML anchor"):
        check("eval_height: 320\neval_width: 416")


@pytest.fixture
def own_base(tmp_path):
    (tmp_path / "base.yml").write_text(dump_yaml(load_config("picodet_xs_320")))
    return "base.yml"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ResNet: {depth: 18}", "nothing in this config uses the section 'ResNet'"),
        ("batch_size: 3", "Did you mean 'TrainReader.batch_size'"),
        ("learning_rate: 3", "Did you mean 'LearningRate.base_lr'"),
        ("TrainReader: {num_workers: 3}", "num_workers"),
        ("TrainReader: {sample_transforms: [Mosaic: {}]}", "never runs without .*mosaic_epoch"),
        ("OptimizerBuilder: {optimizer: {type: SGD, weight_decay: 1}}", "weight_decay"),
        ("OptimizerBuilder: {clip_grad_by_norm: 1, clip_grad_by_value: 1}", "clip"),
    ],
)
def test_what_paddledetection_ignores_is_an_error_only_over_a_bundled_base(
    check, own_base, caplog, text, message
):
    checked = check_config(Workspace(check(text, base=own_base)))
    Workspace(checked).create("OptimizerBuilder")
    [warning] = caplog.messages
    assert re.search(f"my.yml:2: .*{message}", warning)
    with pytest.raises(ConfigError, match=message):
        Workspace(check(text)).create("OptimizerBuilder")


@pytest.mark.parametrize("text", ["use_emma: true", "TrainReader: {batchsize: 3}"])
def test_a_misspelling_is_an_error_over_any_base(check, own_base, text):
    with pytest.raises(ConfigError, match="Did you mean"):
        check(text, base=own_base)


def test_pretrain_weights_may_be_false(check):
    assert not Settings.parse(check("pretrain_weights: false")).model.pretrain_weights


def test_no_rule_is_for_a_key_that_we_take():
    assert SETTING_KEYS.isdisjoint(TOP_LEVEL) and MISSING_CLASSES.isdisjoint(REGISTRY)
    classes = {base.__name__: base for cls in REGISTRY.values() for base in cls.__mro__}
    for name, rules in BY_CLASS.items():
        assert rules.keys().isdisjoint(signature_of(classes[name]).parameters), name
