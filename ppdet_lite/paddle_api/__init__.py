"""Import Paddle, and wrap its private API and the differences between its versions.

No module outside this package uses Paddle's private names. A public way, if any, is the fallback.
"""

from __future__ import annotations

import importlib
import logging
import sys
import tempfile
import threading
import warnings
import zlib  # noqa: F401  Paddle 2.6 exports zlib symbols that crash Python's if loaded first.
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from operator import attrgetter
from types import ModuleType
from typing import Any
from unittest import mock

from threadpoolctl import threadpool_limits

from ppdet_lite.errors import import_extra
from ppdet_lite.machine import USER_THREADS, prefer_fast_blas
from ppdet_lite.process import (
    preserve_environ,
    preserve_python_rng,
    preserve_signal_handlers,
)

logger = logging.getLogger(__name__)

TESTED_VERSIONS = ("2.6", "3.3")

_loading = threading.RLock()
_dynamic_mode_guards: list[object] = []


# Loading


def load_paddle() -> ModuleType:
    """Import Paddle without its side effects on the process. Safe to call from any thread."""
    with _loading:
        return _load_paddle()


@cache
def _load_paddle() -> ModuleType:
    prefer_fast_blas()
    with _undo_import_effects():
        is_first = "paddle" not in sys.modules
        paddle = import_extra("paddle", "cpu")
        if is_first:  # OpenMP must start while Paddle's OMP_NUM_THREADS is still set
            set_num_threads(USER_THREADS or 1)
    if ".".join(paddle.__version__.split(".")[:2]) not in TESTED_VERSIONS:
        logger.warning(
            "ppdet_lite is not tested with Paddle %s. If something fails, install Paddle %s.",
            paddle.__version__,
            " or ".join(TESTED_VERSIONS),
        )
    _keep_dynamic_mode()
    # Paddle would write its generated code under ~/.cache, which may be read-only.
    if utils := _private("jit.dy2static.utils"):
        utils.get_temp_dir = cache(partial(tempfile.mkdtemp, prefix="to_static_"))
    return paddle


@contextmanager
def _undo_import_effects() -> Iterator[None]:
    """Importing Paddle takes over SIGTERM and the root logger, and sets OMP_NUM_THREADS."""
    root = logging.getLogger()
    handlers, level = list(root.handlers), root.level
    variables = preserve_environ("OMP_NUM_THREADS", "CUSTOM_DEVICE_ROOT")
    with preserve_signal_handlers(), preserve_python_rng(), variables, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "No ccache found")
        yield
    root.handlers = handlers
    root.setLevel(level)


def _private(path: str) -> Any:
    """`paddle.<path>`, or None if this version lacks it. Paddle must be imported already."""
    try:
        return attrgetter(path)(sys.modules["paddle"])
    except AttributeError:
        return None


def is_paddle_2() -> bool:
    return load_paddle().__version__.startswith("2.")


def load_visualdl() -> None:
    """Import VisualDL even if it cannot write its server's settings to the home folder."""
    try:
        import visualdl
    except OSError:
        vars(sys.modules["visualdl.utils.dir"])["init_vdl_config"] = lambda: None
        import visualdl  # noqa: F401


# Global state


def use_dynamic_mode() -> None:
    """A thread that first uses Paddle while another thread exports starts in static mode."""
    paddle = load_paddle()
    if not paddle.in_dynamic_mode():
        paddle.disable_static()
        _keep_dynamic_mode()


def _keep_dynamic_mode() -> None:
    """Keep this thread's mode guard alive: collecting it would end dynamic mode in all threads."""
    guard = _private("base.framework.global_var._functional_dygraph_context_manager")
    _dynamic_mode_guards.append(guard)


def set_num_threads(count: int) -> None:
    if set_threads := _private("base.core.set_num_threads"):
        set_threads(count)
    else:
        threadpool_limits(count, user_api="openmp")


@contextmanager
def preserve_paddle_rng() -> Iterator[None]:
    """Restore Paddle's random generators on exit."""
    paddle = load_paddle()
    if generator := _private("base.core.default_cpu_generator"):
        restore_cpu = partial(generator().set_state, generator().get_state())
    else:  # the public functions take a device only from Paddle 3 on
        restore_cpu = partial(paddle.set_rng_state, paddle.get_rng_state("cpu"), "cpu")
    gpu_states = paddle.get_cuda_rng_state()
    try:
        yield
    finally:
        restore_cpu()
        paddle.set_cuda_rng_state(gpu_states)


@contextmanager
def preserve_train_mode() -> Iterator[None]:
    """Restore the global flag that any layer's `train()` or `eval()` sets."""
    tracer = load_paddle().base.framework._dygraph_tracer()
    is_training = tracer._train_mode
    try:
        yield
    finally:
        tracer._train_mode = is_training


@contextmanager
def global_eval_mode() -> Iterator[None]:
    """Clear that flag as `eval()` does, without a visit to every layer."""
    with preserve_train_mode():
        load_paddle().base.framework._dygraph_tracer()._train_mode = False
        yield


def tcp_store() -> Any:
    """The key-value store that the ranks share. The main rank hosts it.

    Keep no reference to it. Python may never free one, and the store's thread would then outlive
    Paddle's libraries, and abort the main rank if another one disconnects meanwhile.
    """
    return load_paddle().base.core.create_or_get_global_tcp_store()


# Batch normalisation. Its `_mean` and `_variance` are not private: they are keys in weight files.


def use_global_stats(norm: Any) -> bool | None:
    """True if the running statistics are frozen. None if that depends on `norm.training`."""
    return getattr(norm, "_use_global_stats", None)


def set_use_global_stats(norm: Any, value: bool | None) -> None:
    norm._use_global_stats = value


def momentum_and_epsilon(norm: Any) -> tuple[float, float]:
    return float(norm._momentum), float(norm._epsilon)


def set_momentum_and_epsilon(norm: Any, momentum: float, epsilon: float) -> None:
    norm._momentum, norm._epsilon = momentum, epsilon


def is_nchw_without_hooks(norm: Any) -> bool:
    return norm._data_format == "NCHW" and not has_hooks(norm)


# Other layers


def has_hooks(layer: Any) -> bool:
    return bool(layer._forward_pre_hooks or layer._forward_post_hooks)


def is_plain_convolution(conv: Any) -> bool:
    """Whether its stride, padding and groups are all that a convolution is given."""
    is_dense = set(conv._dilation) == {1}
    return is_dense and conv._padding_mode == "zeros" and conv._data_format == "NCHW"


def stride_padding_groups(conv: Any) -> tuple[Any, Any, int]:
    return conv._stride, conv._padding, conv._groups


def set_stride(conv: Any, stride: int) -> None:
    conv._stride = [stride, stride]


# Operators


def empty_on_cpu(shape: Sequence[int]) -> Any:
    """An uninitialised float32 tensor on the CPU, whatever the current device is."""
    return _allocator()(list(shape))


@cache
def _allocator() -> Callable[[list[int]], Any]:
    """It is looked up once, since a small model makes a hundred tensors in ten milliseconds."""
    paddle = _load_paddle()
    if empty := _private("_C_ops.empty"):
        dtype, place = paddle.float32, paddle.CPUPlace()
        return lambda shape: empty(shape, dtype, place)
    return lambda shape: paddle.empty(shape, "float32").cpu()


def register_grad_hook(tensor: Any, hook: Callable[[Any], Any]) -> None:
    """`tensor.register_hook`, without the cost of the handle that could remove the hook."""
    getattr(tensor, "_register_grad_hook", tensor.register_hook)(hook)


def multiclass_nms(boxes: Any, scores: Any, counts: Any, settings: Mapping[str, Any]) -> Any:
    """The kept rows, their boxes' indices, and each image's count. `settings` are in order."""
    paddle = load_paddle()
    if paddle.framework.in_dynamic_or_pir_mode():
        return paddle._C_ops.multiclass_nms3(boxes, scores, counts, *settings.values())
    helper = paddle.base.layer_helper.LayerHelper("multiclass_nms3")
    dtypes = {"Out": "float32", "Index": "int32", "NmsRoisNum": "int32"}
    outputs = {
        name: helper.create_variable_for_type_inference(dtype, stop_gradient=True)
        for name, dtype in dtypes.items()
    }
    inputs = {"BBoxes": boxes, "Scores": scores} | ({} if counts is None else {"RoisNum": counts})
    helper.append_op(type="multiclass_nms3", inputs=inputs, outputs=outputs, attrs=dict(settings))
    return tuple(outputs.values())


def distribute_fpn_proposals(boxes: Any, counts: Any, *levels: int) -> Any:
    """Paddle 2's operator fails on an image without RoIs, so it is given only the other images."""
    paddle = load_paddle()
    distribute = paddle.vision.ops.distribute_fpn_proposals
    if not (is_paddle_2() and paddle.in_dynamic_mode()):
        return distribute(boxes, *levels, rois_num=counts)
    present = paddle.nonzero(counts).reshape([-1])
    parts, restoring, found = distribute(boxes, *levels, rois_num=counts[present])
    return parts, restoring, [paddle.scatter(counts, present, one) for one in found]


# Static graphs


@contextmanager
def skip_source_mapping() -> Iterator[None]:
    """`to_static` maps operators to their source files, which fails on a path that is not UTF-8."""
    translator = load_paddle().jit.dy2static.program_translator
    name = "update_op_callstack_with_origin_info"
    with mock.patch.object(translator, name, lambda program: program, create=True):
        yield


@contextmanager
def convert_methods_once() -> Iterator[None]:
    """`to_static` rewrites a method's source anew at each call, since it caches bound methods."""
    functions = _private("jit.dy2static.program_translator._FUNCTION_CACHE")
    if functions is None:
        yield
        return
    convert, converted = functions.convert_with_cache, {}

    def convert_once(function: Any) -> Any:
        unbound = getattr(function, "__func__", function)
        if unbound not in converted:
            converted[unbound] = convert(function)
        return converted[unbound]

    with mock.patch.object(functions, "convert_with_cache", convert_once):
        yield


@contextmanager
def index_library_functions() -> Iterator[None]:
    """`to_static` leaves NumPy and the like alone, and lists all their functions at each call."""
    calls = _private("jit.dy2static.convert_call_func")
    if not hasattr(calls, "get_module_functions"):
        yield
        return
    listed = map(calls.get_module_functions, calls.BUILTIN_LIKELY_MODULES)
    ids, otherwise = {id(one) for module in listed for one in module}, calls.is_unsupported
    with mock.patch.multiple(
        calls,
        get_module_functions=lambda module: (),
        is_unsupported=lambda function: id(function) in ids or otherwise(function),
    ):
        yield


def strip_call_stacks(pdmodel: bytes) -> bytes:
    """Paddle 2 stores the Python stack that made each operator, with its absolute paths."""
    framework_pb2 = importlib.import_module("paddle.base.proto.framework_pb2")
    program = framework_pb2.ProgramDesc.FromString(pdmodel)
    for operator in (operator for block in program.blocks for operator in block.ops):
        for attribute in operator.attrs:
            if attribute.name == "op_callstack":
                attribute.ClearField("strings")
    return program.SerializeToString()
