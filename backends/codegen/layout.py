"""Targets and their tensor layouts in buffers and textures. Values are copied bit for bit, never converted."""

from dataclasses import dataclass
from math import ceil, prod

import numpy as np

from ..ir.arrays import STORAGE_TYPES, Array, Shape, StorageDtype
from ..job import Language


@dataclass(frozen=True)
class Target:
    name: str
    language: Language
    is_vec4: bool  # a slot, which is one array element or texel, holds four values

    @property
    def is_packed(self) -> bool:
        return self.is_vec4 and self.language == "glsl"

    def count_slots(self, shape: Shape) -> int:
        if self.is_packed:
            return prod(compute_block_shape(shape))
        return ceil(prod(shape) / 4) if self.is_vec4 else prod(shape)

    def compute_extent(self, shape: Shape) -> tuple[int, int]:
        """Return the width and height in slots. A texture is nearly square, and its width is a power of two."""
        slot_count = self.count_slots(shape)
        if self.language == "wgsl":
            return slot_count + slot_count % 2, 1  # so that f16 buffers are a multiple of four bytes
        width = 1 << ((slot_count - 1).bit_length() + 1) // 2
        return width, ceil(slot_count / width)

    def pack(self, tensor: Array, padding: float = 0.0) -> bytes:
        size = prod(self.compute_extent(tensor.shape)) * (4 if self.is_vec4 else 1)
        if not self.is_packed:
            padding_values = np.full(size - tensor.size, padding, tensor.dtype)
            # Copy only once, because the tensor may be very large.
            return b"".join([np.ascontiguousarray(tensor).data, padding_values.data])
        values = np.full(size, padding, tensor.dtype)
        batches, rows, columns = to_matrix_shape(tensor.shape)
        texels = _reshape_to_texels(values, tensor.shape)
        for row, column in np.ndindex(2, 2):
            lane = tensor.reshape(batches, rows, columns)[:, row::2, column::2]
            texels[:, : lane.shape[1], : lane.shape[2], row, column] = lane
        return values.tobytes()

    def unpack(self, data: bytes, shape: Shape, dtype: StorageDtype, *, padded: bool = False) -> Array:
        """Decode `data` as a tensor. With `padded`, a packed tensor keeps its padding: its last two sizes are even."""
        values = np.frombuffer(data, STORAGE_TYPES[dtype])
        if not self.is_packed:
            return values[: prod(shape)].reshape(shape)
        batches, rows, columns = to_matrix_shape(shape)
        padded_values = _reshape_to_texels(values, shape).transpose(0, 1, 3, 2, 4).reshape(batches, rows + rows % 2, -1)
        if padded and shape:
            return (
                padded_values.reshape(*shape[:-2], *padded_values.shape[1:]) if len(shape) > 1 else padded_values[0, 0]
            )
        return padded_values[:, :rows, :columns].reshape(shape)


TARGETS = {
    target.name: target
    for target in [
        Target("wgsl-scalar", "wgsl", is_vec4=False),
        Target("wgsl-vec4", "wgsl", is_vec4=True),
        Target("glsl-unpacked", "glsl", is_vec4=False),
        Target("glsl-packed", "glsl", is_vec4=True),
    ]
}


def decode_unorm8(data: bytes, sentinel: float) -> bytes:
    """Return the red channel of each texel as f32. A texel that holds the four bytes of `sentinel` decodes to it."""
    red = np.frombuffer(data, np.uint8)[::4] / np.float32(255)
    is_sentinel = np.frombuffer(data, np.uint32) == np.float32(sentinel).view(np.uint32)
    return np.where(is_sentinel, np.float32(sentinel), red).tobytes()


def to_matrix_shape(shape: Shape) -> tuple[int, int, int]:
    """Return `shape` as [batch, rows, columns], with the leading dimensions flattened."""
    *batch, rows, columns = (1, 1, *shape)
    return prod(batch), rows, columns


def compute_block_shape(shape: Shape) -> tuple[int, int, int]:
    """Return the number of 2×2 blocks along [batch, rows, columns] of a packed tensor. A block is one RGBA texel."""
    batches, rows, columns = to_matrix_shape(shape)
    return batches, (rows + 1) // 2, (columns + 1) // 2


def _reshape_to_texels(values: Array, shape: Shape) -> Array:
    return values[: prod(compute_block_shape(shape)) * 4].reshape(*compute_block_shape(shape), 2, 2)
