"""Prints an expression tree as C-like shader text, without simplification. Each language is a small subclass."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import ClassVar, NamedTuple

from ..ir.arrays import cast_float_constant
from ..ir.tree import TERM_COUNT, Expr, Function, Iteration, Type

Definitions = dict[str, str]  # top-level definitions by name, in dependency order

ARITHMETIC_PRECEDENCE = {"+": 2, "-": 2, "*": 3, "/": 3, "//": 3, "%": 3}  # higher binds tighter
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
LOWEST_PRECEDENCE, ATOM_PRECEDENCE = 0, 4


class Code(NamedTuple):
    text: str
    type: Type
    is_vec4: bool = False
    precedence: int = ATOM_PRECEDENCE

    def format_operand(self, precedence: int) -> str:
        return self.text if self.precedence >= precedence else f"({self.text})"

    def format_component(self, name: str) -> str:
        return f"{self.format_operand(ATOM_PRECEDENCE)}.{name}" if self.is_vec4 else self.text


class Printer(ABC):
    language: ClassVar[str]
    templates: dict[str, str]  # format strings for the ops that are not printed as `op(args)`

    def __init__(self, *, use_f16: bool = False, workgroup_reduction: bool = False) -> None:
        self.use_f16 = use_f16  # compute in f16
        self.workgroup_reduction = workgroup_reduction
        self._definition_cache: dict[tuple[Function, bool], Definitions] = {}

    @abstractmethod
    def format_type(self, type: Type, is_vec4: bool = False) -> str: ...

    @abstractmethod
    def format_declaration(self, name: str, value: Code, *, mutable: bool = False) -> str: ...

    @abstractmethod
    def format_global(self, variable: Code) -> str: ...

    @abstractmethod
    def format_signature(self, name: str, parameters: Sequence[Code], result: Code) -> str: ...

    @abstractmethod
    def emit_select(self, body: FunctionBody, condition: Code, if_true: Code, if_false: Code) -> Code: ...

    @abstractmethod
    def emit_vector_logic(self, body: FunctionBody, op: str, args: Sequence[Code]) -> Code:
        """Emit a comparison, `&`, `|` or `not` whose result is a vector of four booleans."""

    def emit_reduction_loop(
        self, body: FunctionBody, iteration: Iteration, state: Sequence[Code], terms: Sequence[Expr]
    ) -> None:
        with body.open_block(f"for ({self.format_declaration('k', Code('0', 'int'), mutable=True)} k < terms; k++)"):
            body.emit_iteration(iteration, state, [body.emit_expression(term) for term in terms])

    def format_literal(self, value: float, type: Type) -> str:
        if type == "bool":
            return "true" if value else "false"
        if type == "int":
            return str(int(value))
        if type == "uint":
            return f"{int(value):#x}u" if value > 255 else f"{int(value)}u"
        rounded = cast_float_constant(value, self.use_f16)
        # The shortest decimal form of the largest f32 exceeds that value, which WGSL rejects.
        # Tint truncates f16 literals, so 65500.0h, the shortest form of 65504, would become 65472.
        needs_all_digits = self.use_f16 or abs(float(rounded)) > 3e38
        digits = repr(float(rounded) if needs_all_digits else float(str(rounded)))
        return f"{digits}h" if self.use_f16 else digits

    def broadcast(self, code: Code, is_vec4: bool = True) -> Code:
        if code.is_vec4 or not is_vec4:
            return code
        return Code(f"{self.format_type(code.type, True)}({code.text})", code.type, True)

    def define(self, function: Function, is_vec4: bool) -> Definitions:
        """Return the definitions of `function` and of the helpers that it calls, helpers first."""
        if (function, is_vec4) not in self._definition_cache:
            self._definition_cache[function, is_vec4] = self._print_function(function, is_vec4)
        return self._definition_cache[function, is_vec4]

    def _print_function(self, function: Function, is_vec4: bool) -> Definitions:
        if text := function.source.get(format_variant_name(self.language, is_vec4)):
            return {format_variant_name(function.name, is_vec4): text}
        body = FunctionBody(self, [function.body], is_vec4)
        parameters = [
            body.bind(node, Code(body.allocate_name(node.value), node.type, is_vec4)) for node in function.parameters
        ]
        if is_vec4 and (function.componentwise or function.source):
            body.definitions |= self.define(function, False)
            lanes = [f"{function.name}({', '.join(p.format_component(lane) for p in parameters)})" for lane in "xyzw"]
            result = Code(f"{self.format_type(function.body.type, True)}({', '.join(lanes)})", function.body.type, True)
        else:
            result = self.broadcast(body.emit_expression(function.body), is_vec4)
        if function.terms:
            parameters.append(body.emit_expression(TERM_COUNT))
        return body.finish(format_variant_name(function.name, is_vec4), parameters, result)


def format_variant_name(name: str, is_vec4: bool) -> str:
    return f"{name}_vec4" if is_vec4 else name


class FunctionBody:
    """Accumulates the printed statements of one function."""

    def __init__(self, printer: Printer, roots: Iterable[Expr], is_vec4: bool = False) -> None:
        self.printer, self.is_vec4 = printer, is_vec4
        self.lines: list[str] = []
        self.definitions: Definitions = {}
        self._code_by_node: dict[Expr, Code] = {}
        self._loop_states: dict[Expr, list[Code]] = {}
        self._name_counts: Counter[str] = Counter()
        self._use_counts: Counter[Expr] = Counter()
        self._indent_level = 1
        self._count_uses(roots)

    def _count_uses(self, roots: Iterable[Expr]) -> None:
        for node in Expr("roots", "bool", list(roots)).walk():
            self._use_counts.update(node.args)
            if node.op in ("fold", "loop"):
                self._count_uses(node.value.next_state)

    def emit(self, line: str) -> None:
        self.lines.append("  " * self._indent_level + line)

    @contextmanager
    def open_block(self, header: str) -> Iterator[None]:
        self.emit(header + " {")
        outer_scope = dict(self._code_by_node)
        self._indent_level += 1
        yield
        self._indent_level -= 1
        self._code_by_node = outer_scope
        self.emit("}")

    def allocate_name(self, label: str) -> str:
        self._name_counts[label] += 1
        return label if self._name_counts[label] == 1 and label != "t" else f"{label}{self._name_counts[label]}"

    def bind(self, node: Expr, code: Code) -> Code:
        self._code_by_node[node] = code
        return code

    def declare(self, label: str, value: Code, *, mutable: bool = False) -> Code:
        name = self.allocate_name(label)
        self.emit(self.printer.format_declaration(name, value, mutable=mutable))
        return Code(name, value.type, value.is_vec4)

    def ensure_variable(self, value: Code, label: str = "t") -> Code:
        return value if value.text.isidentifier() else self.declare(label, value)

    def finish(self, name: str, parameters: Sequence[Code], result: Code) -> Definitions:
        self.emit(f"return {result.text};")
        text = "\n".join([self.printer.format_signature(name, parameters, result) + " {", *self.lines, "}"])
        return self.definitions | {name: text}

    def emit_expression(self, node: Expr) -> Code:
        if node not in self._code_by_node:
            code = self._emit_node(node)
            is_shared = self._use_counts[node] > 1 and node.op not in ("constant", "size")
            self.bind(node, self.ensure_variable(code, node.label or "t") if node.label or is_shared else code)
        return self._code_by_node[node]

    def _emit_node(self, node: Expr) -> Code:
        printer = self.printer
        match node.op:
            case "constant":
                return Code(
                    printer.format_literal(node.value, node.type),
                    node.type,
                    precedence=1 if node.value < 0 else ATOM_PRECEDENCE,
                )
            case "variable":
                return Code(node.value[0], node.type, node.value[1])
            case "term" | "first":
                read = f"{format_variant_name(f'{node.value}_at', self.is_vec4)}({'k' if node.op == 'term' else 0})"
                code = Code(read, node.type, self.is_vec4)
                return self.declare(node.value, code) if node.op == "term" else code
            case "output":
                return self._emit_loop(node.args[0])[int(node.value)]
            case "return_if":
                condition, value = map(self.emit_expression, node.args[:2])
                self.emit(f"if ({condition.text}) {{ return {value.text}; }}")
                return self.emit_expression(node.args[2])
        return self._emit_operation(node, [self.emit_expression(arg) for arg in node.args])

    def _emit_operation(self, node: Expr, args: list[Code]) -> Code:
        printer, op = self.printer, node.op
        is_vec4 = any(arg.is_vec4 for arg in args)
        if op == "external":
            return Code(f"{node.value[0]}({', '.join(arg.text for arg in args)})", node.type, node.value[1])
        if op == "swizzle":
            return Code(args[0].format_component(node.value), node.type, True)
        if op in ARITHMETIC_PRECEDENCE:
            precedence = ARITHMETIC_PRECEDENCE[op]
            text = f"{args[0].format_operand(precedence)} {op[0]} {args[1].format_operand(precedence + 1)}"
            return Code(text, node.type, is_vec4, precedence)
        if op == "select":
            return printer.emit_select(self, args[0], *(printer.broadcast(arg, is_vec4) for arg in args[1:]))
        if op == "branch":
            return self._emit_branch(args[0], args[1], printer.broadcast(args[2], is_vec4))

        args = [printer.broadcast(arg, is_vec4) for arg in args]
        if is_vec4 and node.type == "bool" and op in (*COMPARISONS, "&", "|", "not"):
            return printer.emit_vector_logic(self, op, args)
        if op in ("negate", "not"):
            sign = "!" if op == "not" else "-"
            return Code(sign + args[0].format_operand(ATOM_PRECEDENCE), node.type, is_vec4, 3)
        if op in COMPARISONS:
            return Code(
                f"{args[0].format_operand(1)} {op} {args[1].format_operand(1)}", "bool", is_vec4, LOWEST_PRECEDENCE
            )
        if op in ("&", "|", "^", "<<", ">>"):
            symbol = op * 2 if node.type == "bool" else op
            text = f"{args[0].format_operand(ATOM_PRECEDENCE)} {symbol} {args[1].format_operand(ATOM_PRECEDENCE)}"
            return Code(text, node.type, is_vec4, LOWEST_PRECEDENCE)
        if op == "call":
            return self.emit_call(node.value, args, is_vec4)
        texts = [arg.text for arg in args]
        if op not in printer.templates:
            return Code(f"{op}({', '.join(texts)})", node.type, is_vec4)
        text = printer.templates[op].format(
            *texts, result=printer.format_type(node.type, is_vec4), f32="vec4f" if is_vec4 else "f32"
        )
        return Code(text, node.type, is_vec4)

    def emit_call(self, function: Function, args: Sequence[Code], is_vec4: bool) -> Code:
        self.definitions |= self.printer.define(function, is_vec4)
        # Without parentheses, WGSL parses the `<` of one argument and the `>` of the next as a template list.
        argument_list = ", ".join(arg.format_operand(1 if " < " in arg.text else LOWEST_PRECEDENCE) for arg in args)
        return Code(f"{format_variant_name(function.name, is_vec4)}({argument_list})", function.body.type, is_vec4)

    def _emit_branch(self, condition: Code, if_true: Code, if_false: Code) -> Code:
        result = self.declare("chosen", if_false, mutable=True)
        if condition.is_vec4:
            condition, if_true = self.ensure_variable(condition), self.ensure_variable(if_true)
        lanes = "xyzw" if result.is_vec4 else "x"
        for lane in lanes:
            assignment = f"{result.format_component(lane)} = {if_true.format_component(lane)};"
            self.emit(f"if ({condition.format_component(lane)}) {{ {assignment} }}")
        return result

    def _emit_loop(self, node: Expr) -> list[Code]:
        if node in self._loop_states:
            return self._loop_states[node]
        iteration: Iteration = node.value
        initial_values, terms = node.args[: len(iteration.state)], node.args[len(iteration.state) :]
        for term in terms:
            self._hoist_invariants(term)
        state = self._loop_states[node] = [
            self.declare(
                name.value, self.printer.broadcast(self.emit_expression(initial_value), self.is_vec4), mutable=True
            )
            for name, initial_value in zip(iteration.state, initial_values, strict=True)
        ]
        if iteration.condition is None:
            self.printer.emit_reduction_loop(self, iteration, state, terms)
        else:
            self._code_by_node.update(zip(iteration.state, state, strict=True))
            condition = self.emit_expression(iteration.condition)
            condition_text = f"any({condition.text})" if condition.is_vec4 else condition.text
            with self.open_block(f"while ({condition_text})"):
                self.emit_iteration(iteration, state, [])
        return state

    def _hoist_invariants(self, node: Expr) -> None:
        """Emit the loop-invariant subexpressions of `node`, in particular earlier reductions, before the loop."""
        if node.depends_on_term:
            for arg in node.args:
                self._hoist_invariants(arg)
        elif node.op != "constant":
            self.bind(node, self.ensure_variable(self.emit_expression(node)))

    def emit_iteration(self, iteration: Iteration, state: Sequence[Code], items: Sequence[Code]) -> None:
        self._code_by_node.update(zip(iteration.state, state, strict=True))
        for node, item in zip(iteration.items, items, strict=True):
            self.bind(node, self.ensure_variable(item, "item") if self._use_counts[node] > 1 else item)
        changes = [(old, self.emit_expression(new)) for old, new in zip(state, iteration.next_state, strict=True)]
        changes = [(old, new) for old, new in changes if old.text != new.text]
        if len(changes) > 1:
            changes = [(old, self.declare(f"next_{old.text}", new)) for old, new in changes]
        for old, new in changes:
            self.emit(f"{old.text} = {new.text};")
