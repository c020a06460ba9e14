"""Counts a torch module by watching the operators of one call."""

from __future__ import annotations

import contextlib
import math
import re
from typing import Any, Callable, Iterator

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from percore_workers.counts.formulas import Counts

NAMES = {
    torch.float64: "fp64",
    torch.float32: "fp32",
    torch.float16: "fp16",
    torch.bfloat16: "bf16",
}

_SELECTS_BY_VALUE = ("nonzero", "masked_select", "_unique2")
_PRODUCTS = ("mm", "bmm", "mv", "dot", "_int_mm")
_PRODUCTS_WITH_BIAS = ("addmm", "baddbmm", "addmv")  # Their first argument is the bias.
_ELEMENTWISE = set(
    "add sub rsub mul div neg pow sqrt rsqrt reciprocal exp exp2 expm1 log log2 log1p sin cos erf "
    "tanh sigmoid gelu silu mish elu softplus hardswish hardsigmoid leaky_relu "
    "_prelu_kernel".split()
)
_FREE = set(
    "relu hardtanh clamp clamp_min clamp_max threshold abs sign max min amax amin maximum minimum "
    "argmax argmin sort topk max_pool2d_with_indices max_pool3d_with_indices adaptive_max_pool2d "
    "eq ne lt le gt ge isnan isinf any all where masked_fill logical_not logical_and logical_or "
    "floor ceil round trunc cat stack clone copy _to_copy _unsafe_view embedding index index_put "
    "index_select gather scatter repeat repeat_interleave roll flip tril triu constant_pad_nd "
    "reflection_pad1d reflection_pad2d replication_pad2d pixel_shuffle pixel_unshuffle im2col "
    "upsample_nearest1d upsample_nearest2d unsafe_split unsafe_chunk lift_fresh_copy transpose t "
    "squeeze unsqueeze empty empty_like empty_strided new_empty zeros zeros_like new_zeros ones "
    "ones_like new_ones full full_like new_full fill zero arange scalar_tensor eye".split()
)


def summary(counts: Counts, module: Any) -> dict[str, Any]:
    """Return a result's `complexity`. Parameters are unknown if they are frozen or packed."""
    # Shared parameters count once, even if they are two objects on the same memory.
    weights = module.parameters()
    distinct = {(weight.data_ptr() or id(weight), weight.numel()) for weight in weights}
    params = sum(size for _, size in distinct)
    frozen = isinstance(module, torch.jit.ScriptModule) and not hasattr(module, "training")
    return counts.summary(None if frozen or counts.packed_weights else params)


def count(call: Callable[[], Any]) -> Counts:
    """Run `call` once, and count the operations of the torch operators that it uses."""
    with torch.no_grad(), _unfused(), _OperatorCounter() as counter:
        call()
    counts: Counts = counter.counts
    return counts


@contextlib.contextmanager
def _unfused() -> Iterator[None]:
    """Switch off the fused kernels for encoder layers and RNNs, which hide their products."""
    mha = getattr(torch.backends, "mha", None)
    before = (
        torch.backends.mkldnn.enabled,
        torch.backends.cudnn.enabled,
        mha and mha.get_fastpath_enabled(),
    )

    def use(mkldnn: Any, cudnn: Any, fast_path: Any) -> None:
        torch.backends.mkldnn.enabled, torch.backends.cudnn.enabled = mkldnn, cudnn
        if mha:
            mha.set_fastpath_enabled(fast_path)

    use(False, False, False)
    try:
        yield
    finally:
        use(*before)


class _OperatorCounter(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.counts = Counts()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        composite = torch._C.DispatchKey.CompositeImplicitAutograd
        if torch.is_inference_mode_enabled() and func.has_kernel_for_dispatch_key(composite):
            with self:  # In that mode, `linear` and its like arrive whole.
                return func.decompose(*args, **(kwargs or {}))
        result = func(*args, **(kwargs or {}))
        out = result[0] if isinstance(result, (tuple, list)) and result else result
        name = func.overloadpacket.__name__.rstrip("_")
        if isinstance(out, torch.Tensor) and not func.is_view:
            counted = False
            if func.namespace == "quantized":
                self.counts.packed_weights = True
                counted = _count_quantised(self.counts, name, args, out)
            elif func.namespace == "aten":
                names = (argument.name for argument in func._schema.arguments)
                named = dict(zip(names, args), **(kwargs or {}))
                counted = _count_operator(self.counts, name, args, named, out)
            if not counted:
                self.counts.packed_weights |= "quantize" in name
                self.counts.uncovered.add(f"{func.namespace}.{name}")
        return result


def _count_quantised(counts: Counts, name: str, args: Any, out: Any) -> bool:
    """Add a quantised operator to `counts`, and return whether there is a formula for it."""
    if name in ("linear", "linear_relu", "linear_dynamic", "linear_relu_dynamic"):
        counts.product(out.numel(), args[0].shape[-1], "int8", args[1].unpack()[1] is not None)
    elif re.fullmatch(r"conv\dd(_relu)?", name):
        weight, bias = args[1].unpack()
        counts.product(out.numel(), math.prod(weight.shape[1:]), "int8", bias is not None)
    else:
        return False
    return True


def _count_operator(counts: Counts, name: str, args: Any, named: dict[str, Any], out: Any) -> bool:
    """Add an ATen operator to `counts`, and return whether there is a formula for it."""
    size, precision = out.numel(), NAMES.get(out.dtype, "int8")
    if name in _PRODUCTS:
        counts.product(size, args[0].shape[-1], precision)
    elif name in _PRODUCTS_WITH_BIAS:
        counts.product(size, args[1].shape[-1], precision, bias=True)
    elif name in ("convolution", "_convolution"):
        positions = args[0].numel() if named["transposed"] else size
        counts.product(positions, math.prod(named["weight"].shape[1:]), precision)
        if named["bias"] is not None:
            counts.flops += size
    elif name.startswith("_scaled_dot_product"):
        query, key, value = args[:3]
        masked = any(named.get(parameter) is not None for parameter in ("attn_mask", "attn_bias"))
        queries = math.prod(query.shape[:-1])
        counts.attention(queries, key.shape[-2], key.shape[-1], value.shape[-1], precision, masked)
    elif name in _SELECTS_BY_VALUE:
        return False
    elif name in _FREE or not out.is_floating_point():
        pass
    elif name in _ELEMENTWISE:
        counts.flops += size
    elif name in ("_softmax", "_safe_softmax", "_log_softmax"):
        counts.softmax(size, out.shape[args[1]] if out.dim() else 1)
    elif name in ("native_layer_norm", "native_group_norm"):
        group = math.prod(args[1]) if "layer" in name else size // (named["N"] * named["group"])
        affine = sum(named[parameter] is not None for parameter in ("weight", "bias"))
        counts.layer_norm(size, group, affine)
    elif "batch_norm" in name and not named.get("training"):
        counts.flops += 2 * size
    elif name == "sum":
        counts.flops += args[0].numel() - size
    elif name == "mean" or name.startswith("_adaptive_avg_pool"):
        counts.flops += args[0].numel()
    elif name in ("avg_pool2d", "avg_pool3d"):
        counts.flops += size * math.prod((list(args[1]) * 3)[: int(name[-2])])
    else:
        return False
    return True
