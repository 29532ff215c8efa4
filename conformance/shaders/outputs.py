"""The execution plan for outputs that a case's invocation does not cover. They must be finite for finite inputs."""

from collections.abc import Callable, Mapping
from math import nan, prod

import numpy as np

from ...backends.ir.arrays import Array, Shape
from ...backends.job import UNASSIGNED_OUTPUT, UNWRITTEN_SENTINEL
from ...backends.shader.harness.base import Harness, Launch
from ...backends.shader.semantics.interface_variables import InterfaceVariable
from ...reports.records import Example
from ..cases.invocation import OpInvocation
from ..ops.user_ops import FINITE_OP
from .plan import ExecutionPlan, LaunchInputs, PrimaryPlan, describe_output


class OutputPlan(ExecutionPlan):
    """Repeats the launches of `base`, and reads other outputs.

    `--shape` does not describe these outputs, so an unwritten element is not a failure.
    """

    def __init__(self, base: PrimaryPlan, harness: Harness, covered: Array | None = None) -> None:
        """If `harness` reads the result of `base`, `covered` masks the flat indices that `base` compares."""
        super().__init__(base.bindings, base.dtype, None)
        self._base, self._covered = base, covered
        self.op, self.domains = FINITE_OP, base.domains
        self.harness, self.allows_unwritten = harness, True

    def get_scenarios(self) -> dict[str, Callable[[], list[LaunchInputs]]]:
        return self._base.get_scenarios()

    def build_launch(self, values: LaunchInputs) -> Launch:
        return self._base.build_launch_for_outputs(values, self.results, repeats_operands=self._covered is not None)

    def build_invocation(self, values: LaunchInputs) -> OpInvocation:
        worst_inputs = self._base.find_worst_inputs(values)
        if self._base.op is not FINITE_OP:  # an op often maps Inf to NaN, so its additional outputs may too
            worst_inputs = np.where(np.isfinite(worst_inputs), worst_inputs, np.float32(nan))
        column_count = sum(map(prod, self._get_shapes(values).values()))
        return self.build_finite_invocation(np.broadcast_to(worst_inputs[:, None], (len(worst_inputs), column_count)))

    def _get_shapes(self, values: LaunchInputs) -> dict[InterfaceVariable, Shape]:
        """Return each output's shape in one call, fragment or dispatch."""
        if not self.interface.is_dispatched or self.results[0].role == "store":
            return {variable: variable.shape for variable in self.results}
        stored_values = self.build_launch(values).values
        return {variable: stored_values[variable.name].shape for variable in self.results}

    def extract_actual(self, invocation: OpInvocation, results: Mapping[str, Array]) -> Array:
        row_count = invocation.indexing.shape[0]
        arrays = (array[None] if self.interface.is_dispatched else array for array in self.convert_outputs(results))
        actual = np.hstack([array[:row_count].reshape(row_count, -1) for array in arrays])
        is_absent = np.zeros(actual.shape, bool)
        if self.interface.language == "glsl":  # a render target need not have any channel but the first
            channels = np.concatenate(
                [np.arange(prod(variable.shape)) % variable.type.width for variable in self.results]
            )
            is_absent = (actual == np.float32(UNASSIGNED_OUTPUT)) & (channels > 0)
        if self._covered is not None:
            is_absent |= self._covered.reshape(actual.shape)
        return self.cast_to_result_dtype(invocation, np.where(is_absent, actual.dtype.type(UNWRITTEN_SENTINEL), actual))

    def annotate_example(
        self, values: LaunchInputs, invocation: OpInvocation, actual: Array, example: Example
    ) -> Example:
        row, column = example.at
        inputs, bits = self._base.describe_inputs(values, row)
        bits |= {key: example.bits[key] for key in ("expected", "actual")}
        actual_text = f"{describe_output(self._get_shapes(values), column)} = {example.actual}"
        return Example(at=example.at, inputs=inputs, expected=example.expected, actual=actual_text, bits=bits)

    def isolate_output(self, values: LaunchInputs, invocation: OpInvocation, index: int) -> tuple[LaunchInputs, int]:
        return self._base.isolate_output(values, invocation, index)

    def is_in_domain(self, name: str, values: Array) -> bool:
        return self._base.is_in_domain(name, values)

    def compute_complexity(self, values: LaunchInputs, invocation: OpInvocation, output_indices: Array) -> Array:
        return self._base.compute_complexity(values, invocation, output_indices)

    def list_propagating_inputs(self, values: LaunchInputs) -> list[str]:
        return self._base.list_propagating_inputs(values)


def list_additional_plans(base: PrimaryPlan) -> dict[str, OutputPlan]:
    """Return a plan for each group of additional outputs, keyed by the name of its first variable."""
    return {
        variables[0].name: OutputPlan(base, base.create_harness(variables))
        for variables in base.bindings.additional_outputs
    }
