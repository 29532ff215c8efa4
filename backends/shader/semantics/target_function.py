"""Selects the function to check in a user's file."""

import re
from itertools import pairwise

from ...errors import InputError, create_unknown_name_error
from .module import Module, Symbol

_MAX_LISTED_NAMES = 10


def strip_vector_suffix(name: str) -> str:
    """Strip a `_vecN` suffix from `name`. WGSL has no overloading, so `f_vec4` is treated as an overload of `f`."""
    return re.sub(r"_vec[234]$", "", name)


def select_target_function(module: Module, entry: str, op: str, *, skips_entry_points: bool = False) -> list[Symbol]:
    """Return the overloads of the function to check.

    In order of preference, that is `entry`, the function named `op`, the entry point, or the only function that no
    other function calls. Functions from a pasted nanproof snippet are considered last.
    """
    user_functions = [
        candidate
        for candidate in module.list_functions(module.user_declarations)
        if not (skips_entry_points and module.get_stage(candidate))
    ]
    target_name = entry or next(
        (
            strip_vector_suffix(function.name)
            for function in user_functions
            if strip_vector_suffix(function.name).lower() == op
        ),
        op,
    )
    invalid_declaration = next(
        (
            declaration
            for name, declaration in module.invalid_declarations.items()
            if target_name in (name, strip_vector_suffix(name))
        ),
        None,
    )
    if invalid_declaration and invalid_declaration.error:
        raise invalid_declaration.error
    if overloads := _find_overloads(module.list_functions() if entry else user_functions, target_name):
        return overloads
    if entry:
        if hint := module.format_undeclared_hint(entry):
            raise InputError(f"{module.source.name} has no function {entry}. {hint}")
        raise create_unknown_name_error(
            f"function in {module.source.name}", entry, (candidate.name for candidate in module.list_functions())
        )
    for stage in ("compute", "fragment", "vertex"):
        if entry_points := [function.name for function in user_functions if module.get_stage(function) == stage]:
            return _find_overloads(user_functions, _require_single_name(module, entry_points))
    return _find_overloads(
        user_functions, _require_single_name(module, _list_candidate_names(module, user_functions, f"nanproof_{op}"))
    )


def _find_overloads(functions: list[Symbol], name: str) -> list[Symbol]:
    return [function for function in functions if name in (function.name, strip_vector_suffix(function.name))]


def _list_candidate_names(module: Module, functions: list[Symbol], snippet_name: str) -> list[str]:
    if module.is_statement_list:
        raise InputError(f"{module.source.name} is part of a function's body. Check a shader that includes it.")
    for declaration in module.user_declarations:  # an unparsed declaration may be the intended function
        if declaration.error:
            raise declaration.error
    if not functions:
        hint = " Much of it is under #if: define its macros with -D." if module.has_skipped_code else ""
        raise InputError(f"{module.source.name} defines no function to check.{hint}")
    main_file_functions = [function for function in functions if function.node.first.source is module.source]
    defined = list(dict.fromkeys(strip_vector_suffix(function.name) for function in main_file_functions or functions))
    called = {name for function in functions for name in _collect_called_names(function)}
    roots = [name for name in defined if name not in called]
    choices = (
        [name for name in roots if not name.startswith("nanproof_")],
        [name for name in defined if name == snippet_name],
    )
    return next((choice for choice in choices if choice), roots or defined)


def _collect_called_names(function: Symbol) -> set[str]:
    assert function.global_declaration
    called = {
        strip_vector_suffix(token.text)
        for token, next_token in pairwise(function.global_declaration.tokens)
        if next_token.text == "("
    }
    return called - {strip_vector_suffix(function.name)}


def _require_single_name(module: Module, names: list[str]) -> str:
    if len(names) == 1:
        return names[0]
    name_list = ", ".join(names[:_MAX_LISTED_NAMES])
    if len(names) > _MAX_LISTED_NAMES:
        name_list += f" and {len(names) - _MAX_LISTED_NAMES:,} more"
    raise InputError(
        f"{module.source.name} has several functions that could be the kernel: {name_list}. "
        f"Name the one to check after the file, as in {module.source.name}:{names[-1]}"
    )
