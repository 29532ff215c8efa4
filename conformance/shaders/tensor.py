"""A buffer, texture or varying of a user's shader as a tensor: its shape, its values, and how they are stored."""

from math import ceil, prod

import numpy as np

from ...backends.codegen.layout import TARGETS, compute_block_shape, to_matrix_shape
from ...backends.errors import InputError
from ...backends.ir.arrays import Array, Shape
from ...backends.shader.semantics.interface_variables import InterfaceVariable
from ..inputs.seeded_random import SeededRandom
from .plan import ExecutionPlan, cast_setting_values
from .settings import Setting

_MAX_CHANNELS = 4


def has_channels(shape: Shape, *, packed: bool) -> bool:
    return len(shape) == 3 and shape[-1] <= _MAX_CHANNELS and not packed


def compute_texture_size(shape: Shape, *, packed: bool) -> tuple[int, int]:
    """Return the width and height of the texture for a tensor of `shape`. Batches are stacked vertically."""
    if has_channels(shape, packed=packed):
        return shape[1], shape[0]
    batches, rows, columns = compute_block_shape(shape) if packed else to_matrix_shape(shape)
    return columns, batches * rows


def to_texels(values: Array, *, packed: bool) -> Array:
    width, height = compute_texture_size(values.shape, packed=packed)
    if packed:
        components = np.frombuffer(TARGETS["glsl-packed"].pack(values), values.dtype)
        return components[: width * height * 4].reshape(height, width, 4)
    if not has_channels(values.shape, packed=packed) or values.shape[-1] == 1:
        return values.reshape(height, width, 1)
    texels = np.full((height, width, 4), (0, 0, 0, 1), values.dtype)  # as OpenGL fills in missing channels
    texels[..., : values.shape[-1]] = values
    return texels


def from_texels(texels: Array, shape: Shape, *, packed: bool) -> Array:
    """Convert `texels`, which has one row per texel, to a tensor of `shape`."""
    channel_count = 4 if packed else 1
    if has_channels(shape, packed=packed):
        channel_count = shape[-1]
    if texels.shape[1] < channel_count:
        raise InputError(f"the output has {texels.shape[1]} channels, and this shape and layout need {channel_count}")
    if not packed:
        return texels[:, :channel_count].reshape(shape)
    indices = TARGETS["glsl-packed"].unpack(np.arange(texels.size, dtype=np.uint32).tobytes(), shape, "f32")
    return np.asarray(texels.reshape(-1)[indices.view(np.uint32)])


class InputTensor:
    """A buffer or texture input. `shape` is the user's, but a .npy file or a list can supply its own."""

    def __init__(
        self, plan: ExecutionPlan, variable: InterfaceVariable, shape: Shape | None, *, packed: bool = False
    ) -> None:
        self.variable, self._packed = variable, packed
        self.dtype = (
            np.float16
            if variable.role == "texture" and plan.interface.is_drawn and plan.dtype == "f16"
            else variable.dtype
        )
        setting = plan.bindings.find_setting(variable)
        self._is_operand = bool(plan.find_operand_name(variable))
        self.contents: Array | None = None
        if setting and is_tensor_contents(setting, variable):
            if variable.role == "texture" and not self._is_operand and setting.values.dtype == np.float32:
                self.dtype = np.float32  # f16 then applies only to the render target
            self.contents = cast_setting_values(setting, setting.values, self.dtype)
            if shape and self.contents.ndim <= 1 and self.contents.size == prod(shape):
                self.contents = self.contents.reshape(shape)
            self.shape = self.contents.shape or (1,)
            self.contents = self.contents.reshape(self.shape)
            return
        assert shape is not None
        self.shape = self._resolve_shape(shape)
        # Sample whole vectors if a setting constrains the vector or its components.
        has_vector_setting = setting and setting.kind in ("unit", "list")
        samples_vectors = has_vector_setting or plan.bindings.find_component_settings(variable)
        element_shape = variable.type.shape if samples_vectors and self.shape[-1:] == variable.type.shape else ()
        self.domain = plan.build_domain(variable, element_shape, self.dtype)
        self.element_count = prod(self.shape) // prod(element_shape)

    def _resolve_shape(self, requested: Shape) -> Shape:
        variable = self.variable
        if self._is_operand:
            return requested
        if variable.role == "texture":
            return (
                requested if self._packed or has_channels(requested, packed=False) else (*flatten_to_2d(requested), 4)
            )
        if variable.is_sized:
            return variable.shape
        if variable.path.endswith("[{}]") and len(variable.lengths) == 1:  # the shape counts scalars, not structs
            return variable.resolve_shape(ceil(prod(requested) / prod(variable.type.shape)))
        return variable.resolve_shape(prod(requested))

    def fill(self, elements: Array) -> Array:
        """Return a tensor of `self.shape` that repeats `elements`."""
        return np.resize(elements, self.shape)

    def sample(self, random: SeededRandom) -> Array:
        if self.contents is not None:
            return self.contents
        return self.fill(self.domain.sample_values(random, self.element_count))

    def to_storage_layout(self, values: Array, *, repeats_operand: bool = False) -> Array:
        """Return `values` in the harness's layout. `repeats_operand` pads an operand with its own values."""
        variable = self.variable
        if variable.role != "texture":
            stored = pad_to_buffer(variable, values)
            return np.resize(values, stored.shape) if repeats_operand and self._is_operand else stored
        if repeats_operand and self._is_operand:
            width, height = compute_texture_size(values.shape, packed=False)
            return values.reshape(height, width, -1).take(range(_MAX_CHANNELS), axis=2, mode="wrap")
        return to_texels(values, packed=self._packed)


def pad_to_buffer(variable: InterfaceVariable, values: Array) -> Array:
    shape = variable.shape if variable.is_sized else variable.resolve_shape(ceil(values.size / prod(variable.shape)))
    if values.size > prod(shape):
        raise InputError(f"{variable.name} has room for {prod(shape):,} numbers, not {values.size:,}")
    return np.pad(values.reshape(-1), (0, prod(shape) - values.size)).reshape(shape)


def is_tensor_contents(setting: Setting, variable: InterfaceVariable) -> bool:
    """Return whether `setting` gives the whole tensor, rather than one colour that fills a texture."""
    is_fill_color = setting.kind == "list" and variable.role == "texture" and setting.values.size == 4
    return setting.kind in ("list", "array") and not is_fill_color


def flatten_to_2d(shape: Shape) -> tuple[int, int]:
    batches, rows, columns = to_matrix_shape(shape)
    return batches * rows, columns
