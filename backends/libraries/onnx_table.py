"""Maps nanproof's ops to ONNX graphs, in the notation of onnx_model.py. ONNX uses the NCHW image layout."""

from functools import partial

from .op_call import OpCall, TableEntry, build_entries, build_flattening_entry

_NCHW_INPUT = "Transpose(x, perm=[0, 3, 1, 2])"
_FLATTENED_INPUT = "Reshape(x, [-1])"
_NO_ACTIVATION, _RELU, _RELU6 = "{}", "Relu({})", "Clip({}, 0.0, 6.0)"


def _format_nhwc_transpose(image: str) -> str:
    return f"Transpose({image}, perm=[0, 2, 3, 1])"


def _flatten_padding(padding: list[tuple[int, int]]) -> list[int]:
    return [before for before, _ in padding] + [after for _, after in padding]


def _format_window_attributes(op_call: OpCall) -> str:
    return f"strides={{stride}}, pads={_flatten_padding(op_call.attrs['padding'])}"


def _format_pool(name: str, extra_attributes: str, op_call: OpCall) -> str:
    return _format_nhwc_transpose(
        f"{name}({_NCHW_INPUT}, kernel_shape={{window}}, {_format_window_attributes(op_call)}{extra_attributes})"
    )


def _format_conv2d(activation_template: str, op_call: OpCall) -> str:
    return _format_nhwc_transpose(
        activation_template.format(
            f"Conv({_NCHW_INPUT}, Transpose(w, perm=[3, 2, 0, 1]), {_format_window_attributes(op_call)})"
        )
    )


def _format_depthwise_conv2d(activation_template: str, op_call: OpCall) -> str:
    height, width, channels, _ = op_call.operands["w"].shape
    weight = f"Reshape(Transpose(w, perm=[2, 3, 0, 1]), [-1, 1, {height}, {width}])"
    return _format_nhwc_transpose(
        activation_template.format(
            f"Conv({_NCHW_INPUT}, {weight}, {_format_window_attributes(op_call)}, group={channels})"
        )
    )


def _format_normalization(name: str, op_call: OpCall) -> str:
    op_call.require_last_axis()
    return f"{name}(x, ones({op_call.shape[-1]}), epsilon={{epsilon}})"


def _format_space_to_batch(op_call: OpCall) -> str:
    (batch, height, width, channels), (block_height, block_width) = op_call.shape, op_call.attrs["block"]
    padding = op_call.attrs["padding"]
    rows, columns = (height + sum(padding[0])) // block_height, (width + sum(padding[1])) // block_width
    padded = f"Pad(x, {_flatten_padding([(0, 0), *padding, (0, 0)])})"
    blocks = f"Reshape({padded}, {[batch, rows, block_height, columns, block_width, channels]})"
    return f"Reshape(Transpose({blocks}, perm=[2, 4, 0, 1, 3, 5]), {[-1, rows, columns, channels]})"


def _format_batch_to_space(op_call: OpCall) -> str:
    (_, height, width, channels), (block_height, block_width) = op_call.shape, op_call.attrs["block"]
    (top, bottom), (left, right) = op_call.attrs["crop"]
    split_batch = f"Reshape(x, {[block_height, block_width, -1, height, width, channels]})"
    blocks = f"Transpose({split_batch}, perm=[2, 3, 0, 4, 1, 5])"
    uncropped = f"Reshape({blocks}, {[-1, height * block_height, width * block_width, channels]})"
    return f"Slice({uncropped}, {[top, left]}, {[height * block_height - bottom, width * block_width - right]}, [1, 2])"


def _format_resize_bilinear(op_call: OpCall) -> str:
    sizes = [op_call.shape[0], op_call.shape[3], *op_call.attrs["size"]]
    return _format_nhwc_transpose(f'Resize({_NCHW_INPUT}, None, None, {sizes}, mode="linear")')


def _format_attention(op_call: OpCall) -> str:
    """Format an Attention node, which requires a head axis: insert one unless the operands have rank 4."""
    q, k, v, mask = (f"Unsqueeze({name}, [-3])" for name in ("q", "k", "v", "mask"))
    if len(op_call.shape) == 4:
        return "Attention(q, k, v, mask, scale={scale})"
    return f"Squeeze(Attention({q}, {k}, {v}, {mask}, scale={{scale}}), [-3])"


TABLE: dict[str, TableEntry] = {
    **build_entries(
        "OP(a)",
        """abs=Abs negative=Neg sign=Sign floor=Floor ceil=Ceil round=Round sqrt=Sqrt reciprocal=Reciprocal exp=Exp
        log=Log sin=Sin cos=Cos tan=Tan asin=Asin acos=Acos atan=Atan sinh=Sinh cosh=Cosh tanh=Tanh asinh=Asinh
        acosh=Acosh atanh=Atanh erf=Erf relu=Relu selu=Selu sigmoid=Sigmoid softplus=Softplus gelu=Gelu mish=Mish
        hardswish=HardSwish isnan=IsNaN isinf=IsInf""",
    ),
    **build_entries(
        "OP(a, b)",
        """add=Add subtract=Sub multiply=Mul divide=Div pow=Pow minimum=Min maximum=Max equal=Equal less=Less
        less_equal=LessOrEqual greater=Greater greater_equal=GreaterOrEqual""",
    ),
    "not_equal": "Not(Equal(a, b))",
    "fmod": "Mod(a, b, fmod=1)",
    "square": "Pow(a, 2.0)",
    "astype_int": "Cast(a, to=6)",
    "astype_bool": "Cast(a, to=9)",
    "clip": "Clip(a, {low}, {high})",
    "relu6": _RELU6.format("a"),
    "where": "Where(condition, a, b)",
    "masked_fill": "Where(hidden, value, a)",
    "leaky_relu": "LeakyRelu(a, alpha={alpha})",
    "prelu": "PRelu(a, alpha)",
    "elu": "Elu(a, alpha={alpha})",
    "gelu_tanh": 'Gelu(a, approximate="tanh")',
    "silu": "Mul(a, Sigmoid(a))",  # the form that exporters emit; the optimizer fuses it
    "times_zero": "Mul(a, 0.0)",
    "minus_self": "Sub(a, a)",
    "over_self": "Div(a, a)",
    "not_less": "Not(Less(a, b))",
    "select_greater": "Where(Greater(a, b), a, b)",
    # Reductions
    **build_entries(
        "ReduceOP(x, {axes}, keepdims=0)", "sum=Sum mean=Mean prod=Prod max=Max min=Min logsumexp=LogSumExp"
    ),
    **build_entries("OP(x, axis={axis})", "softmax=Softmax log_softmax=LogSoftmax"),
    "argmax": build_flattening_entry("ArgMax(X, axis={axis}, keepdims=0)", _FLATTENED_INPUT),
    "argmin": build_flattening_entry("ArgMin(X, axis={axis}, keepdims=0)", _FLATTENED_INPUT),
    "cumulative_sum": build_flattening_entry("CumSum(X, {axis})", _FLATTENED_INPUT),
    "layer_norm": partial(_format_normalization, "LayerNormalization"),
    "rms_norm": partial(_format_normalization, "RMSNormalization"),
    "vector_norm": "ReduceL2(v, [-1], keepdims=0)",
    "normalize": "LpNormalization(v)",
    "sort": lambda op_call: f"TopK(x, [{op_call.shape[-1]}], largest=0)",
    "top_k": "TopK(x, [{k}])",
    "max_pool": partial(_format_pool, "MaxPool", ""),
    "avg_pool": partial(_format_pool, "AveragePool", ", count_include_pad=1"),
    # Products. The optimizer may fuse an activation into the product.
    "matmul": "MatMul(x, w)",
    "matmul_relu": _RELU.format("MatMul(x, w)"),
    "matmul_relu6": _RELU6.format("MatMul(x, w)"),
    "conv2d": partial(_format_conv2d, _NO_ACTIVATION),
    "conv2d_relu": partial(_format_conv2d, _RELU),
    "conv2d_relu6": partial(_format_conv2d, _RELU6),
    "depthwise_conv2d": partial(_format_depthwise_conv2d, _NO_ACTIVATION),
    "depthwise_conv2d_relu": partial(_format_depthwise_conv2d, _RELU),
    "depthwise_conv2d_relu6": partial(_format_depthwise_conv2d, _RELU6),
    "attention": _format_attention,
    # Data movement
    "permute_dims": "Transpose(x, perm={axes})",
    "reshape": "Reshape(x, {shape})",
    "pad": lambda op_call: f"Pad(x, {_flatten_padding(op_call.attrs['padding'])}, {{value}})",
    "concat": lambda op_call: f"Concat({', '.join(op_call.operands)}, axis={{axis}})",
    "space_to_batch": _format_space_to_batch,
    "batch_to_space": _format_batch_to_space,
    "resize_bilinear": _format_resize_bilinear,
}
