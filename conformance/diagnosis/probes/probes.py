"""Generates a probe for each operation of a user's shader. A probe logs an event and can replace the result.

Each invocation counts the watched events. Events up to a target event are left unchanged, and later events are
repaired. The earliest target that leaves an output wrong is therefore an event that the output depends on.
"""

from collections.abc import Iterable, Iterator
from math import prod

import numpy as np

from ....backends.codegen.loop_limit import unless_cut_short
from ....backends.shader.transform.instrumenter import INSTRUMENTATION_PREFIX, ShaderInstrumenter, format_control
from ....backends.shader.transform.operations import Operation, Signature
from ....backends.shader.transform.rewriting import Edits
from ....backends.shader.types import F32, I32, U32, Numeric
from ...ops.table.guards import INF_BITS
from . import events
from .events import DOMAIN_ERROR_PREDICATES, EVENT_BY_NAN_PROPAGATION, SUPPRESSION_EVENTS, ProbeEvent

# Shader expressions for the run-time controls, in index order.
(
    CONTROL_ZERO,
    POISON_MASK,
    WATCH_MASK,
    TARGET_INVOCATION,
    TARGET_OCCURRENCE,
    EMULATE_MEDIUMP,
    GRID_WIDTH,
    HEIGHT_OR_PAGE,
) = map(format_control, range(8))

# Per-invocation shader variables. The LOGGED_* variables record the target event.
EVENT_COUNT, EVENT_CUTOFF, LOGGED_SITE, LOGGED_EVENTS, LOGGED_COMPONENT = (
    f"{INSTRUMENTATION_PREFIX}{name}" for name in ("count", "chosen", "site", "found", "lane")
)
LOGGED_VALUES = [f"{INSTRUMENTATION_PREFIX}{name}" for name in ("first", "second", "third", "result")]

_NAN_COMPARISON_COUNT, _MAX_NAN_COMPARISONS = f"{INSTRUMENTATION_PREFIX}decisions", 4096
_VEC4 = Numeric("f32", (4,))
# In mediump, the sum of squares inside these built-ins overflows long before the result would.
_SUM_OF_SQUARES_FORMULAS = {"length": "sqrt({0})", "distance": "sqrt({0})", "normalize": "{1} * inversesqrt({0})"}
_KEEP, _REPAIR, _POISON = range(3)


class ProbeGenerator:
    def __init__(self, instrumenter: ShaderInstrumenter, operations: Iterable[Operation]) -> None:
        self.instrumenter, self.operations = instrumenter, list(operations)
        signatures = dict.fromkeys(operation.signature for operation in self.operations)
        self._name_by_signature = {
            signature: f"{INSTRUMENTATION_PREFIX}probe_{index}" for index, signature in enumerate(signatures)
        }

    def build_edits(self) -> Edits:
        edits = Edits()
        for site, operation in enumerate(self.operations):
            self._wrap_operation(edits, operation, f"{self._name_by_signature[operation.signature]}({site}, ")
        return edits

    def _wrap_operation(self, edits: Edits, operation: Operation, call_prefix: str) -> None:
        node, last_operand = operation.node, operation.operands[-1]
        if operation.signature.kind in ("store", "constant"):
            edits.wrap(last_operand, call_prefix, ")")
        elif node.kind == "assign":
            edits.replacements[node.direct_tokens[0]] = "="
            edits.wrap(last_operand, f"{call_prefix}{self.instrumenter.get_source_text(node.children[0])}, ", ")")
        elif node.kind == "call":
            edits.drop(node.children[0].iter_tokens())
            edits.replacements[node.direct_tokens[0]] = call_prefix
        else:
            edits.replacements[node.direct_tokens[0]] = ","
            edits.wrap(node, call_prefix, ")")

    def generate_definitions(self) -> list[str]:
        instrumenter = self.instrumenter
        domain_predicates = [
            DOMAIN_ERROR_PREDICATES[probed_signature.name]
            for probed_signature in self._name_by_signature
            if probed_signature.name in DOMAIN_ERROR_PREDICATES
        ]
        functions = [
            events.hidden,
            events.magnitude,
            events.narrowed,
            events.events,
            events.decided,
            events.stand_in,
            *domain_predicates,
            *([unless_cut_short] if instrumenter.has_loops else []),
        ]
        state_variables = [
            instrumenter.format_global_variable(name, I32)
            for name in (EVENT_COUNT, EVENT_CUTOFF, LOGGED_SITE, LOGGED_EVENTS, LOGGED_COMPONENT, _NAN_COMPARISON_COUNT)
        ]
        state_variables += [instrumenter.format_global_variable(name, _VEC4) for name in LOGGED_VALUES]
        probes = [self._generate_probe(signature, name) for signature, name in self._name_by_signature.items()]
        return [
            *instrumenter.print_functions(functions),
            "\n".join(state_variables),
            self._generate_event_handler(),
            *probes,
        ]

    def _generate_event_handler(self) -> str:
        lines = [
            self.instrumenter.format_variable("action", I32, str(_KEEP)),
            f"if ((found & {POISON_MASK}) != 0) {{ action = {_POISON}; }}",
            f"if ((found & {WATCH_MASK}) != 0) {{",
            f"  {EVENT_COUNT} += 1;",
            f"  if ({EVENT_COUNT} == {EVENT_CUTOFF}) {{ {LOGGED_EVENTS} = found; {LOGGED_COMPONENT} = lane; }}",
            f"  if ({EVENT_COUNT} > {EVENT_CUTOFF}) "
            f"{{ action = {_REPAIR} + min(found & {WATCH_MASK} & {SUPPRESSION_EVENTS:d}, 1); }}",
            "}",
            # A loop whose exit condition compares a NaN must terminate, so past the limit the result alternates.
            f"if ((found & {ProbeEvent.NAN_COMPARED:d}) != 0 && ({POISON_MASK} | {WATCH_MASK}) != 0) {{",
            f"  {_NAN_COMPARISON_COUNT} += 1;",
            f"  if ({_NAN_COMPARISON_COUNT} > {_MAX_NAN_COMPARISONS}) {{ action = {_NAN_COMPARISON_COUNT} % 5 % 2; }}",
            "}",
            "return action;",
        ]
        return self.instrumenter.format_function(
            f"{INSTRUMENTATION_PREFIX}note", {"found": I32, "lane": I32}, I32, lines
        )

    def _generate_probe(self, signature: Signature, name: str) -> str:
        parameters = {"site": I32} | {f"given{index}": type for index, type in enumerate(signature.operands)}
        return self.instrumenter.format_function(
            name, parameters, signature.result, self._generate_probe_body(signature)
        )

    def _generate_probe_body(self, signature: Signature) -> Iterator[str]:
        instrumenter, result_type = self.instrumenter, signature.result
        operands = [(f"operand{index}", type) for index, type in enumerate(signature.operands)]
        for index, (name, type) in enumerate(operands):
            barrier_template = f"{INSTRUMENTATION_PREFIX}hidden({{}}, {CONTROL_ZERO} * {index + 1})"
            opaque_operand = self._map_components(f"given{index}", type, barrier_template)
            yield instrumenter.format_variable(name, type, opaque_operand)
        mediump_template = (
            f"{INSTRUMENTATION_PREFIX}narrowed({{}}, {EMULATE_MEDIUMP} != 0)"
            if signature.is_relaxed_precision
            else "{}"
        )
        expression = signature.format_expression(
            [self._map_components(name, type, mediump_template) for name, type in operands]
        )
        yield instrumenter.format_variable("usual", result_type, expression)
        if (
            signature.is_relaxed_precision
            and signature.name in _SUM_OF_SQUARES_FORMULAS
            and signature.operands[0].shape
        ):
            vector = f"({' - '.join(name for name, _ in operands)})"
            squares = mediump_template.format(f"dot({vector}, {vector})")
            formula = _SUM_OF_SQUARES_FORMULAS[signature.name].format(squares, vector)
            yield f"if ({EMULATE_MEDIUMP} != 0) {{ usual = {formula}; }}"
        yield instrumenter.format_variable(
            "result", result_type, self._map_components("usual", result_type, mediump_template)
        )
        checks = [
            self._format_component_checks(signature, operands, component)
            for component in range(prod(result_type.shape))
        ]
        for component, (input_magnitude, _, _) in enumerate(checks):
            yield instrumenter.format_variable(f"largest{component}", U32, input_magnitude)
        max_magnitude = _format_max(
            [
                text
                for component, (_, result_magnitude, _) in enumerate(checks)
                for text in (f"largest{component}", result_magnitude)
            ]
        )
        domain_errors = dict.fromkeys(domain_error for _, _, domain_error in checks if domain_error != "false")
        yield f"if ({' || '.join([f'{max_magnitude} >= {INF_BITS}u', *domain_errors])}) {{"
        yield from (f"  {line}" for line in self._generate_event_logging(signature, operands, checks))
        yield "}"
        yield "return result;"

    def _generate_event_logging(
        self, signature: Signature, operands: list[tuple[str, Numeric]], checks: list[tuple[str, str, str]]
    ) -> Iterator[str]:
        instrumenter, result_type = self.instrumenter, signature.result
        scalar = instrumenter.format_type(Numeric(result_type.scalar))
        yield instrumenter.format_variable("before", I32, EVENT_COUNT)
        yield instrumenter.format_variable("made", _VEC4, self._format_as_vec4("result", result_type))
        yield instrumenter.format_variable("action", I32, "0")
        for component, (element, (_, result_magnitude, domain_error)) in enumerate(
            zip(_list_components("result", result_type), checks, strict=True)
        ):
            suppression = self._format_suppression_event(signature, operands, component)
            event_mask = (
                f"{INSTRUMENTATION_PREFIX}events(largest{component}, {result_magnitude}, {domain_error}, {suppression})"
            )
            if signature.kind == "constant":  # an explicit NaN or Inf is intentional, not undefined
                event_mask += f" & {ProbeEvent.NAN_GENERATED | ProbeEvent.INF_GENERATED:d}"
            yield f"action = {INSTRUMENTATION_PREFIX}note({event_mask}, {component});"
            if result_type.is_float:
                replacement = f"{scalar}({INSTRUMENTATION_PREFIX}stand_in(action == {_POISON}))"
            elif result_type.scalar == "bool":
                replacement = f"!{element}"
            else:  # 0 or 101, whichever is farther from the integer result
                replacement = f"{scalar}({element} < {scalar}(50)) * {scalar}(101)"
            yield f"if (action != {_KEEP}) {{ {element} = {replacement}; }}"
        operand_stores = [
            f"{LOGGED_VALUES[index]} = {self._format_as_vec4(*operand)};" for index, operand in enumerate(operands[:3])
        ]
        log_statements = f"{LOGGED_SITE} = site; {' '.join(operand_stores)} {LOGGED_VALUES[3]} = made;"
        yield f"if (before < {EVENT_CUTOFF} && {EVENT_CUTOFF} <= {EVENT_COUNT}) {{ {log_statements} }}"

    def _format_suppression_event(
        self, signature: Signature, operands: list[tuple[str, Numeric]], component: int
    ) -> str:
        if signature.nan_propagation != "decides" or not signature.name.startswith(("<", "less", ">", "greater")):
            return f"{EVENT_BY_NAN_PROPAGATION[signature.nan_propagation]:d}"
        name, type = operands[1 if signature.name.startswith(("<", "less")) else 0]
        greater_operand = _list_components(name, type)[component if type.shape else 0]
        return f"{INSTRUMENTATION_PREFIX}decided({self._format_as_f32(greater_operand, type)})"

    def _format_component_checks(
        self, signature: Signature, operands: list[tuple[str, Numeric]], component: int
    ) -> tuple[str, str, str]:
        """Return expressions for `component`: largest operand magnitude, result magnitude, and domain error test."""
        floats = []
        for name, type in operands:
            elements = (
                [self._format_as_f32(element, type) for element in _list_components(name, type)]
                if type.is_float
                else []
            )
            floats += elements[component : component + 1] if signature.is_componentwise and type.shape else elements
        input_magnitude = _format_max([f"{INSTRUMENTATION_PREFIX}magnitude({value})" for value in floats])
        result_type = signature.result
        result_magnitude = "0u"
        if result_type.is_float:
            result_element = _list_components("result", result_type)[component]
            result_magnitude = f"{INSTRUMENTATION_PREFIX}magnitude({self._format_as_f32(result_element, result_type)})"
        if signature.kind == "constant":
            return "0u", result_magnitude, "false"
        predicate = DOMAIN_ERROR_PREDICATES.get(signature.name)
        if not predicate or (not signature.is_componentwise and signature.name != "normalize"):
            return input_magnitude, result_magnitude, "false"
        arguments = floats if signature.is_componentwise else [_format_max([f"abs({value})" for value in floats])]
        predicate_name = predicate.name.replace("nanproof_", INSTRUMENTATION_PREFIX)
        return input_magnitude, result_magnitude, f"{predicate_name}({', '.join((arguments * 2)[:2])})"

    def _format_as_f32(self, element: str, type: Numeric) -> str:
        return element if type.scalar == "f32" else f"{self.instrumenter.format_type(F32)}({element})"

    def _format_as_vec4(self, name: str, type: Numeric) -> str:
        floats = [self._format_as_f32(element, type) for element in _list_components(name, type)]
        return f"{self.instrumenter.format_type(_VEC4)}({', '.join([*floats, *['0.0'] * 3][:4])})"

    def _map_components(self, name: str, type: Numeric, template: str) -> str:
        """Return an expression that applies the f32 expression `template` to each float component of `name`."""
        if not type.is_float or template == "{}":
            return name
        scalar = self.instrumenter.format_type(Numeric(type.scalar))
        elements = (
            f"{scalar}({template.format(self._format_as_f32(element, type))})"
            for element in _list_components(name, type)
        )
        return f"{self.instrumenter.format_type(type)}({', '.join(elements)})"


def _list_components(name: str, type: Numeric) -> list[str]:
    return [name + "".join(f"[{i}]" for i in index) for index in np.ndindex(type.shape)]


def _format_max(expressions: list[str]) -> str:
    first, *rest = expressions
    return f"max({first}, {_format_max(rest)})" if rest else first
