"""Serializes an expression such as `Clip(MatMul(x, w), 0.0, 6.0)` as an ONNX model, without the `onnx` package.

A call is a node, and its keyword arguments are attributes. A positional integer or list of integers is an int64
constant, a float or `ones(N)` is a constant of the model's float type, and None is an omitted optional input.
The protobuf field numbers are from onnx/onnx.proto.
"""

import ast
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..ir.arrays import Array

OUTPUT_NAME = "y"

_IR_VERSION, _OPSET = 10, 20
_MIN_OPSET_BY_OP = {"RMSNormalization": 23, "Attention": 23}
_ELEMENT_TYPES = {"float32": 1, "int32": 6, "int64": 7, "bool": 9, "float16": 10}
_TWO_OUTPUT_OPS = ("TopK",)  # ONNX requires a second output for these ops; it is unused
_FLOAT, _INT, _STRING, _INTS = 1, 2, 3, 7  # AttributeProto.AttributeType values


def build_onnx_model(code: str, inputs: Mapping[str, Array], float_type: type[np.floating]) -> bytes:
    graph = _GraphBuilder(float_type)
    graph.add_node(ast.parse(code, mode="eval").body, OUTPUT_NAME)
    fields = [*graph.fields, _encode_field(2, "nanproof"), _encode_field(12, _encode_field(1, OUTPUT_NAME))]
    fields += (_encode_field(11, _encode_value_info(name, array)) for name, array in inputs.items())
    return (
        _encode_field(1, _IR_VERSION)
        + _encode_field(7, b"".join(fields))
        + _encode_field(8, _encode_field(2, graph.opset))
    )


class _GraphBuilder:
    def __init__(self, float_type: type[np.floating]) -> None:
        self._float_type = float_type
        self.fields: list[bytes] = []
        self.opset = _OPSET

    def add_node(self, call: ast.expr, output: str = "") -> str:
        """Add a node for `call`, and return the name of its output."""
        assert isinstance(call, ast.Call)
        op_type = ast.unparse(call.func)
        self.opset = max(self.opset, _MIN_OPSET_BY_OP.get(op_type, 0))
        parts = [_encode_field(1, self._add_input(argument)) for argument in call.args]
        output = output or self._allocate_name()
        parts += [_encode_field(2, output), _encode_field(4, op_type)]
        if op_type in _TWO_OUTPUT_OPS:
            parts.append(_encode_field(2, f"{output}_unused"))
        parts += (
            _encode_field(5, _encode_attribute(str(keyword.arg), _parse_literal(keyword.value)))
            for keyword in call.keywords
        )
        self.fields.append(_encode_field(1, b"".join(parts)))
        return output

    def _add_input(self, argument: ast.expr) -> str:
        match argument:
            case ast.Constant(None):
                return ""
            case ast.Name(name) if name not in ("inf", "nan"):
                return name
            case ast.Call(ast.Name("ones"), [size]):
                return self._add_constant(np.ones(_parse_literal(size), self._float_type))
            case ast.Call():
                return self.add_node(argument)
        value = _parse_literal(argument)
        return self._add_constant(np.array(value, self._float_type if isinstance(value, float) else np.int64))

    def _add_constant(self, array: Array) -> str:
        name = self._allocate_name()
        parts = [_encode_field(1, size) for size in array.shape]
        parts += [
            _encode_field(2, _ELEMENT_TYPES[array.dtype.name]),
            _encode_field(8, name),
            _encode_field(9, array.tobytes()),
        ]
        self.fields.append(_encode_field(5, b"".join(parts)))
        return name

    def _allocate_name(self) -> str:
        return f"t{len(self.fields)}"


def _parse_literal(node: ast.expr) -> Any:
    text = ast.unparse(node)
    return float(text) if text in ("inf", "-inf", "nan") else ast.literal_eval(node)


def _encode_attribute(name: str, value: float | str | list[int]) -> bytes:
    if isinstance(value, float):
        kind, encoded = _FLOAT, _encode_field(2, value)
    elif isinstance(value, int):
        kind, encoded = _INT, _encode_field(3, value)
    elif isinstance(value, str):
        kind, encoded = _STRING, _encode_field(4, value)
    else:
        kind, encoded = _INTS, b"".join(_encode_field(8, item) for item in value)
    return _encode_field(1, name) + encoded + _encode_field(20, kind)


def _encode_value_info(name: str, array: Array) -> bytes:
    shape = b"".join(_encode_field(1, _encode_field(1, size)) for size in array.shape)
    tensor_type = _encode_field(1, _ELEMENT_TYPES[array.dtype.name]) + _encode_field(2, shape)
    return _encode_field(1, name) + _encode_field(2, _encode_field(1, tensor_type))


def _encode_field(field_number: int, value: float | str | bytes) -> bytes:
    """Encode one field in protobuf wire format."""
    if isinstance(value, int):
        return _encode_varint(field_number << 3) + _encode_varint(value % 2**64)
    if isinstance(value, float):
        return _encode_varint(field_number << 3 | 5) + struct.pack("<f", value)
    data = value.encode() if isinstance(value, str) else value
    return _encode_varint(field_number << 3 | 2) + _encode_varint(len(data)) + data


def _encode_varint(value: int) -> bytes:
    data = bytearray()
    while value >= 0x80:
        data.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*data, value])
