"""Lowers a program to the passes that a device runs: one for most programs, and several for a long reduction.

One invocation cannot reduce a long row: llvmpipe may abort a shader's loops after 65,535 total iterations, and most of
a GPU would be idle. It is also too slow for each output of a softmax to reduce its row again. So each reduction runs
once per row, in chunks. Later passes merge the chunks' states, and a final pass runs the kernel's epilogue.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from math import ceil, prod

from . import builtins as gpu
from .arrays import Shape
from .kernel_split import (
    IN_WINDOW,
    TOTAL_TERM_COUNT,
    WORD_INDEX,
    ReductionKernels,
    format_first_term_name,
    split_kernel,
)
from .program import (
    OUT,
    WINDOW,
    Indexing,
    Program,
    Tensor,
    dimension,
    find_loads,
    find_output_axes,
    load,
    unflatten_index,
)
from .tree import Expr, Function, constant, substitute_nodes

_MAX_TERMS_PER_PASS = 256
_CHUNK_SIZE = 64
# Each output reduces its own row, even a shared row, unless both the total term count and the row length exceed
# these limits.
_MAX_REPEATED_TERMS = 2**20
_MAX_REPEATED_ROW_LENGTH = 16


@dataclass(frozen=True)
class Stage:
    """One pass."""

    program: Program
    # The input tensors, as indices into the program's operands followed by each stage's result.
    sources: tuple[int, ...]


def _is_long_reduction(indexing: Indexing) -> bool:
    output_count, term_count = prod(indexing.shape), prod(indexing.window)
    exceeds_repeat_limit = indexing.row_count < output_count and output_count * term_count > _MAX_REPEATED_TERMS
    return term_count > _MAX_TERMS_PER_PASS or (exceeds_repeat_limit and term_count > _MAX_REPEATED_ROW_LENGTH)


def _select_passes(indexing: Indexing, *, is_source_kernel: bool = False) -> tuple[Indexing, ...]:
    """Return the indexing of each pass, before long reductions are split.

    `is_source_kernel` means that the kernel is shader text, which must run unmodified.
    """
    if indexing.scan and _is_long_reduction(indexing) and not is_source_kernel:
        return indexing.scan
    return indexing.passes or (indexing,)


def count_reduced_terms(indexing: Indexing, *, is_source_kernel: bool = False) -> int:
    """Return the total number of terms that a device reduces, for a kernel with one reduction."""
    total = 0
    for pass_indexing in _select_passes(indexing, is_source_kernel=is_source_kernel):
        reduction_count = (
            pass_indexing.row_count
            if _is_long_reduction(pass_indexing) and not is_source_kernel
            else prod(pass_indexing.shape)
        )
        total += reduction_count * prod(pass_indexing.window)
    return total


@lru_cache(maxsize=256)
def build_stages(program: Program) -> tuple[Stage, ...]:
    """Return the stages of `program` in execution order. The last stage computes the program's output."""
    builder = _StageBuilder(program.inputs)
    sources = tuple(range(len(program.inputs)))
    for pass_program in _iter_pass_programs(program):
        if pass_program.kernel.terms and not pass_program.kernel.source and _is_long_reduction(pass_program.indexing):
            result_index = _ReductionLowering(builder, pass_program, sources).add_stages()
        else:
            result_index = builder.add_stage(pass_program, sources)
        sources = (result_index, *sources[1:])
    return tuple(builder.stages)


def find_last_uses(stages: Sequence[Stage]) -> dict[int, int]:
    """Map each tensor index to the index of the last stage that reads the tensor."""
    return {source: stage_index for stage_index, stage in enumerate(stages) for source in stage.sources}


def _iter_pass_programs(program: Program) -> Iterator[Program]:
    indexing = program.indexing.texel_aligned if program.assumes_zero_padding else program.indexing
    *earlier_passes, last_pass = _select_passes(indexing, is_source_kernel=bool(program.kernel.source))
    for pass_index, pass_indexing in enumerate(earlier_passes):
        kernel = program.first_kernel if program.first_kernel and not pass_index else program.kernel
        result = Tensor(pass_indexing.shape, "f16" if program.precision == "f16" else "f32")
        yield replace(program, kernel=kernel, indexing=pass_indexing, output=result, before_store=None)
    yield replace(program, indexing=last_pass)


class _StageBuilder:
    def __init__(self, operands: Sequence[Tensor]) -> None:
        self._tensors = list(operands)
        self.stages: list[Stage] = []

    def add_stage(self, program: Program, sources: tuple[int, ...]) -> int:
        """Append a stage that runs `program` on the tensors `sources`, and return the tensor index of its result."""
        self.stages.append(Stage(replace(program, inputs=tuple(self._tensors[i] for i in sources)), sources))
        self._tensors.append(program.output)
        return len(self._tensors) - 1


class _ReductionLowering:
    """Adds the stages of one program with a long reduction to a `_StageBuilder`.

    In `_values` and `_terms`, loads use the builder's tensor indices, and coordinates are those of the original
    program's output and window. A reduction's states are a tensor with axes [word, row axes..., chunk].
    """

    def __init__(self, builder: _StageBuilder, program: Program, sources: tuple[int, ...]) -> None:
        self._builder, self._shape, self._window = builder, program.indexing.shape, program.indexing.window
        self._program = replace(program, options=replace(program.options, workgroup_reduction=False))
        index_map = dict(enumerate(sources))
        self._values = _renumber_loads(program.indexing.values, index_map)
        self._terms = _renumber_loads(program.indexing.terms, index_map)
        first_terms = _substitute_nodes(self._terms, dict.fromkeys(WINDOW, constant(0)))
        self._values |= {format_first_term_name(name): tree for name, tree in first_terms.items()}
        self._values[TOTAL_TERM_COUNT] = dimension(TOTAL_TERM_COUNT, prod(self._window))

    def add_stages(self) -> int:
        split = split_kernel(self._program.kernel)
        for reduction in split.reductions:
            self._add_reduction(reduction)
        return self._add_stage(replace(self._program, kernel=split.epilogue), self._values, {}, ())

    def _add_reduction(self, reduction: ReductionKernels) -> None:
        reads = [
            self._values[parameter.value] for parameter in reduction.chunk.parameters if parameter.value != WORD_INDEX
        ]
        reads += [self._terms[name] for name in reduction.chunk.terms if name != IN_WINDOW]
        axes = find_output_axes(reads)
        row, chunk = OUT[1 : len(axes) + 1], OUT[len(axes) + 1]
        row_substitutions = {OUT[axis]: coordinate for axis, coordinate in zip(axes, row, strict=True)}
        values = {**_substitute_nodes(self._values, row_substitutions), WORD_INDEX: OUT[0]}
        leading_shape = (len(reduction.result_names), *(self._shape[axis] for axis in axes))

        term_count = prod(self._window)
        term_index, in_window = _build_chunk_index(chunk, term_count)
        coordinates = unflatten_index(term_index, len(self._window), lambda i: dimension(f"window{i}", self._window[i]))
        terms = _substitute_nodes(self._terms, row_substitutions | dict(zip(WINDOW, coordinates, strict=False)))
        states = self._add_chunk_stage(
            reduction.chunk, leading_shape, term_count, values, {**terms, IN_WINDOW: in_window}
        )
        while term_count > _CHUNK_SIZE:
            term_count = ceil(term_count / _CHUNK_SIZE)
            term_index, in_window = _build_chunk_index(chunk, term_count)
            terms = {
                name: load(states, [word_index, *row, term_index], "int")
                for word_index, name in enumerate(reduction.partial_names)
            }
            states = self._add_chunk_stage(
                reduction.merge, leading_shape, term_count, values, {**terms, IN_WINDOW: in_window}
            )
        for word_index, name in enumerate(reduction.result_names):
            self._values[name] = load(states, [word_index, *(OUT[axis] for axis in axes), 0], "int")

    def _add_chunk_stage(
        self,
        kernel: Function,
        leading_shape: Shape,
        term_count: int,
        values: Mapping[str, Expr],
        terms: Mapping[str, Expr],
    ) -> int:
        states = Tensor((*leading_shape, ceil(term_count / _CHUNK_SIZE)), "i32")
        program = replace(self._program, kernel=kernel, output=states, before_store=None)
        return self._add_stage(program, values, terms, (min(term_count, _CHUNK_SIZE),))

    def _add_stage(self, program: Program, values: Mapping[str, Expr], terms: Mapping[str, Expr], window: Shape) -> int:
        """Add a stage with only the inputs that its kernel reads, so that different ops can share shaders."""
        values = {parameter.value: values[parameter.value] for parameter in program.kernel.parameters}
        terms = {name: terms[name] for name in program.kernel.terms}
        sources = tuple(sorted({node.value for node in find_loads([*values.values(), *terms.values()])}))
        index_map = {source: index for index, source in enumerate(sources)}
        indexing = Indexing(
            program.output.shape, _renumber_loads(values, index_map), _renumber_loads(terms, index_map), window
        )
        return self._builder.add_stage(replace(program, indexing=indexing), sources)


def _build_chunk_index(chunk: Expr, term_count: int) -> tuple[Expr, Expr]:
    """Return the index of a term of `chunk`, clamped to `term_count` - 1, and whether it was in bounds unclamped."""
    term_index, last_index = chunk * _CHUNK_SIZE + WINDOW[0], dimension("last_term", term_count - 1)
    return gpu.min(term_index, last_index), term_index <= last_index


def _substitute_nodes(trees: Mapping[str, Expr], replacements: Mapping[Expr, Expr]) -> dict[str, Expr]:
    cache: dict[Expr, Expr] = {}
    return {name: substitute_nodes(tree, replacements.get, cache) for name, tree in trees.items()}


def _renumber_loads(trees: Mapping[str, Expr], index_map: Mapping[int, int]) -> dict[str, Expr]:
    return _substitute_nodes(
        trees, {node: load(index_map[node.value], node.args, node.type) for node in find_loads(trees.values())}
    )
