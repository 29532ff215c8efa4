"""Splits a kernel at its reductions, into kernels that each run as a separate pass.

Each reduction yields two kernels: `chunk` reduces one chunk of terms to a partial state, and `merge` reduces one chunk
of partial states. Both return one 32-bit word of the state, because a pass has one output. The rest of the original
kernel is the epilogue, which has no reduction.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache

from . import builtins as gpu
from .tree import TERM_COUNT, Expr, Function, Type, build_loop_outputs, parameter, substitute_nodes

# Inputs of the split kernels, in addition to those of the original kernel.
WORD_INDEX = "word"  # the index of the state word that an output stores
TOTAL_TERM_COUNT = "all_terms"  # the term count of the whole reduction
IN_WINDOW = "in_window"  # false for the terms that pad the last chunk


def format_first_term_name(term: str) -> str:
    return f"first_{term}"


@dataclass(frozen=True)
class ReductionKernels:
    chunk: Function
    merge: Function
    partial_names: tuple[str, ...]  # per state word, the name of the term that `merge` reads
    result_names: tuple[str, ...]  # per state word, the parameter that passes its final value to later kernels


@dataclass(frozen=True)
class SplitKernel:
    reductions: tuple[ReductionKernels, ...]  # in dependency order
    epilogue: Function


@lru_cache(maxsize=256)
def split_kernel(kernel: Function) -> SplitKernel:
    splitter = _KernelSplitter()
    epilogue = _build_function(kernel.name, splitter.extract_reductions(kernel.body))
    return SplitKernel(tuple(splitter.reductions.values()), epilogue)


class _KernelSplitter:
    def __init__(self) -> None:
        self.reductions: dict[Expr, ReductionKernels] = {}
        self._cache: dict[Expr, Expr] = {}
        self._get_parameter = cache(parameter)

    def extract_reductions(self, node: Expr) -> Expr:
        """Return `node` with each reduction result, first term and term count replaced by a parameter."""
        return substitute_nodes(node, self._get_replacement, self._cache)

    def _get_replacement(self, node: Expr) -> Expr | None:
        if node is TERM_COUNT:
            return self._get_parameter(TOTAL_TERM_COUNT, "int")
        if node.op == "first":
            return self._get_parameter(format_first_term_name(node.value), node.type)
        if node.op != "output" or node.args[0].op != "fold":
            return None
        reduction = node.args[0]
        if reduction not in self.reductions:
            self.reductions[reduction] = self._build_reduction_kernels(reduction)
        return _from_word(self._get_parameter(self.reductions[reduction].result_names[node.value], "int"), node.type)

    def _build_reduction_kernels(self, reduction: Expr) -> ReductionKernels:
        state = reduction.value.state
        args = [self.extract_reductions(arg) for arg in reduction.args]
        initial_values, terms = args[: len(state)], args[len(state) :]
        partials = [Expr("term", "int", value=f"partial_{word.value}") for word in state]
        merged = [_from_word(partial, word.type) for partial, word in zip(partials, state, strict=True)]
        return ReductionKernels(
            chunk=_build_function(f"fold_{state[0].value}", _build_word_reduction(reduction, initial_values, terms)),
            merge=_build_function(f"merge_{state[0].value}", _build_word_reduction(reduction, initial_values, merged)),
            partial_names=tuple(partial.value for partial in partials),
            result_names=tuple(f"{word.value}_of_fold{len(self.reductions) + 1}" for word in state),
        )


def _build_word_reduction(reduction: Expr, initial_values: Sequence[Expr], terms: Sequence[Expr]) -> Expr:
    in_window, word_index = Expr("term", "bool", value=IN_WINDOW), parameter(WORD_INDEX, "int")
    items = [
        _build_padding_selector(term.type)(in_window, term, initial_value)
        for term, initial_value in zip(terms, initial_values, strict=True)
    ]
    selected, *other_words = map(
        _to_word, build_loop_outputs(Expr("fold", reduction.type, (*initial_values, *items), reduction.value))
    )
    for index, other_word in enumerate(other_words, 1):
        selected = gpu.select(word_index == index, other_word, selected)
    return selected


@cache
def _build_padding_selector(type: Type) -> Function:
    """Build a function that replaces a padding term with the initial value.

    The select operates on integer words, because a compiler may not preserve NaN or Inf through a float select.
    """
    in_window, term, initial_value = parameter(IN_WINDOW, "bool"), parameter("term", type), parameter("start", type)
    selected = _from_word(gpu.select(in_window, _to_word(term), _to_word(initial_value)), type)
    return Function(f"{type}_or_start", (in_window, term, initial_value), selected)


def _to_word(value: Expr) -> Expr:
    if value.type == "int":
        return value
    return gpu.to_word(value) if value.type == "float" else gpu.to_int(value)


def _from_word(word: Expr, type: Type) -> Expr:
    if type == "int":
        return word
    return {"float": gpu.from_word, "uint": gpu.to_uint, "bool": gpu.to_bool}[type](word)


def _build_function(name: str, body: Expr) -> Function:
    parameters = [node for node in body.walk() if node.op == "parameter"]
    return Function(name, tuple(sorted(parameters, key=lambda node: str(node.value))), body)
