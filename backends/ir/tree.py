"""The typed expression tree that kernels are written in, built with Python's operators.

Trees are never simplified, because the exact expression is under test. A node that is used twice is computed once.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

Type = Literal["float", "int", "uint", "bool"]
type Operand = Expr | float

_PYTHON_TYPES: dict[type, Type] = {bool: "bool", int: "int"}


def _define_operator(
    op: str, result_type: Type | None = None, *, swapped: bool = False
) -> Callable[[Expr, Operand], Expr]:
    def apply_operator(self: Expr, other: Operand) -> Expr:
        args = coerce_operands(other, self) if swapped else coerce_operands(self, other)
        return Expr(op, result_type or self.type, args)

    return apply_operator


class Expr:
    __slots__ = ("args", "depends_on_term", "label", "op", "type", "value")

    def __init__(self, op: str, type: Type, args: Sequence[Expr] = (), value: Any = None) -> None:
        self.op, self.type, self.args, self.value = op, type, tuple(args), value
        self.label = ""
        self.depends_on_term: bool = op == "term" or (op != "fold" and any(arg.depends_on_term for arg in args))

    def set_label(self, label: str) -> Expr:
        """Make printers assign this value to a variable named `label`, for readability."""
        self.label = label
        return self

    __add__, __radd__ = _define_operator("+"), _define_operator("+", swapped=True)
    __sub__, __rsub__ = _define_operator("-"), _define_operator("-", swapped=True)
    __mul__, __rmul__ = _define_operator("*"), _define_operator("*", swapped=True)
    __truediv__, __rtruediv__ = _define_operator("/"), _define_operator("/", swapped=True)
    __floordiv__, __mod__ = _define_operator("//"), _define_operator("%")  # for non-negative integers
    __and__, __or__, __xor__ = _define_operator("&"), _define_operator("|"), _define_operator("^")
    __lshift__, __rshift__ = _define_operator("<<"), _define_operator(">>")
    __lt__, __le__ = _define_operator("<", "bool"), _define_operator("<=", "bool")
    __gt__, __ge__ = _define_operator(">", "bool"), _define_operator(">=", "bool")
    __eq__: Callable[[Expr, Operand], Expr] = _define_operator("==", "bool")  # type: ignore[assignment]
    __ne__: Callable[[Expr, Operand], Expr] = _define_operator("!=", "bool")  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __neg__(self) -> Expr:
        return Expr("negate", self.type, (self,))

    def __invert__(self) -> Expr:
        return Expr("not", "bool", (self,))

    def __abs__(self) -> Expr:
        return Expr("abs", self.type, (self,))

    def __bool__(self) -> bool:
        raise TypeError("a shader expression cannot be converted to a Python bool: use & | ~ and select()")

    def walk(self) -> Iterator[Expr]:
        """Yield each node of the tree once, without entering called functions."""
        seen, stack = {self}, [self]
        while stack:
            yield (node := stack.pop())
            unvisited = [arg for arg in dict.fromkeys(node.args) if arg not in seen]
            seen.update(unvisited)
            stack += unvisited


def constant(value: Operand, type: Type | None = None) -> Expr:
    if isinstance(value, Expr):
        return value
    return Expr("constant", type or _PYTHON_TYPES.get(value.__class__, "float"), value=value)


def coerce_operands(*operands: Operand) -> tuple[Expr, ...]:
    """Convert the Python numbers in `operands` to constants with the type of the `Expr` operands."""
    types = {operand.type for operand in operands if isinstance(operand, Expr)}
    if len(types) > 1:
        raise TypeError(f"operands mix {' and '.join(sorted(types))}")
    common_type = types.pop() if types else None
    return tuple(constant(operand, common_type) for operand in operands)


def substitute_nodes(root: Expr, get_replacement: Callable[[Expr], Expr | None], cache: dict[Expr, Expr]) -> Expr:
    """Return `root` with each node replaced by `get_replacement(node)`, unless that is None.

    Calls that share `cache` preserve the sharing of nodes between their trees.
    """
    if root not in cache:
        node = get_replacement(root)
        if node is None and root.args:
            args = [substitute_nodes(arg, get_replacement, cache) for arg in root.args]
            node = Expr(root.op, root.type, args, root.value).set_label(root.label)
        cache[root] = root if node is None else node
    return cache[root]


def parameter(name: str, type: Type = "float") -> Expr:
    return Expr("parameter", type, value=name)


TERM_COUNT = Expr("variable", "int", value=("terms", False))  # the term count of a reduction


@dataclass(eq=False)
class Function:
    """A shader function: a `body` tree, or `source` text, keyed by language, that defines `name` on scalars.

    Source under a key such as `wgsl_vec4` defines the vec4 form, whose name is `name` plus "_vec4".
    """

    name: str
    parameters: tuple[Expr, ...]
    body: Expr
    componentwise: bool = False  # its vec4 form calls the scalar form four times
    source: Mapping[str, str] = field(default_factory=dict)
    directives: tuple[str, ...] = ()  # lines that the source needs at the top of the shader
    description: str = ""  # printed as a comment in snippets

    def __post_init__(self) -> None:
        reads = {node.value for node in self.body.walk() if node.op in ("term", "first")}
        self.terms: tuple[str, ...] = tuple(sorted(reads))  # the window terms, read as `<term>_at(k)`

    def __call__(self, *args: Operand) -> Expr:
        typed_args = [constant(arg, formal.type) for arg, formal in zip(args, self.parameters, strict=True)]
        return Expr("call", self.body.type, typed_args, self)

    def iter_nodes(self) -> Iterator[Expr]:
        """Yield every node that a call evaluates, including those of called functions and loop bodies."""
        roots = [self.body]
        while roots:
            for node in roots.pop().walk():
                yield node
                if node.op == "call":
                    roots.append(node.value.body)
                elif node.op in ("fold", "loop"):
                    roots += node.value.next_state


def get_parameter_names(body: Callable[..., Any]) -> list[str]:
    return list(inspect.signature(body).parameters)


def function(*, componentwise: bool = False, **types: Type) -> Callable[[Callable[..., Expr]], Function]:
    """Return a decorator that traces a Python function into a `Function`.

    Parameters are floats unless `types` gives another type.
    """

    def trace_body(body: Callable[..., Expr]) -> Function:
        parameters = tuple(parameter(name, types.get(name, "float")) for name in get_parameter_names(body))
        return Function(
            f"nanproof_{body.__name__}", parameters, body(*parameters), componentwise, description=body.__doc__ or ""
        )

    return trace_body


@dataclass(frozen=True, eq=False)
class Iteration:
    """One loop iteration: `next_state` as a function of `state` and, in a reduction, of the incoming `items`."""

    state: tuple[Expr, ...]
    items: tuple[Expr, ...]
    next_state: tuple[Expr, ...]
    condition: Expr | None = None


def build_loop_outputs(node: Expr) -> tuple[Expr, ...]:
    return tuple(Expr("output", state.type, (node,), i) for i, state in enumerate(node.value.state))


def build_multi_reduction(
    merge: Callable[..., Sequence[Expr]], initial_values: Mapping[str, Operand], terms: Sequence[Expr]
) -> tuple[Expr, ...]:
    """Reduce a window to several values. `merge` takes the state, and then either the terms or another state.

    A reduction may run in chunks that each start from `initial_values`, so merging `initial_values` into a state again
    must not change that state.
    """
    state = tuple(parameter(name, term.type) for name, term in zip(initial_values, terms, strict=True))
    items = tuple(parameter("item", term.type) for term in terms)
    initial = [constant(value, term.type) for value, term in zip(initial_values.values(), terms, strict=True)]
    iteration = Iteration(state, items, tuple(merge(*state, *items)))
    return build_loop_outputs(Expr("fold", terms[0].type, (*initial, *terms), iteration))


def build_reduction(name: str, merge: Callable[[Expr, Expr], Expr], initial_value: Operand, term: Expr) -> Expr:
    """Reduce a window to one value."""
    return build_multi_reduction(lambda a, b: [merge(a, b)], {name: initial_value}, [term])[0]


def first(term: Expr) -> Expr:
    """Return the value of `term` at the first position of the window."""
    return Expr("first", term.type, value=term.value)


def loop(
    condition: Callable[..., Expr], body: Callable[..., Sequence[Expr]], **initial_values: Expr
) -> tuple[Expr, ...]:
    """Repeat `body` while `condition` holds in any lane. `body` must leave the state of a finished lane unchanged."""
    state = tuple(parameter(name, value.type) for name, value in initial_values.items())
    iteration = Iteration(state, (), tuple(body(*state)), condition(*state))
    return build_loop_outputs(Expr("loop", state[0].type, tuple(initial_values.values()), iteration))
