"""Builds a LibraryJob from op calls, using the library's op table."""

import math
from collections.abc import Sequence
from typing import Any

from ..ir.arrays import NUMPY_TYPES, Dtype
from . import onnx_table, tfjs_table, torch_table
from .job import Call, LibraryJob, Tensor
from .names import JAVASCRIPT, ORT, ORT_WEB, PYTHON, TFJS, TORCH, TORCH_COMPILE, Flags, Library
from .onnx_model import build_onnx_model
from .op_call import OpCall, OpTable, UnsupportedOpError, find_tensor_operands, format_literal, generate_call_code

TABLES: dict[str, OpTable] = {
    TFJS: tfjs_table.TABLE,
    ORT_WEB: onnx_table.TABLE,
    ORT: onnx_table.TABLE,
    TORCH: torch_table.TABLE,
    TORCH_COMPILE: torch_table.TABLE,
}


def build_library_job(
    library: Library, op_calls: Sequence[OpCall], dtype: Dtype, *, uniform_shapes: bool
) -> LibraryJob:
    try:
        calls = [_build_call(library, op_call, dtype) for op_call in op_calls]
        flags = _build_tfjs_flags(library, dtype, uniform_shapes) if library.kernel == TFJS else {}
    except UnsupportedOpError as error:
        return LibraryJob([], unsupported_reason=f"{library.title} {error}")
    needs_f16 = dtype == "f16" and library.kernel == ORT_WEB and not library.is_cpu_backend
    return LibraryJob(calls, flags, ["shader-f16"] if needs_f16 else [])


def _build_call(library: Library, op_call: OpCall, dtype: Dtype) -> Call:
    if library.path:
        return _build_adapter_call(library, op_call)
    code = generate_call_code(op_call, TABLES[library.kernel], JAVASCRIPT if library.kernel == TFJS else PYTHON)
    arrays = find_tensor_operands(code, op_call)
    if library.kernel == TFJS:  # its tensors are f32 regardless of the texture format
        arrays = {name: x if x.dtype == bool else x.astype("float32") for name, x in arrays.items()}
    model = build_onnx_model(code, arrays, NUMPY_TYPES[dtype]) if library.kernel in (ORT, ORT_WEB) else b""
    return Call(op_call.op, {name: Tensor.from_array(array) for name, array in arrays.items()}, code, model)


def _build_adapter_call(library: Library, op_call: OpCall) -> Call:
    attrs: dict[str, Any] = dict(op_call.attrs)
    for name, attr in op_call.attribute_operands.items():
        value = op_call.get_scalar(name)
        attrs[attr] = value if math.isfinite(value) or not library.is_in_browser else format_literal(value, JAVASCRIPT)
    inputs = {
        name: Tensor.from_array(array)
        for name, array in op_call.operands.items()
        if name not in op_call.attribute_operands
    }
    return Call(op_call.op, inputs, attrs=attrs)


def _build_tfjs_flags(library: Library, dtype: Dtype, uniform_shapes: bool) -> Flags:
    flags: Flags = {}
    if dtype == "f16":
        if not library.is_tfjs_webgl:
            raise UnsupportedOpError("supports f16 only on WebGL, as half-float textures")
        flags |= {"WEBGL_FORCE_F16_TEXTURES": True, "WEBGL_RENDER_FLOAT32_ENABLED": False}
    if uniform_shapes and library.is_tfjs_webgl:
        flags["WEBGL_USE_SHAPES_UNIFORMS"] = True
    return flags
