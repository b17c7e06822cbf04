"""Scaled dot-product attention, by our kernel on a CPU and by FlashAttention where a GPU has it."""

from __future__ import annotations

import logging
from functools import cache

import paddle
import paddle.nn.functional as F
from paddle import Tensor

from ppdet_lite import paddle_api
from ppdet_lite.modeling.layers.precision import cast_like
from ppdet_lite.modeling.ops.attention import fused_attention, kernel_applies
from ppdet_lite.paddle_api import optimization

logger = logging.getLogger(__name__)

_FLASH_MIN_CAPABILITY = (8, 0)
_FLASH_HEAD_WIDTHS = range(8, 193, 8)  # wider heads have a backward pass on few cards


def attention_bias(is_visible: Tensor) -> Tensor:
    """0 where a query may see a key, and elsewhere minus infinity, which every dtype holds."""
    return is_visible.astype("float32").log()


@paddle.jit.not_to_static
def attend(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, dropout: float
) -> Tensor:
    """The inputs and the result are [B, tokens, heads, C].

    `bias` is [queries, keys] or [B, 1, 1, keys], and must leave each query at least one key.
    """
    if not dropout and kernel_applies(query, key, value, bias):
        return fused_attention(query, key, value, bias)
    dtype = optimization.autocast_dtype("matmul_v2")
    if dtype and _has_flash_attention(paddle.get_device(), dtype, query.shape[3]):
        return _flash_attention(query, key, value, bias, dropout, dtype)
    return _plain_attention(query, key, value, bias, dropout)


def _plain_attention(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, dropout: float
) -> Tensor:
    query = query * query.shape[3] ** -0.5
    query, key, value = (x.transpose([0, 2, 1, 3]) for x in (query, key, value))
    scores = paddle.matmul(query, key, transpose_y=True)
    weights = F.softmax(scores if bias is None else scores + cast_like(bias, scores))
    if dropout:
        weights = F.dropout(weights, dropout)
    return paddle.matmul(weights, value).transpose([0, 2, 1, 3])


def _flash_attention(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, dropout: float, dtype: str
) -> Tensor:
    # Under Paddle 2's autocast a linear layer gives float32, which the kernel lacks.
    half = getattr(paddle, dtype)
    query = query if query.dtype == half else query.astype(half)
    key, value = cast_like(key, query), cast_like(value, query)
    if bias is not None:
        # The kernel broadcasts only over heads. It accepts a single row, and then reads past it.
        bias = cast_like(bias, query).expand([query.shape[0], 1, query.shape[1], key.shape[1]])
    return F.scaled_dot_product_attention(query, key, value, bias, dropout)


@cache
def _has_flash_attention(device: str, dtype: str, head_width: int) -> bool:
    """Paddle does not say whether it was built with the kernel, so this tries it once."""
    if not device.startswith("gpu") or head_width not in _FLASH_HEAD_WIDTHS:
        return False
    if paddle.device.cuda.get_device_capability() < _FLASH_MIN_CAPABILITY:
        return False
    ones = paddle.ones([1, 8, 1, head_width])
    try:
        with paddle_api.preserve_paddle_rng():  # the kernel draws a seed even without dropout
            result = _flash_attention(ones, ones, ones, paddle.zeros([1, 1, 1, 8]), 0.0, dtype)
        return bool(paddle.allclose(result.astype("float32"), ones, atol=0.01))
    except (OSError, RuntimeError, ValueError) as error:
        logger.debug("FlashAttention is not available: %s", error)
        return False
