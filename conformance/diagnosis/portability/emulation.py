"""Instruments a user's shader with other devices' quirks, each enabled by a run-time control bit."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache

from ....backends.ir import builtins as gpu
from ....backends.ir.arrays import INT_MAX
from ....backends.ir.interpreter import BIT_PRESERVING_OPS
from ....backends.ir.model import DeviceModel
from ....backends.ir.tree import Expr, Function
from ....backends.job import Job
from ....backends.shader.frontend.syntax import Node
from ....backends.shader.transform.instrumenter import (
    CONTROL_COUNT,
    INSTRUMENTATION_PREFIX,
    ShaderInstrumenter,
    format_control,
)
from ....backends.shader.transform.regions import Region, iter_regions
from ....backends.shader.transform.rewriting import Edits
from ....backends.shader.types import F32, I32, Numeric
from ....reports.records import FLUSHED_SUBNORMAL, KERNEL_LOGIC_ERROR
from ...ops.table.guards import patch, to_half
from ..causes import CAUSE_BY_MODEL
from ..probes.events import narrowed
from .tracing import build_float_constant, insert_operand_barriers, trace_builtin

_LAST_SITE, *_QUIRK_MASKS = (Expr("variable", "int", value=(format_control(n), False)) for n in range(1, CONTROL_COUNT))
_BITS_PER_MASK = 31
# Always emulated: a compiler could invert the comparisons, and neither language guarantees fmin, fmax or fma.
_ALWAYS_IEEE_OPS = ("<", "<=", ">", ">=", "==", "fmin", "fmax", "fma")


@dataclass(frozen=True)
class DeviceQuirk:
    """A device's models for `builtin` or, if `builtin` is empty, one model that applies to all its arithmetic."""

    models: tuple[DeviceModel, ...]  # empty if the built-in matches numpy
    builtin: str = ""

    @property
    def cause(self) -> str:
        """The cause of the most specific model: one that overrides `builtin` first, and subnormal flushing last."""
        ranked = sorted(
            self.models,
            key=lambda model: (self.builtin not in model.builtins, CAUSE_BY_MODEL[model].name == FLUSHED_SUBNORMAL),
        )
        return CAUSE_BY_MODEL[ranked[0]].name if ranked else KERNEL_LOGIC_ERROR


@lru_cache(maxsize=16)
def get_emulation_shader(instrumenter: ShaderInstrumenter, quirks: tuple[DeviceQuirk, ...]) -> "EmulationShader":
    return EmulationShader(instrumenter, quirks)


class EmulationShader:
    """With no quirk enabled, the shader runs as written, using the current device's built-ins."""

    def __init__(self, instrumenter: ShaderInstrumenter, quirks: Sequence[DeviceQuirk]) -> None:
        self.instrumenter, self._candidate_quirks = instrumenter, quirks
        self.quirks: list[DeviceQuirk] = []  # the candidates that apply to some site
        self.sites: list[Node] = []
        edits, functions, wrappers = Edits(), [], []
        for region_index, region in enumerate(iter_regions(instrumenter)):
            parameters = tuple(leaf.tree for leaf in region.arguments)
            component_name = f"{INSTRUMENTATION_PREFIX}lane_{region_index}"
            wrapper_name = f"{INSTRUMENTATION_PREFIX}region_{region_index}"
            functions.append(Function(component_name, parameters, self._instrument_region(region)))
            wrappers.append(self._generate_wrapper(wrapper_name, functions[-1], region))
            region.replace_with_call(wrapper_name, edits, instrumenter)
        self._shader = instrumenter.apply_edits(edits, [*instrumenter.print_functions(functions), *wrappers])

    def build_job(self, job: Job, quirks: Collection[DeviceQuirk], last_site: int = INT_MAX) -> Job:
        """Return `job` with `quirks` enabled at every site up to and including `last_site`."""
        bits = sum(1 << bit_index for bit_index, quirk in enumerate(self.quirks) if quirk in quirks)
        masks = [
            bits >> _BITS_PER_MASK * mask_index & (1 << _BITS_PER_MASK) - 1 for mask_index in range(len(_QUIRK_MASKS))
        ]
        return self.instrumenter.instrument_job(job, self._shader, [last_site, *masks])

    def _build_enable_condition(self, quirk: DeviceQuirk, site: int) -> Expr:
        if quirk not in self.quirks:
            self.quirks.append(quirk)
        mask_index, bit_index = divmod(self.quirks.index(quirk), _BITS_PER_MASK)
        return ((_QUIRK_MASKS[mask_index] & (1 << bit_index)) != 0) & (site <= _LAST_SITE)

    def _instrument_region(self, region: Region) -> Expr:
        site_by_node = {tree: len(self.sites) + offset for offset, tree in enumerate(region.nodes)}
        self.sites += region.nodes.values()
        instrumented: dict[Expr, Expr] = {}

        def instrument_node(tree: Expr, site: int) -> Expr:
            """Return `tree` with the quirks inserted. Nodes that a rewrite creates inherit `site`."""
            if tree.op == "constant" and tree.type == "float":
                return build_float_constant(tree.value)
            if tree.args and tree not in instrumented:
                site = site_by_node.get(tree, site)
                result = self._emulate_operation(tree, [instrument_node(arg, site) for arg in tree.args], site)
                for quirk in self._candidate_quirks:
                    rewrite = None if quirk.builtin else quirk.models[0].rewrite
                    if rewrite and (rewritten := rewrite(tree)) is not None:
                        result = _select_value(
                            self._build_enable_condition(quirk, site), instrument_node(rewritten, site), result
                        )
                instrumented[tree] = result
            return instrumented.get(tree, tree)

        return instrument_node(region.tree, len(self.sites) - 1)

    def _emulate_operation(self, tree: Expr, operands: list[Expr], site: int) -> Expr:
        if tree.op == "select":
            return _select_value(*operands)
        if operands[-1].type != "float" or tree.op in BIT_PRESERVING_OPS:
            return Expr(tree.op, tree.type, operands)
        operands = insert_operand_barriers(self._emulate_mediump(operand, site) for operand in operands)
        result = (
            trace_builtin(tree.op, operands, tree.type, ())
            if tree.op in _ALWAYS_IEEE_OPS
            else Expr(tree.op, tree.type, operands)
        )
        for quirk in self._candidate_quirks:
            if quirk.builtin == tree.op:
                result = _select_value(
                    self._build_enable_condition(quirk, site),
                    trace_builtin(tree.op, operands, tree.type, quirk.models),
                    result,
                )
        node = self.sites[site]
        is_half = isinstance(node.type, Numeric) and node.type.scalar == "f16"
        return to_half(result) if is_half and result.type == "float" else self._emulate_mediump(result, site)

    def _emulate_mediump(self, value: Expr, site: int) -> Expr:
        mediump_quirks = (quirk for quirk in self._candidate_quirks if not quirk.builtin and quirk.models[0].uses_f16)
        quirk = next(mediump_quirks, None)
        if not quirk or value.type != "float" or not self.instrumenter.has_relaxed_operands(self.sites[site]):
            return value
        return narrowed(value, self._build_enable_condition(quirk, site))

    def _generate_wrapper(self, name: str, function: Function, region: Region) -> str:
        instrumenter, result_type = self.instrumenter, region.root.type
        assert isinstance(result_type, Numeric)
        components = []
        for component in range(result_type.width):
            arguments = [
                (leaf.tree.value + (f"[{component}]" if leaf.type.shape else ""), leaf.type)
                for leaf in region.arguments
            ]
            arguments_text = ", ".join(
                f"{instrumenter.format_type(F32)}({text})" if type.is_float else text for text, type in arguments
            )
            components.append(
                f"{instrumenter.format_type(Numeric(result_type.scalar))}({function.name}({arguments_text}))"
            )
        parameters = {"spare": I32} | {leaf.tree.value: leaf.type for leaf in region.arguments}
        return instrumenter.format_function(
            name, parameters, result_type, [f"return {instrumenter.format_type(result_type)}({', '.join(components)});"]
        )


def _select_value(condition: Expr, if_true: Expr, if_false: Expr) -> Expr:
    """Select floats by their bits, since a compiler may rewrite a float select."""
    return patch(if_false, condition, if_true) if if_true.type == "float" else gpu.select(condition, if_true, if_false)
