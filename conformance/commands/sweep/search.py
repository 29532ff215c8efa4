"""Runs a unary kernel on every bit pattern, and finds the inputs whose result class differs from numpy's.

For f32, the device computes a class histogram of each block, which resolves every block whose inputs share one
requirement. The other blocks, and the single f16 block, are read back in full, using the same shader as the suite.
"""

import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from ....backends.codegen.histogram import BLOCK_SIZE, CLASSES, MAX_BLOCKS, ClassHistogram, decode_bins
from ....backends.codegen.layout import TARGETS, Target
from ....backends.drivers.pool import DeviceLostError, DriverPool
from ....backends.errors import InputError
from ....backends.ir.arrays import Array, Dtype, cast_to_dtype
from ....backends.job import Job, Reply
from ....reports.records import NATIVE, USER, Outcome, is_agreement_required
from ...cases.case import Case
from ...cases.compiled import CompiledCase
from ...diagnosis.probes.loop_limit import has_exceeded_loop_limit, may_hit_loop_limit
from ...diagnosis.rerunner import CaseRerunner
from ...ops.op import Op
from ...ops.table import OPS
from ...oracle.acceptance import get_acceptance_interval
from ...oracle.outcome import classify_failed_reply, classify_outcome
from ...runner.results import format_loop_limit_message
from .ranges import build_ranges
from .reference import (
    F32_BLOCKS,
    NON_UNIFORM,
    classify_results,
    compute_block_requirements,
    compute_mismatch_codes,
    compute_requirements,
    create_sweep_invocation,
)
from .results import MismatchAccumulator, SweepResult

_DISPATCH_SECONDS = 0.1  # Windows resets a GPU after 2 s
_MAX_GROWTH_FACTOR = 16  # of the batch size, between consecutive dispatches
_MAX_MIXED_READS = 32
_PREFETCH_DEPTH = 4

ProgressCallback = Callable[[int, int], None]  # (completed block count, total block count)


@dataclass(frozen=True)
class SweepSpec:
    """The op, kernel, target and dtype of one sweep."""

    op: Op
    kernel: str
    target: Target
    dtype: Dtype
    overload: str = ""  # overload and component of a user function; empty for the default call

    @property
    def id(self) -> str:
        return "/".join(filter(None, [self.op.name, self.kernel, self.target.name, self.dtype, self.overload]))

    @property
    def is_forbidden(self) -> bool:
        """Whether the WGSL specification forbids the kernel, so that a device may reject it."""
        return "wgsl" in self.op.kernels[self.kernel].forbidden_in

    def compile_block(self, block: int) -> CompiledCase:
        """Compile a case whose inputs are the bit patterns of `block`."""
        invocation = create_sweep_invocation(self.op, np.arange(BLOCK_SIZE) + block * BLOCK_SIZE, self.dtype)
        return Case(self.op.name, self.kernel, self.target, self.dtype, "sweep", lambda: (invocation,)).compile()


class _SweepAbortedError(Exception):
    def __init__(self, outcome: Outcome, detail: str) -> None:
        self.outcome, self.detail = outcome, detail


def run_sweep(
    spec: SweepSpec,
    pool: DriverPool,
    *,
    exhaustive: bool = False,
    progress: ProgressCallback = lambda done, total: None,
) -> SweepResult:
    """Run `spec` on `pool`. With `exhaustive`, read back and compare every block, which takes minutes."""
    start_time = time.perf_counter()
    sweeper = _Sweeper(spec, pool, progress)
    result = sweeper.result
    try:
        sweeper.run(exhaustive)
    except _SweepAbortedError as abort:
        result.outcome, result.detail = abort.outcome, abort.detail
    except DeviceLostError as error:
        result.outcome, result.detail = "crash", f"the device was lost: {error}"
    result.seconds = round(time.perf_counter() - start_time, 5)
    return result


def warm_up_driver(pool: DriverPool) -> None:
    """Run a trivial job to exclude driver start-up from the timings. The first sweep reports any failure."""
    with suppress(DeviceLostError):
        pool.run(SweepSpec(OPS["identity"], NATIVE, TARGETS["wgsl-scalar"], "f32").compile_block(0).job)


def _count_neighbors(block_mask: Array) -> Array:
    """Return, for each block, how many of its two neighbors are set in `block_mask`."""
    return np.convolve(block_mask.astype(int), [1, 0, 1], "same")


class _Sweeper:
    def __init__(self, spec: SweepSpec, pool: DriverPool, progress: ProgressCallback) -> None:
        self._spec, self._pool, self._progress = spec, pool, progress
        self._mismatches = MismatchAccumulator(spec.dtype)
        self.result = SweepResult(
            id=spec.id, op=spec.op.name, kernel=spec.kernel, target=spec.target.name, dtype=spec.dtype
        )

    def run(self, exhaustive: bool) -> None:
        spec, result = self._spec, self.result
        first_block = spec.compile_block(0)
        if first_block.code and first_block.code.validation_errors:
            raise _SweepAbortedError("fail", "\n".join(first_block.code.validation_errors))
        future = self._pool.submit(first_block.job)
        reply = self._pool.wait(future)
        if reply.status == "rejected" and first_block.code:
            raise InputError(first_block.code.format_compile_error(first_block.job.passes[0].shader, reply.message))
        self._compare_block(0, first_block, future)
        if spec.dtype == "f16":
            start_time = time.perf_counter()
            self._require_output(self._pool.run(first_block.job))
            result.dispatches, result.pass_seconds = 1, round(time.perf_counter() - start_time, 5)
        elif exhaustive:
            self._read_blocks(np.arange(1, F32_BLOCKS))
        else:
            step = first_block.steps[0]
            histogram = ClassHistogram(spec.target, step.program, step.operands, is_predicate=spec.op.result == "bool")
            bins = self._compute_histograms(histogram)
            self._read_blocks(np.setdiff1d(self._resolve_blocks(bins), [0]))
        result.checked = BLOCK_SIZE * (F32_BLOCKS if spec.dtype == "f32" else 1)
        name = "the kernel" if spec.kernel == USER else spec.op.name
        result.disagreements = list(self._mismatches.iter_mismatches(spec.op, name))
        result.wrong = sum(mismatch.count for mismatch in result.disagreements if not mismatch.flushed)
        result.flushed = sum(mismatch.count for mismatch in result.disagreements if mismatch.flushed)
        result.outcome = classify_outcome(
            has_mismatch=result.wrong > 0,
            is_flushed=result.flushed > 0,
            requires_agreement=is_agreement_required(spec.kernel),
        )

    def _require_output(self, reply: Reply) -> bytes:
        if reply.status != "ok":
            raise _SweepAbortedError(*classify_failed_reply(reply, is_forbidden=self._spec.is_forbidden))
        return reply.outputs[0]

    def _compute_histograms(self, histogram: ClassHistogram) -> Array:
        # Permute the blocks, so that one dispatch's duration predicts the next even if cost depends on the input.
        order = np.arange(F32_BLOCKS) * 40503 % F32_BLOCKS
        self._require_output(self._pool.run(histogram.build_job(order[:1])))  # compiles the shader
        outputs, done_count, batch_size, round_trip = [], 0, 1.0, 0.0
        start_time = time.perf_counter()
        while done_count < F32_BLOCKS:
            blocks, submit_time = order[done_count : done_count + int(batch_size)], time.perf_counter()
            outputs.append(self._require_output(self._pool.run(histogram.build_job(blocks))))
            elapsed = time.perf_counter() - submit_time
            round_trip = round_trip or elapsed  # the fixed overhead, measured on the first one-block dispatch
            growth = min(_MAX_GROWTH_FACTOR, (_DISPATCH_SECONDS + round_trip) / elapsed)
            done_count, batch_size = done_count + len(blocks), max(1, min(MAX_BLOCKS, batch_size * growth))
            self._progress(done_count, F32_BLOCKS)
        self.result.dispatches, self.result.pass_seconds = len(outputs), round(time.perf_counter() - start_time, 5)
        return decode_bins(b"".join(outputs)).take(np.argsort(order), axis=0)

    def _resolve_blocks(self, bins: Array) -> Array:
        """Record the mismatches that the histogram `bins` prove, and return the blocks that must be read back."""
        op = self._spec.op
        requirements, counts = compute_block_requirements(op), bins["count"]
        # The counts sum to less than BLOCK_SIZE if the driver terminated the shader's loops early.
        is_unresolved = (requirements == NON_UNIFORM) | (counts.sum(axis=1) != BLOCK_SIZE)
        codes = np.where(counts > 0, compute_mismatch_codes(requirements[:, None], np.array(CLASSES)), 0)
        is_mixed = (counts.max(axis=1) < BLOCK_SIZE) & codes.any(axis=1) & ~is_unresolved
        starts = np.arange(F32_BLOCKS)[:, None] * BLOCK_SIZE
        first, last = starts + bins["first"], starts + bins["last"]

        # numpy may change class inside a mixed block too, between the sampled inputs.
        blocks, classes = np.nonzero(is_mixed[:, None] & (codes > 0))
        if blocks.size:
            for endpoints in (first, last):
                endpoint_requirements = compute_requirements(
                    create_sweep_invocation(op, endpoints[blocks, classes], "f32")
                )
                is_unresolved[blocks[endpoint_requirements != requirements[blocks]]] = True
        # Only a readback distinguishes a few contiguous ranges from a sparse set. Read the ends of sparse runs first.
        candidates = np.flatnonzero(is_mixed & ~is_unresolved)
        priority = 3 * _count_neighbors(codes.any(axis=1) & ~is_mixed) - _count_neighbors(is_mixed)
        is_unresolved[candidates[np.argsort(-priority[candidates], kind="stable")[:_MAX_MIXED_READS]]] = True

        codes[is_unresolved] = 0
        is_mismatch = codes > 0
        self._mismatches.add_ranges(
            codes[is_mismatch], build_ranges(first[is_mismatch], last[is_mismatch], counts[is_mismatch])
        )
        return np.flatnonzero(is_unresolved)

    def _read_blocks(self, blocks: Array) -> None:
        pending: deque[tuple[int, CompiledCase, Future[Reply]]] = deque()
        for done_count in range(len(blocks)):
            for block in blocks[done_count + len(pending) : done_count + _PREFETCH_DEPTH].tolist():
                compiled = self._spec.compile_block(block)
                pending.append((block, compiled, self._pool.submit(compiled.job)))
            self._compare_block(*pending.popleft())
            self._progress(F32_BLOCKS - len(blocks) + done_count + 1, F32_BLOCKS)

    def _check_loop_limit(self, compiled: CompiledCase) -> None:
        def run_job(job: Job) -> Reply:
            reply = self._pool.run(job)
            self._require_output(reply)  # a failed instrumented shader aborts the sweep, like a failed kernel
            return reply

        device = self._pool.info
        if may_hit_loop_limit(compiled, device) and has_exceeded_loop_limit(CaseRerunner(compiled, device, run_job)):
            raise _SweepAbortedError("unsupported", format_loop_limit_message())

    def _compare_block(self, block: int, compiled: CompiledCase, future: Future[Reply]) -> None:
        spec, invocation = self._spec, compiled.steps[0].invocation
        (actual,) = compiled.unpack([self._require_output(self._pool.wait(future))])
        if compiled.code:
            self._check_loop_limit(compiled)
        with np.errstate(invalid="ignore"):
            is_unwritten = (actual == cast_to_dtype(compiled.sentinel, invocation.result_dtype)).all()
            if is_unwritten and not get_acceptance_interval(invocation).contains(actual).all():
                raise _SweepAbortedError("fail", "the shader left its outputs unwritten")
        codes = compute_mismatch_codes(compute_requirements(invocation), classify_results(actual, spec.op))
        offsets = np.flatnonzero(codes)
        self._mismatches.add_patterns(codes[offsets], offsets + block * BLOCK_SIZE)
        self.result.blocks_read += 1
