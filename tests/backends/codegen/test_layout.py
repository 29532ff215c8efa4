import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nanproof.backends.codegen.layout import TARGETS
from nanproof.conformance.inputs import values

shapes = st.lists(st.integers(1, 5), max_size=6).map(tuple)


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(shapes, st.sampled_from(list(TARGETS.values())), st.sampled_from(["f32", "f16"]), st.integers(0, 2**31))
def test_pack_and_unpack_round_trip_bit_exactly(shape, target, dtype, seed):
    byte_count = int(np.prod(shape)) * (4 if dtype == "f32" else 2)
    tensor = np.frombuffer(np.random.default_rng(seed).bytes(byte_count), "f4" if dtype == "f32" else "f2").reshape(
        shape
    )
    unpacked = target.unpack(target.pack(tensor, padding=np.nan), shape, dtype)
    assert (unpacked.shape, unpacked.tobytes()) == (shape, tensor.tobytes())


def pack_texels(tensor):
    return np.frombuffer(TARGETS["glsl-packed"].pack(np.float32(tensor), padding=-1), "f4").reshape(-1, 4).tolist()


def test_packed_texel_holds_a_2x2_block():
    assert pack_texels(np.arange(9).reshape(3, 3)) == [[0, 1, 3, 4], [2, -1, 5, -1], [6, 7, -1, -1], [8, -1, -1, -1]]


def test_packed_blocks_do_not_span_batches():
    assert pack_texels([[[1, 2]], [[3, 4]]]) == [[1, 2, -1, -1], [3, 4, -1, -1]]


def test_packed_rank_1_tensor_uses_red_and_green_channels():
    assert pack_texels([1, 2, 3]) == [[1, 2, -1, -1], [3, -1, -1, -1]]


@pytest.mark.parametrize("target", ["wgsl-vec4", "glsl-packed"])
@pytest.mark.parametrize("count", [5, 6, 7, 8, 625])
def test_replicate_across_lanes_puts_every_value_in_every_lane(target, count):
    tensor = values.replicate_across_lanes(np.arange(1, count + 1, dtype=np.float32))
    for lane in np.frombuffer(TARGETS[target].pack(tensor), "f4").reshape(-1, 4).T:
        assert set(lane) >= set(range(1, count + 1))


def test_cartesian_product_contains_each_combination_once():
    columns = values.build_cartesian_product([np.arange(5), np.arange(2), np.arange(4)])
    assert sorted(zip(*columns, strict=True)) == list(np.ndindex(5, 2, 4))
