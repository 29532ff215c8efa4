"""Decodes a capture's raw data into the inputs that its shader declares."""

from dataclasses import dataclass, field
from math import prod

import numpy as np

from ....backends.errors import InputError
from ....backends.ir.arrays import Array, Shape
from ....backends.job import Language
from ....backends.shader.frontend.tokens import Source
from ....backends.shader.semantics.function_interface import FunctionInterface
from ....backends.shader.semantics.interface_variables import InterfaceVariable
from ....backends.shader.semantics.module import Module
from ....backends.shader.semantics.resolver import Resolver, get_integer_attribute
from ....backends.shader.semantics.target_function import select_target_function
from ...shaders.files import create_bundled_includer
from ...shaders.launches import MAX_VALUES
from .recording import BindingSize, CapturedData, DispatchCapture, DrawCapture, NoCapture
from .sampler_stubs import (
    SAMPLER_STUBS_FILE,
    generate_sampler_stubs,
    get_stub_value,
    needs_sampler_stubs,
    strip_sampler_precisions,
)

QUAD_SHAPE = (2, 2, 4)


@dataclass
class CapturedCase:
    """A capture, converted to the fields of a case file."""

    language: Language
    shader: str
    entry: str
    result: str
    shape: Shape
    inputs: dict[str, Array] = field(default_factory=dict)
    tensors: set[str] = field(default_factory=set)  # inputs that need a .npy file to preserve their shapes
    workgroups: Shape = ()
    defines: dict[str, str] = field(default_factory=dict)
    with_files: dict[str, str] = field(default_factory=dict)
    is_f16: bool = False
    notes: list[str] = field(default_factory=list)

    def set_input(self, variable: InterfaceVariable, values: Array) -> None:
        self.inputs[variable.name] = values
        if variable.role in ("buffer", "texture", "varying") and values.ndim > len(variable.type.shape):
            self.tensors.add(variable.name)


def decode_capture(capture: NoCapture | DispatchCapture | DrawCapture | None) -> CapturedCase:
    if capture is None:
        raise InputError("its inputs were not captured")
    if isinstance(capture, NoCapture):
        raise InputError(capture.reason)
    captured = _decode_dispatch(capture) if isinstance(capture, DispatchCapture) else _decode_draw(capture)
    if capture.cleaned:
        captured.notes.append("Input NaN or Inf values unrelated to the finding were replaced by finite values.")
    return captured


def _reflect_interface(captured: CapturedCase) -> FunctionInterface:
    """Return the interface of the captured entry point. Reject any #include, which would read a local file."""
    texts = {**captured.with_files, f"shader.{captured.language}": captured.shader}
    sources = [Source.from_text(name, text) for name, text in texts.items()]
    resolver = Resolver(Module(sources, captured.language, captured.defines, create_bundled_includer({})))
    entry_point = select_target_function(resolver.module, entry=captured.entry, op="", skips_entry_points=False)[0]
    return FunctionInterface(resolver, entry_point)


def _decode_dispatch(capture: DispatchCapture) -> CapturedCase:
    captured = CapturedCase("wgsl", capture.shader, capture.entry, capture.result, (), workgroups=capture.workgroups)
    interface = _reflect_interface(captured)
    bindings: list[CapturedData | BindingSize] = [*capture.sizes, *capture.parts]
    bindings_by_name = {binding.name: binding for binding in bindings}
    for variable in interface.inputs:
        binding = bindings_by_name.get(variable.symbol.name)
        is_result = variable.symbol.name == capture.result
        if variable.role == "override":
            key = (
                variable.name
                if variable.name in capture.constants
                else str(get_integer_attribute(variable.symbol.declaration, "id"))
            )
            if key in capture.constants:
                captured.set_input(variable, np.array(capture.constants[key]))
        elif binding is None:
            raise InputError(f"{variable.name} could not be captured")
        elif variable.role == "texture" and is_result:
            captured.shape = (binding.height, binding.width, 4)
        elif variable.role == "texture":
            captured.set_input(variable, _decode_texture(binding))
        elif variable.is_read or variable.lengths or is_result:
            captured.set_input(variable, _decode_buffer(variable, binding))
            if is_result and variable.type.is_float:
                captured.shape = (captured.inputs[variable.name].size,)
    if not captured.shape:
        raise InputError(f"a case's result must be declared as floats, and {capture.result} is not")
    return captured


def _check_value_count(name: str, value_count: int) -> None:
    if not 1 <= value_count <= MAX_VALUES:
        raise InputError(f"{name} has {value_count:,} values, but a case's input must have 1 to {MAX_VALUES:,}")


def _decode_buffer(variable: InterfaceVariable, binding: CapturedData | BindingSize) -> Array:
    """Decode `variable` from `binding`. An unread buffer is zero-filled, so its unwritten elements do not fail."""
    size = len(binding.data) if isinstance(binding, CapturedData) else binding.bytes
    item_size = np.dtype(variable.dtype).itemsize
    length = 1
    if not variable.is_sized:
        _check_value_count(variable.name, prod(variable.shape))
        first_element_end = (int(variable.compute_offsets(1).max()) + 1) * item_size
        length = (size - first_element_end) // variable.strides[0] + 1
    _check_value_count(variable.name, prod(variable.resolve_shape(length)))
    if isinstance(binding, BindingSize):
        return np.zeros(variable.resolve_shape(length), variable.dtype)
    offsets = variable.compute_offsets(length)
    if offsets.max() >= size // item_size:
        raise InputError(f"the capture of {variable.name} is truncated")
    return np.asarray(np.frombuffer(binding.data, variable.dtype, size // item_size)[offsets])


def _decode_texture(texture: CapturedData | BindingSize) -> Array:
    shape = (texture.height, texture.width, 4)
    _check_value_count(texture.name, prod(shape))
    if isinstance(texture, BindingSize):
        return np.zeros(shape, np.float32)
    return _decode_array(texture, np.float32, shape)


def _decode_array(part: CapturedData, dtype: type[np.generic], shape: Shape) -> Array:
    if len(part.data) != prod(shape) * np.dtype(dtype).itemsize:
        raise InputError(f"the capture of {part.name} does not have the shape {list(shape)}")
    return np.frombuffer(part.data, dtype).reshape(shape)


def _decode_draw(capture: DrawCapture) -> CapturedCase:
    captured = CapturedCase("glsl", capture.shader, "main", "", QUAD_SHAPE, is_f16=capture.half)
    try:
        interface = _reflect_interface(captured)
    except InputError as error:
        if not needs_sampler_stubs(error):
            raise
        captured.shader = strip_sampler_precisions(capture.shader)
        captured.with_files = {SAMPLER_STUBS_FILE: generate_sampler_stubs()}
        interface = _reflect_interface(captured)
    captured.result = _find_output_name(interface, capture.location)
    captured.defines = {
        name: text
        for name, text in _build_builtin_defines(capture).items()
        if name in interface.reachability.external_names
    }
    if captured.defines:
        interface = _reflect_interface(captured)
    textures, varyings = ({part.name: part for part in parts} for parts in (capture.parts, capture.varyings))
    uniforms = {part.name: part for part in capture.uniforms}
    for variable in filter(interface.needs_value, interface.inputs):
        if variable.role == "texture":
            # A texture that the app's compiler optimized out was not captured.
            texture = textures.get(variable.name) or BindingSize(variable.name, 0, 1, 1)
            captured.set_input(variable, _decode_texture(texture))
        elif variable.role == "varying":
            captured.set_input(variable, _decode_varying(variable, varyings))
        elif (stub_value := get_stub_value(variable)) is not None:
            captured.set_input(variable, np.array(stub_value))
            captured.notes.append(
                f"{variable.name} is not a 2-D float texture, so every lookup in it gives {stub_value:g}."
            )
        else:
            captured.set_input(variable, _decode_uniform(variable, uniforms))
    for name in varyings:
        if name in captured.inputs and not np.isfinite(captured.inputs[name]).all():
            captured.notes.append(f"The varying {name} is not finite, so look at the vertex shader and its attributes.")
    return captured


def _find_output_name(interface: FunctionInterface, location: int) -> str:
    def parse_location(variable: InterfaceVariable) -> int:
        tokens = [token.text for token in variable.symbol.declaration.iter_tokens()]
        location_text = tokens[tokens.index("location") + 2] if "location" in tokens else ""
        return int(location_text) if location_text.isdecimal() else 0

    outputs = [variable for variable in interface.outputs if variable.role == "output"]
    return next((variable.name for variable in outputs if parse_location(variable) == location), "")


def _build_builtin_defines(capture: DrawCapture) -> dict[str, str]:
    """Return macros that restore the captured fragment built-ins. A case draws a front-facing quad at the origin."""
    left, bottom = (coordinate - coordinate % 2 for coordinate in capture.texel)
    return {
        "gl_FragCoord": "vec4(gl_FragCoord.xy + vec2({}, {}), {!r}, {!r})".format(left, bottom, *capture.depth),
        "gl_FrontFacing": "true" if capture.front else "false",
        "gl_PointCoord": "vec2({!r}, {!r})".format(*capture.point),
    }


def _decode_varying(variable: InterfaceVariable, varyings: dict[str, CapturedData]) -> Array:
    if variable.name not in varyings:
        raise InputError(f"the varying {variable.name} could not be captured")
    return _cast_to_variable_dtype(variable, _decode_array(varyings[variable.name], np.float64, (4, *variable.shape)))


def _decode_uniform(variable: InterfaceVariable, uniforms: dict[str, CapturedData]) -> Array:
    """Assemble `variable` from `uniforms`. WebGL lists arrays per element and omits inactive uniforms."""
    _check_value_count(variable.name, prod(variable.shape))
    # The members of a uniform block are prefixed with the block name.
    roots = [variable.symbol.name, getattr(variable.symbol.type, "name", "")]
    values = np.zeros(variable.shape)
    for index in np.ndindex(variable.shape[: len(variable.lengths)]):
        for root in roots:
            if part := uniforms.get(root + variable.path.format(*index)):
                values[index] = _decode_array(part, np.float64, variable.type.shape)
    return _cast_to_variable_dtype(variable, values)


def _cast_to_variable_dtype(variable: InterfaceVariable, values: Array) -> Array:
    with np.errstate(all="ignore"):
        return values.astype(variable.dtype)
