"""The wheel against the card. NVML and Paddle's GPU calls are stand-ins; the rest is real."""

import re
from types import SimpleNamespace

import pynvml
import pytest

from ppdet_lite.cli import main
from ppdet_lite.config import Config
from ppdet_lite.config.settings import DeviceSettings
from ppdet_lite.cuda import GpuError, check, explain_unused_gpu, require_working_gpu
from ppdet_lite.cuda.driver import Card, Driver, dotted, find_driver
from ppdet_lite.cuda.wheels import UNINSTALL, WHEELS, installation_advice
from ppdet_lite.doctor.checks import Setup
from ppdet_lite.errors import ConfigError
from ppdet_lite.hardware import device
from ppdet_lite.paddle_api import load_paddle
from tests.engine.project import ROOT

paddle = load_paddle()
CONVOLVE = paddle.nn.functional.conv2d


@pytest.fixture
def machine(monkeypatch):
    """Pretend a card, its driver and a wheel. The CPU computes in the card's place."""

    def pretend(capability=(8, 9), driver=12040, cuda="12.6", built=(75, 80, 86), cudnn=90000):
        answers = {
            "nvmlInit": None,
            "nvmlShutdown": None,
            "nvmlDeviceGetCount": 1,
            "nvmlDeviceGetHandleByIndex": "handle",
            "nvmlDeviceGetName": "Card",
            "nvmlDeviceGetCudaComputeCapability": capability,
            "nvmlSystemGetDriverVersion": "550.1",
            "nvmlSystemGetCudaDriverVersion": driver,
        }
        for name, answer in answers.items():
            monkeypatch.setattr(pynvml, name, lambda *_, answer=answer: answer)
        major, minor = capability
        properties = SimpleNamespace(name="Card", major=major, minor=minor, total_memory=2**33)
        version = SimpleNamespace(cuda=lambda: cuda, full_version="2.6.2")
        if built is not None:
            version.cuda_archs = lambda: list(built)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(paddle, "version", version)
        monkeypatch.setattr(paddle, "is_compiled_with_cuda", lambda: bool(cuda))
        monkeypatch.setattr(paddle.device.cuda, "get_device_properties", lambda _: properties)
        monkeypatch.setattr(paddle.device.cuda, "get_device_name", lambda _: "Card")
        monkeypatch.setattr(paddle.device.cuda, "device_count", lambda: 1)
        monkeypatch.setattr(paddle.device, "get_cudnn_version", lambda: cudnn)
        monkeypatch.setattr(paddle, "set_device", (devices := []).append)
        return devices

    require_working_gpu.cache_clear()
    yield pretend
    require_working_gpu.cache_clear()


def test_the_manual_has_the_same_table():
    manual = (ROOT / "docs" / "installation.md").read_text()
    rows = re.findall(r"\| ([\d.]+) to ([\d.]+) \| ([\d.]+) or later \| `(.*)` \|", manual)
    assert rows == [(*map(dotted, wheel[:3]), wheel.command) for wheel in WHEELS]
    assert UNINSTALL in manual


@pytest.mark.parametrize(
    ("capability", "cuda", "build", "newer_driver"),
    [
        ((6, 1), (13, 0), "cu118", None),
        ((7, 0), (12, 8), "cu118", None),
        ((8, 6), (12, 2), "cu118", None),
        ((8, 9), (13, 1), "cu126", None),
        ((9, 0), (12, 2), "cu126", "12.4"),
        ((12, 0), (12, 8), "cu129", "12.9"),
        ((12, 0), (13, 0), "cu130", None),
        ((7, 5), None, "cu118", "11.0"),
    ],
)
def test_the_advice_follows_the_card_and_the_driver(capability, cuda, build, newer_driver):
    advice = installation_advice(Card("Card", capability), cuda)
    assert advice.endswith(f"/{build}/")
    assert re.findall(r"driver for CUDA (\S+)", advice) == ([newer_driver] if newer_driver else [])


@pytest.mark.parametrize("capability", [(5, 2), (13, 0)])
def test_a_card_outside_the_table_gets_no_command(capability):
    assert "pip" not in installation_advice(Card("Card", capability), (13, 0))


def test_nvml_gives_the_cards_and_the_drivers_cuda(machine):
    machine(driver=12090)
    assert find_driver() == Driver("550.1", (12, 9), (Card("Card", (8, 9)),))


def test_a_fitting_gpu_is_tested_once_and_the_device_restored(machine):
    devices = machine()
    require_working_gpu(1)
    require_working_gpu(1)
    assert devices == ["gpu:1", paddle.get_device()]


@pytest.mark.parametrize(
    ("facts", "fault", "build"),
    [
        ({"capability": (9, 0)}, "only for 7.5, 8.0, 8.6", "cu126"),
        ({"capability": (7, 0)}, "only for 7.5", "cu118"),
        ({"capability": (12, 0), "cuda": "11.8", "built": None}, "only for 6.1", "cu129"),
        ({"cudnn": None}, "cannot load cuDNN", "cu126"),
        ({"cudnn": -1}, "cannot load cuDNN", "cu126"),
    ],
)
def test_a_misfit_is_refused_before_anything_runs_on_the_card(machine, facts, fault, build):
    devices = machine(**facts)
    with pytest.raises(GpuError, match=rf"(?s){fault}.*/{build}/\n.*-o use_gpu=false"):
        require_working_gpu()
    assert not devices


def fail(error):
    raise error


@pytest.mark.parametrize(
    ("convolve", "message"),
    [
        (lambda *x: CONVOLVE(*x) * 0, "wrong result.*/cu126/"),
        (lambda *x: CONVOLVE(*x) * float("nan"), "wrong result.*/cu126/"),
        (lambda *_: fail(OSError("CUDA error(209)\n[Hint]")), r"'CUDA error\(209\)'.*/cu126/"),
        (lambda *_: fail(MemoryError()), "no free memory"),
    ],
)
def test_a_failed_convolution_names_the_remedy(machine, monkeypatch, convolve, message):
    machine(built=())
    monkeypatch.setattr(paddle.nn.functional, "conv2d", convolve)
    with pytest.raises(GpuError, match=f"(?s){message}.*--device cpu"):
        require_working_gpu(0, "--device cpu")


@pytest.mark.parametrize(
    ("cuda", "cause"),
    [(None, "built for the CPU.*/cu126/"), ("13.0", "runs only 12.4.*/cu126/"), ("12.6", "VISIB")],
)
def test_a_card_that_paddle_overlooks_is_explained(machine, monkeypatch, caplog, cuda, cause):
    machine(cuda=cuda)
    monkeypatch.setattr(device, "gpu_count", lambda: 0)
    assert device.choose_device(DeviceSettings(), Config()) == "cpu"
    assert re.search(cause, caplog.text, re.S)
    with pytest.raises(ConfigError, match=f"(?s){cause}.*use_gpu=false"):
        device.choose_device(DeviceSettings(use_gpu=True), Config().override({"use_gpu": True}))


def test_cudas_versions_are_compared_as_numbers(machine):
    machine(driver=9020)
    assert "runs only 9.2" in check.explain_unused_gpu()


@pytest.mark.parametrize(
    ("facts", "status", "said"),
    [
        ({}, "ok", "convolution is right"),
        ({"cuda": None}, "failed", "/cu126/"),
        ({"capability": (12, 0)}, "failed", "/cu129/"),
    ],
)
def test_the_doctor_compares_the_wheel_with_the_card(
    machine, capsys, tmp_path, facts, status, said
):
    from ppdet_lite.doctor.wheel import check_wheel

    machine(**facts)
    assert main(["doctor"]) == 0
    printed = capsys.readouterr().out
    assert "550.1, for CUDA 12.4" in printed and said in printed
    outcome = check_wheel(Setup("gpu", tmp_path))
    assert (outcome.status, outcome.stops_checks) == (status, status == "failed")
    assert status == "ok" or said in outcome.detail


def test_nothing_is_said_of_a_card_that_the_user_turned_off(machine, monkeypatch, caplog):
    machine(cuda=None)
    assert device.choose_device(DeviceSettings(use_gpu=False), Config()) == "cpu"
    assert not caplog.text
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert explain_unused_gpu() is None


@pytest.mark.needs("no_gpu")
def test_this_paddle_answers_what_the_check_asks():
    assert check.convolution_fault("cpu") is None
    assert all(isinstance(number, int) for number in check._architectures())
    assert check._incompatibility(Card("Card", (8, 6))) in (None, "it cannot load cuDNN")
