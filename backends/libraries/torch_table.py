"""Maps nanproof's ops to PyTorch calls, where F is torch.nn.functional. PyTorch uses the NCHW image layout."""

from functools import partial

from .op_call import OpCall, TableEntry, build_entries, build_flattening_entry, build_last_axis_entry

_TO_NCHW, _TO_NHWC = ".permute(0, 3, 1, 2)", ".permute(0, 2, 3, 1)"


def _flatten_padding(padding: list[tuple[int, int]]) -> list[int]:
    return [size for pair in reversed(padding) for size in pair]


def _format_padded_image(op_call: OpCall, fill: str) -> str:
    """Format the image and padding arguments.

    PyTorch's `padding` must be symmetric and, for pooling, at most half the window. Otherwise, F.pad pads with `fill`.
    """
    padding = op_call.attrs["padding"]
    limits = (
        [size // 2 for size in op_call.attrs["window"]] if "window" in op_call.attrs else [max(map(max, padding))] * 2
    )
    if all(before == after <= limit for (before, after), limit in zip(padding, limits, strict=True)):
        return f"x{_TO_NCHW}, padding={[before for before, _ in padding]}"
    return f"F.pad(x{_TO_NCHW}, {_flatten_padding(padding)}, value={fill})"


def _format_pool(name: str, fill: str, op_call: OpCall) -> str:
    return f"F.{name}({_format_padded_image(op_call, fill)}, kernel_size={{window}}, stride={{stride}}){_TO_NHWC}"


def _format_conv2d(activation_template: str, op_call: OpCall) -> str:
    call = f"F.conv2d({_format_padded_image(op_call, '0')}, weight=w.permute(3, 2, 0, 1), stride={{stride}})"
    return activation_template.format(call) + _TO_NHWC


def _format_depthwise_conv2d(activation_template: str, op_call: OpCall) -> str:
    weight = "w.permute(2, 3, 0, 1).flatten(0, 1).unsqueeze(1)"
    image = _format_padded_image(op_call, "0")
    call = f"F.conv2d({image}, weight={weight}, stride={{stride}}, groups={op_call.shape[3]})"
    return activation_template.format(call) + _TO_NHWC


def _format_prelu(op_call: OpCall) -> str:
    op_call.get_scalar("alpha")  # require a scalar: PyTorch reads a tensor as one value per channel
    return "F.prelu(a, alpha.reshape(1))"


def _format_clip(op_call: OpCall) -> str:
    if op_call.operands["low"].ndim or op_call.operands["high"].ndim:
        return "torch.clamp(a, low, high)"
    return "torch.clamp(a, {low}, {high})"


def _format_space_to_batch(op_call: OpCall) -> str:
    block_height, block_width = op_call.attrs["block"]
    padded = f"F.pad(x, {_flatten_padding([*op_call.attrs['padding'], (0, 0)])})"
    blocks = f"{padded}.unflatten(2, (-1, {block_width})).unflatten(1, (-1, {block_height}))"
    return f"{blocks}.permute(2, 4, 0, 1, 3, 5).flatten(0, 2)"


def _format_batch_to_space(op_call: OpCall) -> str:
    (block_height, block_width), ((top, bottom), (left, right)) = op_call.attrs["block"], op_call.attrs["crop"]
    blocks = f"x.unflatten(0, ({block_height}, {block_width}, -1))"
    uncropped = f"{blocks}.permute(2, 3, 0, 4, 1, 5).flatten(3, 4).flatten(1, 2)"
    row_end = op_call.shape[1] * block_height - bottom
    column_end = op_call.shape[2] * block_width - right
    return f"{uncropped}[:, {top}:{row_end}, {left}:{column_end}]"


TABLE: dict[str, TableEntry] = {
    **build_entries(
        "torch.OP(a)",
        """abs negative sign floor ceil round trunc sqrt rsqrt square reciprocal exp exp2 expm1 log log2 log1p sin cos
        tan asin acos atan sinh cosh tanh asinh acosh atanh erf relu sigmoid isnan isinf isfinite identity=clone""",
    ),
    **build_entries("F.OP(a)", "relu6 selu softplus log_sigmoid=logsigmoid gelu silu mish hardswish"),
    **build_entries(
        "torch.OP(a, b)",
        """add subtract multiply divide fmod remainder floor_divide pow hypot logaddexp xlogy atan2 minimum maximum fmin
        fmax equal=eq not_equal less less_equal greater greater_equal""",
    ),
    "astype_int": "a.to(torch.int32)",
    "astype_bool": "a.bool()",
    "clip": _format_clip,
    "nan_to_num": "torch.nan_to_num(a, {nan}, {posinf}, {neginf})",
    "where": "torch.where(condition, a, b)",
    "masked_fill": "torch.masked_fill(a, hidden, {value})",
    "leaky_relu": "F.leaky_relu(a, {alpha})",
    "prelu": _format_prelu,
    "elu": "F.elu(a, {alpha})",
    "gelu_tanh": 'F.gelu(a, approximate="tanh")',
    "lerp": "torch.lerp(a, b, weight)",
    "times_zero": "a * 0",
    "minus_self": "a - a",
    "over_self": "a / a",
    "not_less": "~(a < b)",
    "select_greater": "torch.where(a > b, a, b)",
    # Reductions
    **build_entries("torch.OP(x, {axes})", "sum mean nansum nanmean max=amax min=amin logsumexp any all"),
    **build_entries("torch.OP(x, {axis})", "softmax log_softmax"),
    "var": "torch.var(x, {axes}, correction=0)",
    "prod": build_flattening_entry("torch.prod(X, {axis})", "x.flatten()"),
    "argmax": build_flattening_entry("torch.argmax(X, {axis})", "x.flatten()"),
    "argmin": build_flattening_entry("torch.argmin(X, {axis})", "x.flatten()"),
    "cumulative_sum": build_flattening_entry("torch.cumsum(X, {axis})", "x.flatten()"),
    "layer_norm": build_last_axis_entry("F.layer_norm(x, x.shape[-1:], eps={epsilon})"),
    "rms_norm": build_last_axis_entry("F.rms_norm(x, x.shape[-1:], eps={epsilon})"),
    "vector_norm": "torch.linalg.vector_norm(v, dim=-1)",
    "normalize": "F.normalize(v, dim=-1, eps=0)",
    "safe_normalize": "F.normalize(v, dim=-1, eps={epsilon})",
    "sort": "torch.sort(x).values",
    "top_k": "torch.topk(x, {k}).values",
    "max_pool": partial(_format_pool, "max_pool2d", "-inf"),
    "avg_pool": partial(_format_pool, "avg_pool2d", "0"),
    # Products. The compiler may fuse an activation into the product.
    "matmul": "x @ w",
    "matmul_relu": "F.relu(x @ w)",
    "matmul_relu6": "F.relu6(x @ w)",
    "conv2d": partial(_format_conv2d, "{}"),
    "conv2d_relu": partial(_format_conv2d, "F.relu({})"),
    "conv2d_relu6": partial(_format_conv2d, "F.relu6({})"),
    "depthwise_conv2d": partial(_format_depthwise_conv2d, "{}"),
    "depthwise_conv2d_relu": partial(_format_depthwise_conv2d, "F.relu({})"),
    "depthwise_conv2d_relu6": partial(_format_depthwise_conv2d, "F.relu6({})"),
    "attention": "F.scaled_dot_product_attention(q, k, v, mask, scale={scale})",
    # Data movement. The explicit copies keep these calls from returning views.
    "permute_dims": "x.permute({axes}).contiguous()",
    "reshape": "x.reshape({shape}).clone()",
    "pad": lambda op_call: f"F.pad(x, {_flatten_padding(op_call.attrs['padding'])}, value={{value}})",
    "concat": lambda op_call: f"torch.cat([{', '.join(op_call.operands)}], {{axis}})",
    "space_to_batch": _format_space_to_batch,
    "batch_to_space": _format_batch_to_space,
    "resize_bilinear": f'F.interpolate(x{_TO_NCHW}, {{size}}, mode="bilinear"){_TO_NHWC}',
}
