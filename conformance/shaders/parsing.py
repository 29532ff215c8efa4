"""Parses a user's shader, selects the function to check, and finds the op to compare it with."""

import re
from collections.abc import Callable, Container
from dataclasses import dataclass
from functools import lru_cache, partial
from math import inf, prod

import numpy as np

from ...backends.errors import InputError
from ...backends.ir.tree import Function, parameter
from ...backends.job import Language
from ...backends.shader.semantics.module import Module, Symbol
from ...backends.shader.semantics.reachability import Reachability, compute_reachability
from ...backends.shader.semantics.resolver import Resolver
from ...backends.shader.semantics.target_function import select_target_function
from ...backends.shader.types import BOOL, F32, Numeric, Type, format_type
from ...reports.records import PORTABLE
from ..ops.formula import Formula
from ..ops.formula_tree import OPERANDS
from ..ops.op import Op
from ..ops.snippets import trace_portable_kernel
from ..ops.table import find_op
from ..ops.user_ops import FINITE_OP, create_formula_op
from .files import collect_sources, create_bundled_includer
from .kernel import UserKernel
from .settings import Setting, parse_settings

_LETTERS = "abcdefgh"


@dataclass(frozen=True, eq=False)
class ParsedShader:
    """One language's shader of a user's kernel."""

    kernel: UserKernel
    resolver: Resolver
    overloads: list[Symbol]  # of the function to check
    op: Op
    settings: list[Setting]  # excluding those of constants, which are already substituted into the source
    constants: list[str]  # the names of the substituted constants

    @property
    def language(self) -> Language:
        return self.resolver.language


@lru_cache(maxsize=256)
def parse_shader(kernel: UserKernel, language: Language) -> ParsedShader:
    files = dict(kernel.files)
    sources, entry = collect_sources(kernel, language, files)
    requested_op = find_requested_op(kernel)

    def create_resolver() -> Resolver:
        defines, include = dict(kernel.defines), create_bundled_includer(files)
        return Resolver(
            Module(sources, language, defines, include, allows_undefined_macros=kernel.allows_undefined_macros)
        )

    resolver, settings = create_resolver(), parse_settings(kernel)
    select_overloads = partial(
        select_target_function,
        entry=entry,
        op=requested_op.name if requested_op else "",
        skips_entry_points=kernel.skips_entry_points,
    )
    constants = _build_constant_literals(resolver, settings, select_overloads)
    if constants:  # a constant may determine an array size, so resolve the module again
        resolver = create_resolver()
        for name, value in constants.items():
            resolver.module.set_constant(name, value)
    settings = [setting for setting in settings if setting.name not in constants]
    if resolver.module.expression:
        if entry or (requested_op and get_kernel_prototype(requested_op, language).terms):
            raise InputError(
                f"{resolver.module.source.name} must define a function{format_reduction_hint(requested_op, language)}"
            )
        overloads = [resolver.wrap_expression(_infer_operand_types(resolver.module, kernel, requested_op, settings))]
    else:
        overloads = select_overloads(resolver.module)
    return ParsedShader(
        kernel,
        resolver,
        overloads,
        requested_op or _create_user_op(kernel, resolver, overloads[0]),
        settings,
        list(constants),
    )


def find_requested_op(kernel: UserKernel) -> Op | None:
    if sum(option is not None for option in (kernel.op, kernel.numpy, kernel.reference)) > 1:
        raise InputError("give either an op or a numpy formula to compare the kernel with, and not both")
    is_named = kernel.op is not None and kernel.op.strip().lower() != FINITE_OP.name
    return find_op(kernel.op or "") if is_named else None


@lru_cache(maxsize=256)
def get_kernel_prototype(op: Op, language: Language) -> Function:
    """Return a kernel of `op` whose signature a user's kernel must match."""
    if PORTABLE in op.kernels:
        return trace_portable_kernel(op, language)
    return Function(op.name, tuple(map(parameter, op.operands)), parameter("a"))


def list_literal_magnitudes(reachability: Reachability) -> list[float]:
    """Return the distinct magnitudes of the reachable literals, near which the code's behaviour tends to change."""
    nodes = (node for node in reachability.iter_nodes() if node.kind == "literal" and node.first.kind == "number")
    magnitudes = (
        abs(float(node.value)) for node in nodes if isinstance(node.type, Numeric) and node.type.scalar != "u32"
    )
    return [magnitude for magnitude in dict.fromkeys(magnitudes) if magnitude < inf]


def format_reduction_hint(op: Op | None, language: Language) -> str:
    if not op or not get_kernel_prototype(op, language).terms:
        return ""
    return f". {op.name} is a reduction: `nanproof snippet {op.name} --lang {language}` shows how to read its terms"


def _create_user_op(kernel: UserKernel, resolver: Resolver, function: Symbol) -> Op:
    if kernel.numpy is None:
        return FINITE_OP  # with `kernel.reference`, InputBindings replaces this once the inputs are known
    formula = Formula(kernel.numpy)
    resolver.resolve_declaration(function)
    names = [symbol.name for symbol in function.parameters]
    if not formula.has_positional_operands and set(formula.operands) <= set(names) and len(names) <= len(OPERANDS):
        formula = Formula(kernel.numpy, names)
    return create_formula_op(formula)


def _infer_operand_types(module: Module, kernel: UserKernel, op: Op | None, settings: list[Setting]) -> dict[str, Type]:
    """Return the parameter types of an expression, by name.

    With an op, the names are a, b and c, unless the expression uses the op's operand names. Otherwise they are the
    operands of `kernel.numpy` if it is set, or else the expression's free names.
    """
    used_names = [name for name in module.find_free_names() if not name.startswith("gl_")]
    formula = Formula(kernel.numpy) if kernel.numpy is not None else None
    types: dict[str, Type] = {}
    if op:
        prototype = get_kernel_prototype(op, module.language)
        names = [operand.value for operand in prototype.parameters]
        if not set(used_names) & set(names) - set(_LETTERS):
            names = list(_LETTERS[: len(names)])
        count = max([len(names) - len(op.scalars), *(n for n, name in enumerate(names, 1) if name in used_names)])
        types = {
            name: BOOL if operand.type == "bool" else F32
            for name, operand in zip(names[:count], prototype.parameters, strict=False)
        }
    elif formula:
        types = dict.fromkeys(formula.operands, F32)
    else:
        types = dict.fromkeys(used_names if not set(used_names) <= set(_LETTERS) else sorted(used_names), F32)
    for setting in settings:
        for name in filter(setting.matches, used_names):
            types[name] = Numeric("f32", (3,)) if setting.kind == "unit" else types.get(name, F32)
    return types


def _build_constant_literals(
    resolver: Resolver, settings: list[Setting], select_overloads: Callable[[Module], list[Symbol]]
) -> dict[str, str]:
    """Return the literal text, by name, of each numeric setting for a constant, override or undeclared name."""
    module, language = resolver.module, resolver.language
    numeric_settings = [
        candidate for candidate in settings if candidate.kind in ("number", "list") and candidate.name.isidentifier()
    ]
    if not numeric_settings:
        return {}
    parameters: set[str] = set()
    undeclared: Container[str] = ()
    if not module.expression:
        overloads = select_overloads(module)
        undeclared = compute_reachability(resolver, overloads).undeclared_names
        parameters = {overload_parameter.name for overload in overloads for overload_parameter in overload.parameters}
    constants = {}
    for setting in numeric_settings:
        symbol = next(iter(module.symbols.get(setting.name, [])), None)
        if symbol and symbol.kind in ("const", "override") and setting.name not in parameters:
            resolver.resolve_declaration(symbol)
            is_alternatives = setting.kind == "list" and symbol.kind == "override"
            if isinstance(symbol.type, Numeric) and not is_alternatives:
                constants[setting.name] = _format_literal(setting, symbol.type, language)
        elif setting.name in undeclared and setting.kind == "number":
            scalar = "abstract-int" if re.fullmatch(r"-?\d+", setting.text) else "abstract-float"
            constants[setting.name] = _format_literal(setting, Numeric(scalar), language)
    return constants


def _format_literal(setting: Setting, type: Numeric, language: Language) -> str:
    values = setting.values.reshape(-1)
    if values.size not in (1, prod(type.shape)):
        raise InputError(
            f"{setting}: {setting.name} is a constant {format_type(type, language)}, not {values.size} values"
        )
    if not np.isfinite(values).all():
        raise InputError(f"{setting}: {setting.name} is a constant {format_type(type, language)}, which must be finite")
    if not type.is_float and (values % 1).any():
        raise InputError(
            f"{setting}: {setting.name} is a constant {format_type(type, language)}, which must be an integer"
        )
    texts = ", ".join(repr(float(value)) if type.is_float else str(int(value)) for value in values)
    is_abstract = type.scalar.startswith("abstract") and not type.shape
    return texts if is_abstract else f"{format_type(type, language)}({texts})"
