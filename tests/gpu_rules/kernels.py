"""What Paddle's GPU kernels refuse, or get wrong, where its CPU kernels do not.

The rules come from reading `paddle/phi/kernels`: the headers in the wheels of Paddle 2.6 and 3.3,
and `.cu` files of mixed age. For each operator in `REVIEWED` that meant its checks and its launch,
or the launcher that it shares: elementwise, broadcast, reduction, concat, split or copy of a view.
Not read: cuDNN and cuBLAS themselves, the gradients of `pad3d`, `where` and `conv2d_transpose`,
SyncBN's forward pass, and most of Paddle 3's kernels for views.

Some limits have no rule here. Ranks, labels and indices past the end are checked on a CPU too. Many
kernels count in int32, which no tiny model reaches; in a real one RoIAlign is first, and refuses.

Before a model calls a new operator, read its GPU kernel, add a rule for what it refuses, and add
its name to `REVIEWED`.
"""

from contextlib import contextmanager
from functools import cache

import numpy as np
import paddle

from ppdet_lite.modeling.ops.native import without_kernels
from tests.gpu_rules.interception import calling_line, intercepted, operators, tensors_in

REVIEWED = set(
    """
    abs add add_n any arange argmax assign assign_value atan batch_norm bitwise_and bitwise_not
    bitwise_or cast clip concat conv2d conv2d_transpose cos cross_entropy_with_softmax cumsum
    deformable_conv depthwise_conv2d distribute_fpn_proposals div_scale divide dropout embedding
    equal exp expand expand_as flatten floor floor_divide fmax fmin full full_like gather gather_nd
    gaussian gelu generate_proposals greater_equal greater_than grid_sample group_norm hardsigmoid
    hardswish index_sample isfinite layer_norm leaky_relu legacy_reshape less_equal less_than log
    log2 log_loss log_softmax logical_or matmul max maximum mean mean_all meshgrid min minimum mish
    multiclass_nms3 multiply nearest_interp nonzero not_equal pad3d pool2d pow prod relu relu6
    remainder reshape roi_align scale scatter send_u_recv shape shape64 sigmoid
    sigmoid_cross_entropy_with_logits silu sin slice softmax split split_with_num sqrt squeeze stack
    subtract sum tile topk transpose tril triu unbind uniform unsqueeze where
    bilinear_interp matrix_nms
    """.split()  # noqa: SIM905
)

FLOAT32_ONLY = {
    *("deformable_conv", "distribute_fpn_proposals", "generate_proposals", "grid_sample"),
    *("log_loss", "multiclass_nms3", "roi_align", "sigmoid_cross_entropy_with_logits"),
}
_INDEXING = ("gather", "gather_nd", "index_sample", "index_select", "scatter", "take_along_axis")
_ACCEPT_EMPTY = ("concat", "roi_align", "shape", "shape64")
_NEED_ALIGNMENT = (  # they load 16 bytes at a time or call cuDNN, whatever a view's offset is
    *("batch_norm", "conv2d", "conv2d_transpose", "group_norm", "layer_norm", "log_softmax"),
    *("pool2d", "softmax"),
)
_WAITING = (
    *("distribute_fpn_proposals", "generate_proposals", "isfinite", "isinf", "isnan"),
    *("masked_select", "multiclass_nms3", "nonzero", "roi_align"),
)
_ON_HOST = ("matrix_nms",)  # Paddle copies the inputs to the host, and the results back
_MAX_NMS_TOP_K = 4096


@contextmanager
def gpu_kernels():
    """Fail if an operator breaks a rule or is not reviewed. Yield the names of those called."""
    called = set()

    def run(name, operator, *args, **kwargs):
        called.add(name)
        inputs = [*args, *kwargs.values()]
        fault = _refusal(name, inputs)
        assert not fault, f"{calling_line()}: {name} {fault}"
        result = operator(*args, **kwargs)
        if name == "topk":
            return result[0], _indices_on_gpu(result[0].numpy(), result[1], largest=inputs[3])
        if name in ("argmax", "argmin"):
            values = getattr(inputs[0].numpy(), name.removeprefix("arg"))(inputs[1])
            return _indices_on_gpu(values.reshape(result.shape), result, name == "argmax")
        return result

    with without_kernels(), intercepted(operators(), run), _dispatched_kernels() as kernels:
        yield called
    assert kernels <= REVIEWED, f"Read the GPU kernels of {kernels - REVIEWED}; see kernels.py"


@contextmanager
def _dispatched_kernels():
    """Paddle's own record, which includes the kernels that C++ methods call. Filled at the end."""
    core, kernels = paddle.base.core, set()
    core.clear_low_precision_op_list()
    paddle.set_flags({"FLAGS_low_precision_op_list": 1})
    try:
        yield kernels
    finally:
        paddle.set_flags({"FLAGS_low_precision_op_list": 0})
    kernels |= {
        core._get_phi_kernel_name(op).rstrip("_") for op in core.get_low_precision_op_list()
    }
    assert kernels, "Paddle recorded no kernel"


def _refusal(name, args):
    if not (tensors := tensors_in(args)):
        return None
    needs_gradient = paddle.is_grad_enabled() and not all(one.stop_gradient for one in tensors)
    for kernel in (name, f"{name}_grad")[: 1 + needs_gradient]:
        if name not in _ON_HOST and _runs_only_on_cpu(kernel, tensors[0].dtype):
            return f"has no GPU kernel {kernel} for {tensors[0].dtype}, so the host would compute"
    if name not in _ACCEPT_EMPTY and any(0 in tensor.shape for tensor in tensors):
        return "gets an empty tensor, and would launch no block"
    if name in _NEED_ALIGNMENT and any(t.is_contiguous() and t.data_ptr() % 16 for t in tensors):
        return "gets a view that is not aligned to 16 bytes"
    if name == "batch_norm" and needs_gradient:
        x, _, _, weight, bias, is_test, *_, use_global_stats, _ = args
        if weight.stop_gradient != bias.stop_gradient:
            return "has no gradient for only one of its weight and its bias"
        if x.stop_gradient and not (is_test or use_global_stats):
            return "has a wrong gradient for its weight unless its input needs one too"
    if name in _INDEXING and (args[1].numpy() < 0).any():
        return "gets a negative index, and would leave its tensor"
    if name == "gather" and needs_gradient and args[2] != 0:
        return "has a wrong gradient along any axis but the first, on Paddle 2's CPU"
    if name == "index_sample" and not args[0].stop_gradient and args[1].shape[1] > 1:
        return "has a wrong gradient with several indices in a row"
    if name in ("deformable_conv", "grid_sample") and not np.isfinite(args[1].numpy()).all():
        return "samples at a position that is not finite"
    if name == "roi_align":
        boxes, counts, aligned = args[1].numpy(), args[2].numpy(), args[-1]
        if counts.sum() != len(boxes) or len(counts) != args[0].shape[0]:
            return "gets counts that do not fit its RoIs, and does not check them"
        if not np.isfinite(boxes).all():
            return "gets a RoI that is not finite"
        if aligned and (boxes[:, 2:] <= boxes[:, :2]).any():
            return "gets a RoI without area, where a GPU gives 0 and a CPU gives NaN"
    if name == "multiclass_nms3":
        boxes, scores, counts, score_threshold, nms_top_k, keep_top_k, _, _, eta, _ = args
        on_host = scores.ndim == 2 or counts is not None or eta < 1 or keep_top_k < 0
        on_host = on_host or not 0 <= nms_top_k <= _MAX_NMS_TOP_K
        if not on_host and not keep_top_k <= nms_top_k <= boxes.shape[1]:
            return f"needs {keep_top_k=} <= {nms_top_k=} <= {boxes.shape[1]} boxes"
        if not on_host and not (scores.numpy() > score_threshold).any():
            return "keeps no box, and would launch no block"
    return None


def makes_host_wait(name, args):
    """The kernel reads a size or a count from the device, or calls Thrust, which waits."""
    if name == "cumsum":
        return args[0].size > 1 and args[0].size in args[0].shape
    return name in _WAITING


@cache
def _runs_only_on_cpu(name, dtype):
    """Only a GPU build lists GPU kernels, so this rule holds in `make test-paddle2`."""
    keys = _kernel_keys().get(name.rstrip("_"), [])
    devices = {key[1:4] for key in keys if key.endswith(f" {str(dtype).removeprefix('paddle.')})")}
    return paddle.is_compiled_with_cuda() and "CPU" in devices and "GPU" not in devices


@cache
def _kernel_keys():
    """For each operator, texts such as "(GPU, NCHW, float32)"."""
    return paddle.base.core._get_registered_phi_kernels("function")


def _indices_on_gpu(values, indices, largest):
    """A GPU never picks a NaN or the worst infinity. It gives -1 if only those are left."""
    is_picked = values > -np.inf if largest else values < np.inf
    return paddle.to_tensor(np.where(is_picked, indices.numpy(), -1))
