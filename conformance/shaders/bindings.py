"""Binds a function's interface variables to the op's operands and the user's settings. Unset inputs are errors."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ...backends.errors import InputError, create_unknown_name_error
from ...backends.job import Language
from ...backends.output_formats import OutputFormat, find_output_format
from ...backends.shader.semantics.function_interface import FunctionInterface, is_writable
from ...backends.shader.semantics.interface_variables import InterfaceVariable
from ...backends.shader.semantics.module import Symbol
from ...backends.shader.semantics.resolver import get_integer_attribute
from ...backends.shader.types import Numeric, format_type
from ...reports.formatting import format_columns, format_truncated_list
from ...reports.records import FORMULA
from ..ops.formula import Formula
from ..ops.formula_tree import OPERANDS
from ..ops.user_ops import FINITE_OP, create_reference_op
from .parsing import ParsedShader, format_reduction_hint
from .settings import Setting

COMPONENTS = ("xr", "yg", "zb", "wa")
_MAX_LISTED_INPUTS = 40


class OperandBinding(NamedTuple):
    variable: InterfaceVariable
    component: int | None = None  # set if a formula names one component, such as `color.r`


class MissingInputsError(InputError):
    """An error whose `flags` are the (flag, value) pairs that would complete the command."""

    def __init__(self, message: str, flags: Sequence[tuple[str, str]]) -> None:
        super().__init__(message)
        self.flags = flags

    def to_field_error(self) -> InputError:
        """Return this error with `flags` written as fields, for a case file or the Python API."""
        settings = dict(value.split("=") for flag, value in self.flags if flag == "--set")
        fields = [f"set = {json.dumps(settings, separators=(', ', ' = '))}"] if settings else []
        fields += [f"shapes = [[{value}]]" for flag, value in self.flags if flag == "--shape"]
        fields += [f'result = "{value}"' for flag, value in self.flags if flag == "--result"]
        return InputError("\n  ".join([f"{self}\nFor a start, add:", *fields]))


class InputBindings:
    def __init__(self, shader: ParsedShader, overload: Symbol, attrs: Mapping[str, Any]) -> None:
        self.kernel, self._settings = shader.kernel, shader.settings
        interface = self.interface = FunctionInterface(shader.resolver, overload)
        self.is_entry_point = interface.is_dispatched or interface.is_drawn
        self.op = shader.op
        self._outputs = list(dict.fromkeys([*interface.outputs, *interface.storage_outputs]))
        self._ignored_outputs = self._find_ignored_outputs()
        self.results = self._select_results()
        self.output_format = self._find_output_format()
        if self.kernel.reference:
            self.op = create_reference_op(
                self.kernel.reference, [variable.name for variable in self._list_operand_candidates(None)]
            )
        self.attrs = {**self._get_default_attrs(), **attrs, **self._collect_setting_attrs()}
        self.operands = {} if self.op is FINITE_OP else self._bind_operands()
        self._require_inputs_set()

    # Settings

    def find_setting(self, variable: InterfaceVariable) -> Setting | None:
        """Return the setting for `variable`. A wildcard only narrows an operand or fills an input with no default."""
        is_operand = any(variable is operand.variable for operand in self.operands.values())
        for setting in self._settings:
            if not setting.matches(variable.name):
                continue
            if not setting.is_wildcard:
                return None if setting.kind == "operand" else setting
            is_compatible = setting.kind not in ("unit", "uv") or (
                variable.type.is_float and len(variable.type.shape) == 1
            )
            if is_compatible and (setting.kind in ("range", "unit") if is_operand else self._needs_value(variable)):
                return setting
        return None

    def find_component_settings(self, variable: InterfaceVariable) -> dict[int, Setting]:
        settings = {}
        for setting in self._settings:
            component = _find_component_index(setting.name, variable)
            if component is not None:
                settings[component] = setting
        return settings

    def accepts_setting(self, setting: Setting) -> bool:
        """Return whether `setting` names an attr, an interface variable, or a global that the function never uses."""
        if setting.name in self.attrs or setting.name.partition(".")[0] in self._find_unreachable_names():
            return True
        variables = (*self.interface.inputs, *self.interface.outputs)
        return any(
            setting.matches(variable.name) or _find_component_index(setting.name, variable) is not None
            for variable in variables
        )

    def _find_unreachable_names(self) -> set[str]:
        module, reachable = self.interface.module, self.interface.reachability.symbols
        symbols = (symbol for declaration in module.declarations for symbol in declaration.symbols)
        return {
            candidate.name
            for candidate in symbols
            if candidate.kind in ("variable", "override") and candidate not in reachable
        }

    def _find_exact_setting(self, variable: InterfaceVariable) -> Setting | None:
        return next(
            (setting for setting in self._settings if not setting.is_wildcard and setting.matches(variable.name)), None
        )

    def _get_default_attrs(self) -> dict[str, Any]:
        return {"axis": -1} if "axis" in self.op.attr_defaults else {}

    def _collect_setting_attrs(self) -> dict[str, Any]:
        names = {*self.op.attr_defaults, *self.op.scalars} - {variable.name for variable in self.interface.inputs}
        attrs: dict[str, Any] = {}
        for setting in self._settings:
            if setting.name in names and setting.kind in ("number", "list"):
                numbers = [int(x) if x % 1 == 0 else x for x in setting.values.reshape(-1).tolist()]
                attrs[setting.name] = tuple(numbers) if setting.kind == "list" else numbers[0]
        return attrs

    # Results

    def _select_results(self) -> list[InterfaceVariable]:
        interface, result_name = self.interface, self.kernel.result
        variables = self._remove_ignored(interface.outputs) or self._remove_ignored(interface.storage_outputs)
        if result_name:
            if interface.is_dispatched:  # a result that is never written is a failure, not a usage error
                variables = [variable for variable in interface.inputs if is_writable(variable.symbol)]
            matches = [
                variable
                for variable in variables
                if variable.name == result_name or variable.name.startswith(f"{result_name}.")
            ]
            if matches and not self._remove_ignored(matches):
                raise InputError(f"--result {result_name} is also given to --ignore-output")
            matches = self._remove_ignored(matches)
            if not matches:
                raise create_unknown_name_error(
                    f"result of {interface.title}", result_name, (variable.name for variable in variables)
                )
            variables = matches
        elif self._ignored_outputs and not variables:
            raise InputError(f"--ignore-output leaves {interface.title} with no output to check")
        elif interface.is_dispatched and not variables:
            variables = [variable for variable in interface.inputs if is_writable(variable.symbol)]
        if not variables and interface.reachability.undeclared_names:
            raise interface.create_undeclared_error()  # an undeclared name may be the output
        if not variables:
            raise InputError(f"{interface.title} has no output to check: it must return a value, or write one")
        if self.op is FINITE_OP and not self.kernel.reference:
            return self._select_float_results(variables)
        if not interface.is_dispatched and variables[0] in interface.storage_outputs:
            raise InputError(f"{interface.title} must return its result. To compare a buffer, check the entry point")
        if interface.is_dispatched:
            variables = [variable for variable in variables if variable.lengths] or variables
        elif not result_name:
            variables = (
                [variable for variable in variables if variable.role == "result"]
                or [candidate for candidate in variables if candidate.role != "global"]
                or variables
            )
        if len(variables) > 1:
            raise self._build_ambiguous_result_error(variables)
        return variables

    def _select_float_results(self, variables: list[InterfaceVariable]) -> list[InterfaceVariable]:
        floats = [variable for variable in variables if variable.type.is_float]
        if not floats and not self.kernel.result:
            floats = [
                variable for variable in self._remove_ignored(self.interface.storage_outputs) if variable.type.is_float
            ]
        if not floats:
            raise InputError(
                f"{self.interface.title} has no float output, so it cannot produce NaN or Inf. "
                "Compare it with a reference by using --op or --numpy"
            )
        if self.interface.is_dispatched:
            return [variable for variable in floats if variable.symbol is floats[0].symbol]
        return floats

    def _find_ignored_outputs(self) -> list[InterfaceVariable]:
        """Return the variables that --ignore-output names.

        Writable buffers that the code never writes are included, because one case can serve several shader variants.
        """
        variables = [*self._outputs, *(variable for variable in self.interface.inputs if is_writable(variable.symbol))]
        return [
            variable
            for variable in variables
            for name in self.kernel.ignore_outputs
            if f"{variable.name}.".startswith(f"{name}.")
        ]

    def _remove_ignored(self, variables: Sequence[InterfaceVariable]) -> list[InterfaceVariable]:
        return [variable for variable in variables if variable not in self._ignored_outputs]

    @property
    def ignored_names(self) -> list[str]:
        return list(dict.fromkeys(variable.name for variable in self._ignored_outputs))

    def can_ignore(self, name: str) -> bool:
        return name in self._find_unreachable_names() or any(
            f"{variable.name}.".startswith(f"{name}.") for variable in self._ignored_outputs
        )

    @property
    def checked_outputs(self) -> list[InterfaceVariable]:
        """The float outputs that are not ignored. Private globals are included only if they are results."""
        outputs = self._remove_ignored(self._outputs)
        return [
            variable
            for variable in outputs
            if variable.type.is_float and (variable.role != "global" or variable in self.results)
        ]

    @property
    def additional_outputs(self) -> list[list[InterfaceVariable]]:
        """The checked outputs other than the results, in groups that one harness can read."""
        groups = defaultdict(list)
        for variable in self.checked_outputs:
            if variable not in self.results:
                key = variable.symbol if self.interface.is_dispatched else variable in self.interface.storage_outputs
                groups[key].append(variable)
        return list(groups.values())

    def _find_output_format(self) -> OutputFormat | None:
        if self.kernel.output_format and self.interface.is_dispatched:
            raise InputError(
                f"--output-format is for a render target, and {self.interface.title} is a compute entry point. "
                "A storage texture has its declared format"
            )
        return find_output_format(self.kernel.output_format) if self.kernel.output_format else None

    def _build_ambiguous_result_error(self, variables: list[InterfaceVariable]) -> MissingInputsError:
        names = [variable.name for variable in variables]
        message = (
            f"{self.interface.title} has several results: {format_truncated_list(names, 10)}. "
            "Select the result to check with --result."
        )
        return MissingInputsError(message, [("--result", names[0])])

    # Operands

    def _list_operand_candidates(self, operand_count: int | None) -> list[InterfaceVariable]:
        """Return the interface variables that are operands by default, in operand order."""
        if not self.is_entry_point:
            variables = [variable for variable in self.interface.sampled_inputs if variable.role == "parameter"]
            return [
                variable for variable in variables if operand_count is None or variable.type.is_float or self.op.flags
            ]
        tensors = [
            candidate
            for candidate in self.interface.inputs
            if candidate.role in ("buffer", "texture") and candidate.lengths and candidate.type.is_float
        ]
        tensors.sort(
            key=lambda variable: [
                get_integer_attribute(variable.symbol.declaration, key) or 0 for key in ("group", "binding")
            ]
        )
        read_only = [
            variable
            for variable in tensors
            if variable.is_read and variable not in (*self.results, *self._ignored_outputs)
        ]
        in_place = [variable for variable in tensors if variable.is_read and variable in self.results]
        if len(read_only) >= (operand_count or 1):
            return read_only
        return [variable for variable in tensors if variable in read_only or variable in in_place]

    def _bind_operands(self) -> dict[str, OperandBinding]:
        op, operands = self.op, self._bind_named_operands()
        bound_variables = {operand.variable for operand in operands.values()}
        unbound_names = [name for name in op.operands if name not in operands and name not in self.attrs]
        required_names = [name for name in unbound_names if name not in op.scalars]
        variables = [
            variable
            for variable in self._list_operand_candidates(len(required_names) + len(bound_variables))
            if variable not in bound_variables
        ]
        if self.is_entry_point or len(variables) > len(unbound_names):
            # There are more candidates than operands, so prefer the variables that the user has constrained least.
            unset = [variable for variable in variables if not self._find_exact_setting(variable)]
            count = (
                len(required_names)
                if self.is_entry_point
                else min(len(unbound_names), max(len(required_names), len(unset)))
            )
            selected = sorted(variables, key=self._rank_constraint)[:count]
            variables = [variable for variable in variables if variable in selected]
        if len(variables) < len(required_names):
            operand_list = ", ".join(op.operands)
            raise InputError(
                f"{self.interface.title} must take ({operand_list}) to be checked as {op.name}. "
                f"To bind an input to an operand, write --set NAME={required_names[len(variables)]}"
                f"{format_reduction_hint(op, self.interface.language)}"
            )
        operands |= {name: OperandBinding(variable) for name, variable in zip(unbound_names, variables, strict=False)}
        return {name: operands[name] for name in op.operands if name in operands}

    def _rank_constraint(self, variable: InterfaceVariable) -> int:
        setting = self._find_exact_setting(variable)
        if not setting:
            return 0
        return 2 if setting.kind == "number" else 1

    def _bind_named_operands(self) -> dict[str, OperandBinding]:
        """Bind the operands that `--set NAME=OPERAND` assigns, and those that share a name with an input."""
        op, variables = self.op, self.interface.inputs
        operands = {}
        for setting in self._settings:
            if setting.kind == "operand" and (
                matches := [variable for variable in variables if setting.matches(variable.name)]
            ):
                matches = [variable for variable in matches if variable.lengths] or matches
                if setting.text not in op.operands:
                    raise InputError(
                        f"{setting}: {create_unknown_name_error(f'operand of {op.name}', setting.text, op.operands)}"
                    )
                if len(matches) > 1 or setting.text in operands:
                    raise InputError(f"{setting}: just one input can be the operand {setting.text}")
                operands[setting.text] = OperandBinding(matches[0])
        is_by_name = op.name == FORMULA and not (
            isinstance(op.reference, Formula) and op.reference.has_positional_operands
        )
        for name in op.operands:
            if name in operands or (name in OPERANDS and not is_by_name):
                continue
            for variable in variables:
                component = _find_component_index(name, variable)
                if (variable.name == name or component is not None) and (is_by_name or variable not in self.results):
                    operands[name] = OperandBinding(variable, component)
            if is_by_name and name not in operands:
                raise create_unknown_name_error(
                    f"input of {self.interface.title} in the formula", name, (variable.name for variable in variables)
                )
        return operands

    # Unbound inputs

    def _needs_value(self, variable: InterfaceVariable) -> bool:
        if self.interface.is_dispatched and variable in self.results:
            # A result that is also read is treated as scratch space, unless the code has no other input.
            return variable.is_read and (variable in self._list_operand_candidates(1) or len(self.results) > 1)
        return self.interface.needs_value(variable)

    def _require_inputs_set(self) -> None:
        for setting in self._settings:
            if setting.kind == "operand" and self.op is FINITE_OP:
                raise InputError(f"{setting}: {setting.text} is not a number, and with no --op there are no operands")
        operands = {operand.variable for operand in self.operands.values()}
        missing = [
            variable
            for variable in self.interface.inputs
            if self._needs_value(variable)
            and variable not in (*operands, *self._ignored_outputs)
            and not self.find_setting(variable)
            and len(self.find_component_settings(variable)) < variable.type.width
        ]
        if not missing:
            return
        rows = [
            (variable.name, _describe_variable(variable, self.interface.language))
            for variable in missing[:_MAX_LISTED_INPUTS]
        ]
        lines = [
            f"{self.interface.title} reads inputs that are not set:",
            *(f"  {line}" for line in format_columns(rows)),
        ]
        flags = [
            ("--set", f"{variable.name}={_suggest_setting(variable)}") for variable in missing[:_MAX_LISTED_INPUTS]
        ]
        if missing[_MAX_LISTED_INPUTS:]:
            lines.append(f"  and {len(missing) - _MAX_LISTED_INPUTS:,} more")
            flags.append(("--set", "*=0..1"))
        if self.is_entry_point and not self.kernel.shapes:
            flags.append(("--shape", self.suggested_shape))
        lines.append("Set each to a number, a list such as 1,nan,2, a range such as 0..1, unit, uv or a .npy file.")
        raise MissingInputsError("\n".join(lines), flags)

    @property
    def suggested_shape(self) -> str:
        """A value for --shape. Image sizes are odd, so a pixel is at the centre, where radial effects divide by 0."""
        return "15,15" if self.interface.is_drawn or self.results[0].role == "texture" else "256"


def _find_component_index(name: str, variable: InterfaceVariable) -> int | None:
    base_name, _, letter = name.rpartition(".")
    if base_name != variable.name or len(letter) != 1 or len(variable.type.shape) != 1:
        return None
    return next((i for i, letters in enumerate(COMPONENTS[: variable.type.width]) if letter in letters), None)


def _describe_variable(variable: InterfaceVariable, language: Language) -> str:
    if variable.role == "texture":
        return "texture"
    sizes = "".join(f"[{length or ''}]" for length in variable.lengths)
    return f"{format_type(variable.type, language)}{sizes} ({variable.role})"


def _suggest_setting(variable: InterfaceVariable) -> str:
    if variable.role == "varying" and variable.type == Numeric("f32", (2,)):
        return "uv"
    return "0..1" if variable.role != "override" and variable.type.scalar not in ("i32", "u32") else "1"
