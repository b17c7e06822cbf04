import json
import statistics
from types import SimpleNamespace
from unittest import mock

import paddle
import pynvml
import pytest

from ppdet_lite.config import load_config
from ppdet_lite.engine import Callback, State, Trainer
from ppdet_lite.engine.callbacks.model_size import count_multiply_adds, count_parameters
from ppdet_lite.engine.callbacks.monitors import DataWaitMonitor, GpuMonitor
from ppdet_lite.engine.callbacks.profiler import Profiler, ProfilerOptions
from ppdet_lite.engine.callbacks.reporter import Reporter
from ppdet_lite.engine.step import RankStatus, StepResult
from ppdet_lite.errors import ConfigError
from ppdet_lite.weights import model_arrays
from tests.engine.launching import run
from tests.engine.project import same_weights


def test_a_row_holds_median_losses_and_an_eta_from_the_median_step_time():
    rows, reporter = [], Reporter(3, lambda state: {"mine": 7.0})
    reporter.run = SimpleNamespace(emit=rows.append)
    for step, (loss, seconds) in enumerate([(9, 60), (1, 2), (8, 2), (3, 2)], start=1):
        result = StepResult({"loss": loss}, 2 * loss, None, 8, (), (), RankStatus())
        times = {"step_seconds": seconds, "data_seconds": 0.5}
        reporter.on_step_end(State(2, 7, 0, step, step, learning_rate=0.1, result=result, **times))
    assert [row.step for row in rows] == [1, 4]
    assert rows[1].values == {
        **{"learning_rate": 0.1, "loss": 3, "grad_norm": 6, "mine": 7.0},
        **{"eta": 10 * 2, "batch_cost": 2, "data_cost": 0.5, "ips": 4},
    }


def test_host_memory_includes_the_workers(project, monkeypatch):
    monkeypatch.setattr("ppdet_lite.engine.callbacks.monitors._memory_of", lambda pid: 100 << 20)
    project.train("worker_num=1", "epoch=1")
    assert project.rows()[0]["host_memory_mb"] == 200
    monkeypatch.undo()
    project.train("epoch=1", run="real")
    assert 50 < project.rows(run="real")[0]["host_memory_mb"] < 50_000


@pytest.mark.parametrize(("waits", "warnings"), [([0.9, 0.0], 1), ([0.01], 0)])
def test_one_warning_when_the_loader_is_the_bottleneck(caplog, waits, warnings):
    monitor = DataWaitMonitor(workers=2)
    for wait in [30.0, *waits * 200]:
        monitor.on_step_end(State(1, 1, data_seconds=wait, step_seconds=wait + 0.1))
    assert caplog.text.count("The loader is the bottleneck") == warnings


@pytest.fixture
def second_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    monkeypatch.setattr(paddle, "get_device", lambda: "gpu:1")
    monkeypatch.setattr(paddle.device.cuda, "max_memory_allocated", lambda: 3 << 20)


def gpu_readings():
    monitor = GpuMonitor()
    monitor.on_train_begin(State(1, 1))
    readings = monitor.readings(State(1, 1))
    monitor.close()
    return readings


def test_the_gpu_monitor_asks_nvml_about_its_own_gpu(second_gpu):
    with mock.patch.multiple(
        pynvml,
        nvmlInit=mock.DEFAULT,
        nvmlShutdown=mock.DEFAULT,
        nvmlDeviceGetHandleByIndex=lambda index: index,
        nvmlDeviceGetMemoryInfo=lambda gpu: SimpleNamespace(used=gpu << 20),
        nvmlDeviceGetUtilizationRates=lambda gpu: SimpleNamespace(gpu=10 * gpu),
    ):
        assert list(gpu_readings().values()) == [3, 6, 60]


def test_the_gpu_monitor_is_silent_without_nvml(second_gpu, caplog):
    absent = pynvml.NVMLError(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)
    with mock.patch.object(pynvml, "nvmlInit", side_effect=absent):
        assert gpu_readings() == {"gpu_peak_allocated_mb": 3}
    assert not caplog.text


@pytest.mark.gpu
def test_a_gpu_run_logs_its_memory_and_utilisation(project):
    project.train("use_gpu=true")
    assert statistics.mean(row["gpu_memory_mb"] for row in project.rows()) > 0


@pytest.mark.slow
def test_the_watchdog_shows_where_a_step_hangs_and_ends_the_run(project):
    options = ("watchdog_minutes=0.1", "callbacks=[Hang: {step: 5}]", "worker_num=1")
    finished = run(project.command("train", *options), project.root)
    assert (finished.status, finished.orphans) == (1, [])
    for text in (finished.output, project.log()):
        assert "Step 6 of rank 0 took longer" in text and "time.sleep(self.seconds)" in text
    assert project.train(resume="auto").step == 12


def test_the_watchdog_is_off_during_evaluation_and_after_the_run(project):
    armed = []

    class Probe(Callback):
        def on_step_begin(self, state):
            armed.append(timer.return_value.method_calls[-1] != mock.call.cancel())

        on_eval_end = on_train_end = on_step_begin

    with mock.patch("ppdet_lite.engine.callbacks.watchdog.threading.Timer") as timer:
        project.train("watchdog_minutes=9", "epoch=2", callbacks=[Probe()], validate=True)
    assert armed == [*[True] * 4, False, *[True] * 4, False, False]


def test_flops_are_counted_at_an_eval_size_of_one_number(project):
    project.config_file.write_text(project.config_file.read_text() + "eval_size: 32\n")
    project.train("epoch=1", "print_flops=true")
    assert "at 32x32" in project.log()


def test_parameters_and_flops_are_logged(project):
    project.train("epoch=1", run="first")
    trainer = project.trainer("print_params=true", "print_flops=true", "freeze=[class_head]")
    trainer.load_weights(project.folder("first") / "model_final")
    trainer.train()
    assert "Parameters: 1,174, of which 916 are trained." in project.log()
    assert project.log().count("FLOPs: ") == 1
    assert count_multiply_adds(project.trainer().model, 32, 32) == 8 * 8 * 8 * 48 + 128 * 6


@pytest.mark.slow
def test_counting_leaves_a_model_with_an_auxiliary_head_as_it_was():
    model = Trainer(load_config("ppyoloe_plus_t", ["num_classes=80"]), "test").model
    before, modes = model_arrays(model), [layer.training for layer in model.sublayers()]
    assert count_multiply_adds(model, 64, 64) > 1e7 and count_parameters(model)[0] > 1e6
    assert same_weights(model_arrays(model), before)
    assert [layer.training for layer in model.sublayers()] == modes


def test_a_gpu_build_with_no_gpu_refuses_to_profile(monkeypatch):
    monkeypatch.setattr(paddle, "is_compiled_with_cuda", lambda: True)
    monkeypatch.setattr(paddle.device.cuda, "device_count", lambda: 0)
    with pytest.raises(ConfigError, match="needs a GPU"):
        Profiler(ProfilerOptions())


@pytest.mark.slow
@pytest.mark.needs("profiler")
def test_the_profiler_writes_a_chrome_trace_of_its_steps(project):
    state = project.train("profiler_options='batch_range=[2, 5]; exit_on_finished=False'")
    trace = json.loads((project.folder() / "profile" / "rank0.json").read_text())
    names = [event.get("name", "") for event in trace["traceEvents"]]
    assert sum(name.startswith("ProfileStep") for name in names) == 3
    assert any("matmul" in name or "linear" in name for name in names)
    assert state.step == 12
    assert project.train("profiler_options='batch_range=[1,2]'", run="short").step == 2
    with pytest.raises(ConfigError, match="Did you mean 'batch_range'"):
        project.train("profiler_options='batchrange=[1,2]'", run="wrong")
