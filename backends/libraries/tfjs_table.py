"""Maps nanproof's ops to TensorFlow.js calls. Both use the NHWC image layout."""

from functools import partial

from .op_call import (
    OpCall,
    TableEntry,
    UnsupportedOpError,
    build_entries,
    build_flattening_entry,
    build_last_axis_entry,
    format_literal,
)

_FLATTENED_INPUT = "tf.reshape(x, [-1])"


def _format_explicit_padding(op_call: OpCall) -> str:
    return format_literal([(0, 0), *op_call.attrs["padding"], (0, 0)], "js")


def _format_padding(op_call: OpCall) -> str:
    return _format_explicit_padding(op_call) if any(map(any, op_call.attrs["padding"])) else '"valid"'


def _format_elu(op_call: OpCall) -> str:
    if op_call.get_scalar("alpha") != 1:
        raise UnsupportedOpError("supports elu only with alpha = 1")
    return "tf.elu(a)"


def _format_avg_pool(op_call: OpCall) -> str:
    """Pad explicitly: tf.avgPool excludes its padding from the divisor, but `avg_pool` counts padding as zeros."""
    image = f"tf.pad(x, {_format_explicit_padding(op_call)})" if any(map(any, op_call.attrs["padding"])) else "x"
    return f'tf.avgPool({image}, {{window}}, {{stride}}, "valid")'


def _format_fused_convolution(name: str, activation: str, op_call: OpCall) -> str:
    fields = f'x, filter: w, strides: {{stride}}, pad: {_format_padding(op_call)}, activation: "{activation}"'
    return "tf.fused." + name + "({{" + fields + "}})"


TABLE: dict[str, TableEntry] = {
    **build_entries(
        "tf.OP(a)",
        """abs negative=neg sign floor ceil round sqrt rsqrt square reciprocal exp expm1 log log1p sin cos tan asin acos
        atan sinh cosh tanh asinh acosh atanh erf relu relu6 selu sigmoid softplus log_sigmoid=logSigmoid isnan=isNaN
        isinf=isInf isfinite=isFinite""",
    ),
    **build_entries(
        "tf.OP(a, b)",
        """add subtract=sub multiply=mul divide=div squared_difference=squaredDifference remainder=mod pow atan2 minimum
        floor_divide=floorDiv maximum equal not_equal=notEqual less less_equal=lessEqual greater
        greater_equal=greaterEqual""",
    ),
    "astype_int": 'tf.cast(a, "int32")',
    "astype_bool": 'tf.cast(a, "bool")',
    "clip": "tf.clipByValue(a, {low}, {high})",
    "where": "tf.where(condition, a, b)",
    "masked_fill": "tf.where(hidden, value, a)",
    "leaky_relu": "tf.leakyRelu(a, {alpha})",
    "prelu": "tf.prelu(a, alpha)",
    "elu": _format_elu,
    "times_zero": "tf.mul(a, 0)",
    "minus_self": "tf.sub(a, a)",
    "over_self": "tf.div(a, a)",
    "not_less": "tf.logicalNot(tf.less(a, b))",
    "select_greater": "tf.where(tf.greater(a, b), a, b)",
    # Reductions
    **build_entries("tf.OP(x, {axes})", "sum mean prod max min logsumexp=logSumExp"),
    **build_entries('tf.OP(tf.cast(x, "bool"), {axes})', "any all"),
    "var": "tf.moments(x, {axes}).variance",
    "vector_norm": 'tf.norm(v, "euclidean", -1)',
    "argmax": build_flattening_entry("tf.argMax(X, {axis})", _FLATTENED_INPUT),
    "argmin": build_flattening_entry("tf.argMin(X, {axis})", _FLATTENED_INPUT),
    "cumulative_sum": build_flattening_entry("tf.cumsum(X, {axis})", _FLATTENED_INPUT),
    "softmax": build_last_axis_entry("tf.softmax(x)"),
    "log_softmax": build_last_axis_entry("tf.logSoftmax(x)"),
    "top_k": "tf.topk(x, {k}).values",
    # TensorFlow.js pooling is intended to skip NaN, so it is also tested against the NaN-skipping ops.
    "max_pool": lambda op_call: f"tf.maxPool(x, {{window}}, {{stride}}, {_format_padding(op_call)})",
    "nanmax_pool": lambda op_call: (
        f"tf.maxPoolWithArgmax(x, {{window}}, {{stride}}, {_format_padding(op_call)}).result"
    ),
    "nanargmax_pool": lambda op_call: (
        f"tf.maxPoolWithArgmax(x, {{window}}, {{stride}}, {_format_padding(op_call)}).indexes"
    ),
    "avg_pool": _format_avg_pool,
    # Products
    "matmul": "tf.matMul(x, w)",
    "matmul_relu": 'tf.fused.matMul({{a: x, b: w, activation: "relu"}})',
    "matmul_relu6": 'tf.fused.matMul({{a: x, b: w, activation: "relu6"}})',
    "conv2d": lambda op_call: f"tf.conv2d(x, w, {{stride}}, {_format_padding(op_call)})",
    "conv2d_relu": partial(_format_fused_convolution, "conv2d", "relu"),
    "conv2d_relu6": partial(_format_fused_convolution, "conv2d", "relu6"),
    "depthwise_conv2d": lambda op_call: f"tf.depthwiseConv2d(x, w, {{stride}}, {_format_padding(op_call)})",
    "depthwise_conv2d_relu": partial(_format_fused_convolution, "depthwiseConv2d", "relu"),
    "depthwise_conv2d_relu6": partial(_format_fused_convolution, "depthwiseConv2d", "relu6"),
    # Data movement
    "permute_dims": "tf.transpose(x, {axes})",
    "reshape": "tf.reshape(x, {shape})",
    "pad": "tf.pad(x, {padding}, {value})",
    "concat": lambda op_call: f"tf.concat([{', '.join(op_call.operands)}], {{axis}})",
    "space_to_batch": "tf.spaceToBatchND(x, {block}, {padding})",
    "batch_to_space": "tf.batchToSpaceND(x, {block}, {crop})",
    "resize_bilinear": "tf.image.resizeBilinear(x, {size}, false, true)",
}
