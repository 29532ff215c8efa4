"""Runs a unary f32 kernel on blocks of consecutive bit patterns, and counts the results by class on the device."""

from collections.abc import Sequence
from string import Template

import numpy as np

from ..ir.arrays import Array
from ..ir.program import WORKGROUP_SIZE, Program
from ..job import Job, Pass, Resource
from .layout import Target
from .printer import format_variant_name
from .wgsl import WgslPrinter
from .wgsl_template import MAX_WORKGROUPS

BLOCK_SIZE = 2**16
MAX_BLOCKS = MAX_WORKGROUPS  # in one job
CLASSES = FINITE, PLUS_INF, MINUS_INF, NAN = range(4)
FALSE, TRUE, NEITHER = FINITE, PLUS_INF, NAN  # for a predicate, whose result is 0 or 1
OTHER_INTEGER, LARGEST_INTEGER, LOWEST_INTEGER, ZERO = CLASSES  # for a cast

# Kept small: llvmpipe exits a shader's loops after 65,535 total iterations, and the kernel may contain loops too.
_INPUTS_PER_THREAD = 256
_BIN_DTYPE = np.dtype([("count", "<u4"), ("first", "<u4"), ("last", "<u4")])

# The compiler must not infer anything about an input, or fold a class test into the kernel.
# So each block's first bit pattern, the other operands and the class tests' mask are all read from buffers.
_ENTRY_POINT = Template("""\
struct NanproofGiven { magnitude: u32, operands: array<f32> }
struct NanproofTally { count: atomic<u32>, first: atomic<u32>, last: atomic<u32> }
@group(0) @binding(0) var<storage, read> nanproof_starts: array<u32>;
@group(0) @binding(1) var<storage, read> nanproof_given: NanproofGiven;
@group(0) @binding(2) var<storage, read_write> nanproof_tallies: array<NanproofTally>;

@compute @workgroup_size($workgroup_size)
fn main(@builtin(global_invocation_id) thread: vec3u) {
  let start = nanproof_starts[thread.y];
  let magnitude = nanproof_given.magnitude;$operands
  var count = vec4u(0u);
  var first = vec4u(0xffffffffu);
  var last = vec4u(0u);
  for (var offset = thread.x * ${inputs}u; offset < (thread.x + 1u) * ${inputs}u; offset += 32u) {
    // A bit for each of 32 inputs.
    var special = 0u;
    var nan = 0u;
    var negative = 0u;
    for (var turn = 0u; turn < 32u; turn += 4u) {$turns
    }
    let infinite = special & ~nan;
    let members = vec4u(~special, infinite & ~negative, infinite & negative, nan);
    let present = members != vec4u(0u);
    count += countOneBits(members);
    first = select(first, min(first, offset + firstTrailingBit(members)), present);
    last = select(last, offset + firstLeadingBit(members), present);
  }
  // A driver that has begun to cut loops short cuts this one too, and then the block's counts fall short.
  var rest = magnitude;
  var halves = 0u;
  while (rest != 0u) { rest >>= 16u; halves++; }
  if (halves != 2u) { return; }$tallies
}
""")
_CLASSIFY_BOOLEAN = """\
fn nanproof_truth(answer: f32) -> u32 {
  let pattern = bitcast<u32>(answer);
  return select(select(0x7fc00000u, 0x7f800000u, pattern == 0x3f800000u), 0u, (pattern << 1u) == 0u);
}"""
_CLASSIFY_INTEGER = """\
fn nanproof_integer(answer: i32) -> u32 {
  let pattern = bitcast<u32>(answer);
  let end = select(select(0u, 0x7f800000u, pattern == 0x7fffffffu), 0xff800000u, pattern == 0x80000000u);
  return select(end, 0x7fc00000u, pattern == 0u);
}"""
_RECORD_RESULT = Template("""
      {
        let result = $bits;
        let size = result & magnitude;
        let bit = ${bit}u << turn;
        special |= select(0u, bit, size >= 0x7f800000u);
        nan |= select(0u, bit, size > 0x7f800000u);
        negative |= select(0u, bit, size != result);
      }""")
_UPDATE_BIN = Template("""
  if (count.$lane > 0u) {
    atomicAdd(&nanproof_tallies[thread.y * 4u + ${kind}u].count, count.$lane);
    atomicMin(&nanproof_tallies[thread.y * 4u + ${kind}u].first, first.$lane);
    atomicMax(&nanproof_tallies[thread.y * 4u + ${kind}u].last, last.$lane);
  }""")


class ClassHistogram:
    """Builds jobs that sweep the first operand of `program`. The other operands are scalars, fixed by `operands`."""

    def __init__(self, target: Target, program: Program, operands: Sequence[Array], *, is_predicate: bool) -> None:
        self.shader = _generate_shader(program, target.is_vec4, is_predicate)
        operand_bytes = np.uint32(0x7FFFFFFF).tobytes() + np.array([0, *operands[1:]], np.float32).tobytes()
        self._operand_buffer = Resource("given", "buffer", len(operand_bytes), 1, operand_bytes)

    def build_job(self, blocks: Array) -> Job:
        starts = (blocks * BLOCK_SIZE).astype("<u4").tobytes()
        empty_bins = np.array([(0, BLOCK_SIZE, 0)] * len(CLASSES), _BIN_DTYPE).tobytes()
        resources = [
            Resource("starts", "buffer", len(starts), 1, starts),
            self._operand_buffer,
            Resource("tallies", "buffer", len(empty_bins) * len(blocks), 1, empty_bins),
        ]
        grid = (BLOCK_SIZE // _INPUTS_PER_THREAD // WORKGROUP_SIZE, len(blocks))
        return Job("wgsl", resources, [Pass(self.shader, ["starts", "given"], "tallies", [], grid)], ["tallies"])


def decode_bins(data: bytes) -> Array:
    """Return bins indexed by [block, class]: the result `count`, and the `first` and `last` offsets in the block."""
    return np.frombuffer(data, _BIN_DTYPE).reshape(-1, len(CLASSES))


def _generate_shader(program: Program, is_vec4: bool, is_predicate: bool) -> str:
    printer, kernel = WgslPrinter(), program.kernel
    float_type = printer.format_type("float", is_vec4)
    operands: list[int] = [program.indexing.values[parameter.value].value for parameter in kernel.parameters]

    def format_call(pattern: str) -> str:
        args = [f"operand{i}" if i else f"bitcast<{float_type}>({pattern})" for i in operands]
        return f"{format_variant_name(kernel.name, is_vec4)}({', '.join(args)})"

    if is_vec4:
        loop_body = f"\n      let answer = {format_call('start + offset + turn + vec4u(0u, 1u, 2u, 3u)')};"
        results = [f"answer.{lane}" for lane in "xyzw"]
    else:
        loop_body, results = "", [format_call(f"start + offset + turn + {lane}u") for lane in range(4)]
    bits_template, helpers = "bitcast<u32>({})", []  # gives the bits of a float in the result's class
    if is_predicate:
        bits_template, helpers = "nanproof_truth(f32({}))", [_CLASSIFY_BOOLEAN]
    elif program.output.dtype == "i32":
        bits_template, helpers = "nanproof_integer(i32({}))", [_CLASSIFY_INTEGER]
    loop_body += "".join(
        _RECORD_RESULT.substitute(bits=bits_template.format(result), bit=1 << lane)
        for lane, result in enumerate(results)
    )
    entry_point = _ENTRY_POINT.substitute(
        workgroup_size=WORKGROUP_SIZE,
        inputs=_INPUTS_PER_THREAD,
        operands="".join(f"\n  let operand{i} = {float_type}(nanproof_given.operands[{i}]);" for i in operands if i),
        turns=loop_body,
        tallies="".join(_UPDATE_BIN.substitute(kind=class_index, lane=lane) for class_index, lane in enumerate("xyzw")),
    )
    return "\n\n".join([*kernel.directives, *printer.define(kernel, is_vec4).values(), *helpers, entry_point])
