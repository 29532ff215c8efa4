"""Execution plans: how the cases of a user's function or entry point generate inputs, run, and are compared."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from math import inf, nan, prod

import numpy as np

from ...backends.codegen.layout import TARGETS, Target
from ...backends.errors import InputError
from ...backends.ir.arrays import Array, Dtype, Shape
from ...backends.job import UNWRITTEN_SENTINEL
from ...backends.output_formats import F16_FORMAT, F32_FORMAT, OutputFormat
from ...backends.shader.harness.base import Harness, Launch
from ...backends.shader.harness.glsl import GlslHarness
from ...backends.shader.harness.stores import StoreHarness
from ...backends.shader.harness.wgsl import WgslHarness
from ...backends.shader.semantics.interface_variables import InterfaceVariable, get_declared_format
from ...backends.shader.semantics.module import Symbol
from ...reports.records import Example
from ..cases.complexity import compute_operand_complexity
from ..cases.invocation import OpInvocation, create_invocation
from ..inputs.domains import EnumeratedDomain, InputDomain, IntervalDomain, UnconstrainedDomain, UnitVectorDomain
from ..inputs.elementwise import get_special_values
from ..ops.user_ops import FINITE_OP
from .bindings import InputBindings, MissingInputsError
from .parsing import list_literal_magnitudes
from .settings import Setting

_MAX_CONSTANTS = 24
_NON_COLOR_OUTPUTS = ("gl_FragDepth", "gl_Position", "gl_PointSize")

LaunchInputs = dict[str, Array]  # the inputs of one launch, by interface variable name, in the op's layout


class ExecutionPlan(ABC):
    domains: dict[str, InputDomain]  # by interface variable name

    def __init__(self, bindings: InputBindings, dtype: Dtype | None, explicit_invocation: OpInvocation | None) -> None:
        """`explicit_invocation` holds a case file's inputs for the op, and its `expect` if there is one."""
        self.bindings = bindings
        self.interface = bindings.interface
        self.op = bindings.op
        self.explicit_invocation = explicit_invocation
        variables = [*bindings.results, *(operand.variable for operand in bindings.operands.values())]
        is_f16 = any(variable.type.scalar == "f16" for variable in variables)
        self.dtype: Dtype = "f16" if is_f16 or (dtype == "f16" and self.interface.is_drawn) else "f32"
        if dtype not in (None, self.dtype):
            raise InputError(f"{self.interface.title} uses {self.dtype}, so it cannot be checked in {dtype}")

    @cached_property
    def harness(self) -> Harness:
        return self.create_harness(self.bindings.results)

    @property
    def results(self) -> Sequence[InterfaceVariable]:
        return self.harness.results

    @cached_property
    def allows_unwritten(self) -> bool:
        """Whether results may stay unwritten. With several outputs and no op or --result, --shape is ambiguous."""
        is_ambiguous = (
            self.op is FINITE_OP and not self.bindings.kernel.result and bool(self.bindings.additional_outputs)
        )
        return (is_ambiguous and self.interface.is_dispatched) or self.results[0].role == "store"

    def create_harness(self, outputs: Sequence[InterfaceVariable]) -> Harness:
        if self.interface.language == "glsl":
            return GlslHarness(self.interface, self.bound_inputs, outputs)
        observes_stores = not self.interface.is_dispatched and outputs[0] in self.interface.storage_outputs
        return (StoreHarness if observes_stores else WgslHarness)(
            self.interface, self.bound_inputs, outputs, self._private_lengths
        )

    @property
    def _private_lengths(self) -> dict[Symbol, int]:
        return {}

    @property
    def target(self) -> Target:
        return TARGETS["wgsl-scalar" if self.interface.language == "wgsl" else "glsl-unpacked"]

    @abstractmethod
    def get_scenarios(self) -> dict[str, Callable[[], list[LaunchInputs]]]:
        """Return the launch generators, keyed by the suffix that each adds to the scenario name."""

    @abstractmethod
    def build_launch(self, values: LaunchInputs) -> Launch: ...

    @abstractmethod
    def build_invocation(self, values: LaunchInputs) -> OpInvocation: ...

    @abstractmethod
    def extract_actual(self, invocation: OpInvocation, results: Mapping[str, Array]) -> Array:
        """Return the harness's `results` in the order and dtype of `invocation.expected`."""

    @abstractmethod
    def annotate_example(
        self, values: LaunchInputs, invocation: OpInvocation, actual: Array, example: Example
    ) -> Example:
        """Return `example` with the user's names for its inputs."""

    def format_unwritten_hint(self) -> str:
        return ""

    def get_format(self, variable: InterfaceVariable) -> OutputFormat | None:
        """Return the texture format that an output is converted to, if it has one."""
        if variable.role == "result" or (variable.role == "output" and variable.name not in _NON_COLOR_OUTPUTS):
            return self.bindings.output_format or (
                F16_FORMAT if self.interface.is_drawn and self.dtype == "f16" else None
            )
        return get_declared_format(variable.symbol)

    @cached_property
    def result_format(self) -> OutputFormat:
        """The format in which results are compared. With no op, `convert_outputs` has applied each texture's own."""
        if all(variable.type.scalar == "f16" for variable in self.results):
            return F16_FORMAT
        return (self.op is not FINITE_OP and self.get_format(self.results[0])) or F32_FORMAT

    def convert_outputs(self, results: Mapping[str, Array]) -> list[Array]:
        """Return each result as its format stores it, where that decides whether it is finite."""
        return [self._convert_output(variable, results[variable.name]) for variable in self.results]

    def _convert_output(self, variable: InterfaceVariable, values: Array) -> Array:
        if values.dtype == np.float16 and self.result_format.dtype == "f32":
            return np.where(values == np.float16(UNWRITTEN_SENTINEL), np.float32(UNWRITTEN_SENTINEL), values)
        format = self.get_format(variable)
        if self.op is not FINITE_OP or not format:
            return values
        with np.errstate(invalid="ignore"):
            overflows = (abs(values) > format.max_magnitude) & (values > format.clamp_range[0])
        values = np.where(overflows, np.copysign(np.float32(inf), values), values)
        if len(variable.type.shape) == 1:
            values[..., format.channel_count :] = 0
        return values

    def isolate_output(self, values: LaunchInputs, invocation: OpInvocation, index: int) -> tuple[LaunchInputs, int]:
        return values, index

    def is_in_domain(self, name: str, values: Array) -> bool:
        """Return whether `values` are in the domain of the input `name`."""
        domain = self.domains.get(name)
        return domain is not None and bool(domain.contains_rows(values.reshape(-1, *domain.shape)).all())

    def compute_complexity(self, values: LaunchInputs, invocation: OpInvocation, output_indices: Array) -> Array:
        """Score the inputs of the outputs at the flat `output_indices`. A lower score is easier to read."""
        return compute_operand_complexity(invocation, output_indices)

    def list_propagating_inputs(self, values: LaunchInputs) -> list[str]:
        """Return the names of the inputs whose NaN or Inf can excuse an output."""
        return [name for name, array in values.items() if array.dtype.kind == "f"]

    @cached_property
    def bound_inputs(self) -> list[InterfaceVariable]:
        """The inputs that are bound to an operand or a setting."""
        bindings = self.bindings
        operands = {operand.variable for operand in bindings.operands.values()}
        return [
            variable
            for variable in self.interface.inputs
            if variable in operands or bindings.find_setting(variable) or bindings.find_component_settings(variable)
        ]

    def find_operand_name(self, variable: InterfaceVariable) -> str:
        return next((name for name, operand in self.bindings.operands.items() if operand.variable is variable), "")

    def build_domain(
        self, variable: InterfaceVariable, shape: Shape, dtype: type[np.generic] | None = None
    ) -> InputDomain:
        """Return the domain of a value of `shape`: all of `variable`, or one element of a buffer or texture."""
        dtype, setting = dtype or variable.dtype, self.bindings.find_setting(variable)
        components = self.bindings.find_component_settings(variable) if shape[-1:] == variable.type.shape else {}
        if setting and setting.kind == "unit":
            if len(shape) != 1 or not variable.type.is_float or components:
                raise InputError(f"{setting}: unit is for a whole vector of floats, and {variable.name} is not one")
            return UnitVectorDomain(dtype, shape)
        if setting and setting.kind in ("list", "array") and setting.values.size != prod(shape):
            if components or (setting.kind == "list" and shape) or setting.values.size % prod(shape):
                raise InputError(f"{setting}: {variable.name} has {prod(shape)} numbers, not {setting.values.size:,}")
            return EnumeratedDomain(
                dtype, shape, cast_setting_values(setting, setting.values, dtype).reshape(-1, *shape)
            )
        if not setting and not components:
            return self._build_default_domain(variable, shape, dtype)
        limit = np.inf if np.dtype(dtype).kind == "f" else 0
        low, high = np.full(shape, -limit, np.float64), np.full(shape, limit, np.float64)
        if setting:
            low[...], high[...] = _compute_bounds(setting, shape, dtype)
        for component, component_setting in components.items():
            low[..., component], high[..., component] = _compute_bounds(component_setting, (), dtype)
        return IntervalDomain(dtype, shape, low, high, self._constants)

    def _build_default_domain(self, variable: InterfaceVariable, shape: Shape, dtype: type[np.generic]) -> InputDomain:
        op, name = self.op, self.find_operand_name(variable)
        if name in op.scalars and (name in self.bindings.attrs or not op.elementwise or self.bindings.is_entry_point):
            value = np.full(shape, self.bindings.attrs.get(name, op.scalars[name]))
            return EnumeratedDomain(dtype, shape, value.astype(dtype)[None])
        if name in op.flags or variable.type.scalar == "bool":
            return IntervalDomain(dtype, shape, np.zeros(shape), np.ones(shape))
        if not variable.type.is_float:
            raise MissingInputsError(
                f"{variable.name} is an integer, so it needs a range.", [("--set", f"{variable.name}=0..100")]
            )
        float_dtype: Dtype = "f16" if dtype is np.float16 else "f32"
        return UnconstrainedDomain(
            dtype, shape, get_special_values(op, float_dtype, [sign * x for x in self._constants for sign in (1, -1)])
        )

    @cached_property
    def _constants(self) -> list[float]:
        return list_literal_magnitudes(self.interface.reachability)[:_MAX_CONSTANTS]

    def convert_operand(self, name: str, values: Array) -> Array:
        """Return `values` as the operand `name`: its bound component, in a float type that represents it exactly."""
        component = self.bindings.operands[name].component
        values = values if component is None else values[..., component]
        if values.dtype.kind == "f":
            return values
        return values.astype(np.float32 if values.dtype == bool else np.float64)

    def build_finite_invocation(self, worst_inputs: Array) -> OpInvocation:
        return replace(create_invocation(FINITE_OP, [worst_inputs], {}, self.dtype), result_format=self.result_format)

    def cast_to_result_dtype(self, invocation: OpInvocation, values: Array) -> Array:
        with np.errstate(all="ignore"):
            return values.reshape(-1).astype(invocation.expected.dtype)


class PrimaryPlan(ExecutionPlan):
    """A plan that generates its own inputs. Each OutputPlan repeats the launches of a primary plan."""

    def build_launch(self, values: LaunchInputs) -> Launch:
        return self.build_launch_for_outputs(values, ())

    @abstractmethod
    def build_launch_for_outputs(
        self, values: LaunchInputs, outputs: Sequence[InterfaceVariable], *, repeats_operands: bool = False
    ) -> Launch:
        """Build a launch whose `outputs` are initialized to the sentinel.

        `repeats_operands` fills spare components with operand values instead of 0.
        """

    @abstractmethod
    def find_worst_inputs(self, values: LaunchInputs) -> Array:
        """Return NaN, Inf or 0 for each call or fragment, or for the one dispatch."""

    @abstractmethod
    def describe_inputs(self, values: LaunchInputs, row: int) -> tuple[dict[str, str], dict[str, str]]:
        """Return the text and the bits of the inputs of one call, fragment or dispatch."""


def describe_output(shapes: Mapping[InterfaceVariable, Shape], index: int) -> str:
    """Name the scalar at a flat `index` into these outputs, such as `color.a` or `rstd[3]`."""
    for variable, shape in shapes.items():  # noqa: B007
        if index < prod(shape):
            break
        index -= prod(shape)
    if variable.role == "store":  # its entries index a log of stores, not the buffer
        return variable.name
    indices = [int(i) for i in np.unravel_index(index, shape)]
    letters = "rgba" if variable.role in ("output", "texture") else "xyzw"
    component = f".{letters[indices.pop()]}" if len(variable.type.shape) == 1 else ""
    return variable.name + "".join(f"[{i}]" for i in indices) + component


def cast_setting_values(setting: Setting, values: Array, dtype: type[np.generic]) -> Array:
    """Cast the `values` of `setting` to `dtype`. Raise InputError if `dtype` cannot represent them."""
    with np.errstate(all="ignore"):
        converted = np.asarray(values).astype(dtype)
    if converted.dtype.kind != "f" and (converted != values).any():
        raise InputError(
            f"{setting}: the input is {converted.dtype}, which cannot hold {values[converted != values].flat[0]}"
        )
    if converted.dtype.kind == "f" and (np.isinf(converted) & np.isfinite(values)).any():
        raise InputError(f"{setting}: the input is {converted.dtype}, whose maximum is {np.finfo(converted.dtype).max}")
    return converted


def _compute_bounds(setting: Setting, shape: Shape, dtype: type[np.generic]) -> tuple[Array, Array]:
    if setting.kind == "uv":  # a placeholder: the plan computes the coordinates
        return np.zeros(shape), np.zeros(shape)
    if setting.kind == "range":
        low, high = setting.values
        if np.dtype(dtype).kind != "f":
            lowest, highest = (0, 1) if dtype is np.bool_ else (np.iinfo(dtype).min, np.iinfo(dtype).max)  # type: ignore[type-var]
            low, high = np.ceil(max(low, lowest)), np.floor(min(high, highest))
            if low > high:
                raise InputError(f"{setting}: the input is {np.dtype(dtype)}, which has no value in that range")
        else:  # a wildcard range may exceed the range of f16
            max_finite = float(np.finfo(dtype).max)  # type: ignore[type-var]
            low, high = (
                np.clip(bound, -max_finite, max_finite) if np.isfinite(bound) else bound for bound in (low, high)
            )
        return np.asarray(low).astype(dtype), np.asarray(high).astype(dtype)
    if setting.kind not in ("number", "list", "array") or setting.values.size not in (1, prod(shape)):
        raise InputError(f"{setting}: one component takes a number or a range")
    value = cast_setting_values(setting, setting.values, dtype).reshape(shape if setting.values.size > 1 else ())
    return value, value


def reduce_non_finite(values: Array, axis: int | tuple[int, ...] | None = None) -> Array:
    """Reduce along `axis` to NaN if any value is NaN, else Inf if any is infinite, else 0. Results combine by sum."""
    if values.dtype.kind != "f":
        return np.zeros((), np.float32)
    return np.where(np.isnan(values).any(axis), nan, np.where(np.isinf(values).any(axis), inf, 0)).astype(np.float32)


def compute_uv(x: Array, y: Array, width: int, height: int, variable: InterfaceVariable) -> Array:
    """Return the normalized coordinates of fragments (`x`, `y`). A third component is 0, and a fourth is 1."""
    columns = [(x + 0.5) / width, (y + 0.5) / height, np.zeros(x.shape), np.ones(x.shape)]
    return (
        np.stack(columns[: variable.type.width], axis=-1).reshape(*x.shape, *variable.type.shape).astype(variable.dtype)
    )
