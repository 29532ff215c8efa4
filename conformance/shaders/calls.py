"""The execution plan for a function of any signature: a launch calls the function once for each input sample."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from math import prod

import numpy as np

from ...backends.errors import InputError
from ...backends.ir.arrays import Array, Dtype, Shape, cast_to_dtype
from ...backends.shader.harness import samples
from ...backends.shader.harness.base import Launch, compute_quad_grid
from ...backends.shader.harness.private_buffers import find_private_lengths
from ...backends.shader.semantics.interface_variables import InterfaceVariable
from ...backends.shader.semantics.module import Symbol
from ...backends.shader.types import format_type
from ...reports.records import Example
from ..cases.invocation import OpInvocation, create_invocation
from ..cases.value_format import format_bits, format_result, format_values
from ..inputs.domains import deduplicate_rows
from ..inputs.search import (
    RANDOM_SAMPLE_COUNT,
    can_enumerate_all,
    compute_complexity,
    generate_boundary_rows,
    generate_random_rows,
)
from ..inputs.seeded_random import SeededRandom
from ..ops.user_ops import FINITE_OP
from .bindings import InputBindings
from .parsing import format_reduction_hint
from .plan import LaunchInputs, PrimaryPlan, compute_uv, reduce_non_finite
from .tensor import InputTensor

_MAX_SCALARS = 30 * 2**20  # of input or of output, to fit WebGPU's default buffer size limit
_DEFAULT_SHAPE = (16, 16)  # of a texture or a buffer that the function reads
_MIN_UV_SAMPLES = 4096
_MAX_CONSTANT_FILLS = 32
_MAX_ENDPOINTS = 9
_BOUNDARY_ROWS_PER_FILL = 1024


class CallPlan(PrimaryPlan):
    def __init__(self, bindings: InputBindings, dtype: Dtype | None, explicit_invocation: OpInvocation | None) -> None:
        super().__init__(bindings, dtype, explicit_invocation)
        if bindings.kernel.workgroups:
            raise InputError(f"--workgroups is for a compute entry point, and {self.interface.title} is not one")
        self._per_call_inputs = [
            variable for variable in self.bound_inputs if variable in self.interface.sampled_inputs
        ]
        for operand in bindings.operands.values():
            if operand.variable not in self._per_call_inputs:
                raise InputError(f"{operand.variable.name} is the same for every call, so it cannot be an operand")
        self.domains = {
            variable.name: self.build_domain(variable, variable.shape) for variable in self._per_call_inputs
        }
        self._uv_inputs = [
            variable
            for variable in self._per_call_inputs
            if getattr(bindings.find_setting(variable), "kind", "") == "uv"
        ]
        varied = [variable for variable in self._per_call_inputs if not self.domains[variable.name].is_fixed]
        self._is_varied = bool(varied)
        results = [variable for variable in bindings.results if variable not in self.interface.storage_outputs]
        column_count = max(1, *(sum(map(samples.count_columns, variables)) for variables in (varied, results)))
        self._max_samples = min(RANDOM_SAMPLE_COUNT, _MAX_SCALARS // column_count // 4 * 4)
        self._max_boundary_samples = min(2**14 if self.interface.has_derivatives else 2**16, self._max_samples // 16)
        self.build_invocation(
            self._complete_inputs({name: domain.get_endpoints()[:1] for name, domain in self.domains.items()})
        )

    def get_scenarios(self) -> dict[str, Callable[[], list[LaunchInputs]]]:
        if self.explicit_invocation:
            return {"": self._build_explicit_launches}
        if can_enumerate_all(self.domains, 1 if self.interface.has_derivatives else self._max_boundary_samples):
            return {"": self._generate_boundary_launches}
        return {"": self._generate_boundary_launches, "random": self._generate_random_launches}

    def _generate_boundary_launches(self) -> list[LaunchInputs]:
        fills = self._generate_constant_fills()
        base_inputs = (
            self._generate_boundary_inputs(min(self._max_boundary_samples, _BOUNDARY_ROWS_PER_FILL)) if fills else {}
        )
        return [*(base_inputs | fill for fill in fills), self._generate_boundary_inputs(self._max_boundary_samples)]

    def _generate_boundary_inputs(self, max_rows: int) -> LaunchInputs:
        rows = generate_boundary_rows(self.domains, max_rows)
        if self.interface.has_derivatives and self._is_varied:
            # First quads of four equal rows (zero derivatives), then quads of different rows.
            rows = {name: x if len(x) == 1 else np.concatenate([x.repeat(4, axis=0), x]) for name, x in rows.items()}
        return self._complete_inputs(rows)

    def _generate_constant_fills(self) -> list[LaunchInputs]:
        """Return textures and buffers filled with one endpoint of their domain, such as a black image.

        The first fills set all tensors together, and the rest set one tensor each.
        """
        fills_by_name = {
            tensor.variable.name: [
                tensor.to_storage_layout(tensor.fill(endpoint))
                for endpoint in tensor.domain.get_endpoints()[:_MAX_ENDPOINTS]
            ]
            for tensor in self._tensors
            if tensor.contents is None and not tensor.domain.is_fixed
        }
        max_fill_count = max(map(len, fills_by_name.values()), default=0)
        fills = [
            {name: arrays[index % len(arrays)] for name, arrays in fills_by_name.items()}
            for index in range(max_fill_count)
        ]
        if len(fills_by_name) > 1:
            fills += ({name: endpoint} for name, arrays in fills_by_name.items() for endpoint in arrays)
        size = sum(array.size for array in self._shared_inputs.values())
        return fills[: min(_MAX_CONSTANT_FILLS, 1 + _MAX_SCALARS // max(size, 1))]

    def _generate_random_launches(self) -> list[LaunchInputs]:
        return [self._complete_inputs(generate_random_rows(self.domains, self._max_samples))]

    def _build_explicit_launches(self) -> list[LaunchInputs]:
        """Return one launch of the user's operands, zipped rather than crossed. Values rotate through components."""
        assert self.explicit_invocation
        rows = generate_boundary_rows(self.domains, 64)
        count = 1
        for name, operand in zip(self.op.operands, self.explicit_invocation.operands, strict=False):
            if name in self.bindings.operands:
                variable = self.bindings.operands[name].variable
                rows[variable.name] = self._reshape_to_rows(operand, variable.shape).astype(variable.dtype)
                count = max(count, len(rows[variable.name]))
        return [self._complete_inputs({name: np.resize(x, (count, *x.shape[1:])) for name, x in rows.items()})]

    def _reshape_to_rows(self, values: Array, shape: Shape) -> Array:
        assert self.explicit_invocation
        if self.op.elementwise:
            flat = np.broadcast_to(values, self.explicit_invocation.indexing.shape).reshape(-1)
            rotated_indices = np.add.outer(np.arange(flat.size), np.arange(prod(shape)))
            return np.asarray(flat.take(rotated_indices, mode="wrap").reshape(-1, *shape))
        if values.size % prod(shape):
            raise InputError(
                f"{self.interface.title} takes {prod(shape)} values per call, "
                f"but the input size {values.size:,} is not a multiple of {prod(shape)}"
            )
        return values.reshape(-1, *shape)

    def _complete_inputs(self, rows: LaunchInputs) -> LaunchInputs:
        """Return `rows` padded to whole quads, with the uv coordinates, textures and buffers added."""
        count = max(map(len, rows.values()), default=1)
        count = max(count, _MIN_UV_SAMPLES) if self._uv_inputs and not self.explicit_invocation else count
        if self.interface.has_derivatives:
            count += -count % 4
        values = {name: x if len(x) in (1, count) else np.resize(x, (count, *x.shape[1:])) for name, x in rows.items()}
        width, height = compute_quad_grid(count)
        quad, lane = np.divmod(np.arange(count if self._uv_inputs else 0), 4)
        for variable in self._uv_inputs:
            row, column = np.divmod(quad, width // 2)
            values[variable.name] = compute_uv(2 * column + lane % 2, 2 * row + lane // 2, width, height, variable)
        return values | self._shared_inputs

    @cached_property
    def _tensors(self) -> list[InputTensor]:
        shape = next(iter(self.bindings.kernel.shapes), _DEFAULT_SHAPE)
        return [
            InputTensor(self, variable, shape)
            for variable in self.bound_inputs
            if variable not in self._per_call_inputs
        ]

    @cached_property
    def _shared_inputs(self) -> LaunchInputs:
        return {
            tensor.variable.name: tensor.to_storage_layout(tensor.sample(SeededRandom(tensor.variable.name)))
            for tensor in self._tensors
        }

    @cached_property
    def _private_lengths(self) -> dict[Symbol, int]:
        if not self.interface.storage_outputs:
            return {}
        return find_private_lengths(
            self.interface, {name: values.shape for name, values in self._shared_inputs.items()}
        )

    def count_calls(self, values: LaunchInputs) -> int:
        return max((len(values[variable.name]) for variable in self._per_call_inputs), default=1)

    def build_launch_for_outputs(
        self, values: LaunchInputs, outputs: Sequence[InterfaceVariable], *, repeats_operands: bool = False
    ) -> Launch:
        count = self.count_calls(values)
        return Launch(values, count + -count % 4 if self.interface.has_derivatives else count)

    def build_invocation(self, values: LaunchInputs) -> OpInvocation:
        count, result = self.count_calls(values), self.results[0]
        if self.op is FINITE_OP:
            width = sum(prod(variable.shape) for variable in self.results)
            return self.build_finite_invocation(
                np.broadcast_to(self.find_worst_inputs(values)[:, None], (count, width))
            )
        op, inputs, attrs = self.op, [], dict(self.bindings.attrs)
        for name in op.operands:
            operand = self.bindings.operands.get(name)
            if not operand:
                if op.elementwise:
                    inputs.append(cast_to_dtype(attrs.pop(name, op.scalars[name]), "f32"))
                continue
            rows = self.convert_operand(name, values[operand.variable.name])
            if name in op.scalars and not op.elementwise:
                if len(rows) > 1 and len(deduplicate_rows(rows)) > 1:
                    raise InputError(
                        f"{name} must be one number for {op.name}: set {operand.variable.name} to a number"
                    )
                attrs[name] = float(rows.flat[0])
            elif op.elementwise:
                attrs.pop(name, None)
                inputs.append(self._broadcast_to_result(name, rows, count))
            else:
                inputs.append(np.broadcast_to(rows, (count, *rows.shape[1:])))
        invocation = replace(create_invocation(op, inputs, attrs, self.dtype), result_format=self.result_format)
        if prod(invocation.indexing.shape) != count * prod(result.shape):
            language = self.interface.language
            raise InputError(
                f"{self.interface.title} returns {format_type(result.type, language)}, which does not match the "
                f"output shape of {op.name} for its operands{format_reduction_hint(op, language)}"
            )
        if self.explicit_invocation and self.explicit_invocation.expect is not None:
            expect = self._reshape_to_rows(self.explicit_invocation.expect, result.shape)
            return replace(invocation, expect=np.resize(expect, invocation.indexing.shape))
        return invocation

    def _broadcast_to_result(self, name: str, rows: Array, count: int) -> Array:
        shape = self.bindings.results[0].shape
        if rows.shape[1:] not in ((), shape):
            raise InputError(
                f"{self.op.name} is elementwise, so the operand {name} of {self.interface.title} must be a scalar, "
                "or have the shape of the result. In the Python API, `reference` accepts any function"
            )
        return np.broadcast_to(rows.reshape(len(rows), *(rows.shape[1:] or [1] * len(shape))), (count, *shape))

    def find_worst_inputs(self, values: LaunchInputs) -> Array:
        count = self.count_calls(values)
        worst = np.zeros(count, np.float32)
        for name, array in values.items():
            if array.dtype.kind == "f" and not np.isfinite(array).all():
                worst += (
                    reduce_non_finite(array)
                    if name in self._shared_inputs
                    else reduce_non_finite(array.reshape(len(array), -1), 1)
                )
        if self.interface.has_derivatives and count >= 4:
            worst = worst.reshape(-1, 4).sum(axis=1).repeat(4)
        return worst

    def extract_actual(self, invocation: OpInvocation, results: Mapping[str, Array]) -> Array:
        count = invocation.indexing.shape[0]
        return self.cast_to_result_dtype(
            invocation, np.hstack([x[:count].reshape(count, -1) for x in self.convert_outputs(results)])
        )

    def select_call_inputs(self, values: LaunchInputs, call_index: int) -> LaunchInputs:
        """Return the inputs of the call at `call_index`, or of its whole quad if the function uses derivatives."""
        rows = slice(call_index, call_index + 1)
        if self.interface.has_derivatives:
            rows = slice(call_index - call_index % 4, call_index - call_index % 4 + 4)
        sampled = {variable.name: values[variable.name] for variable in self._per_call_inputs}
        return values | {name: x[rows] if len(x) > 1 else x for name, x in sampled.items()}

    def describe_inputs(self, values: LaunchInputs, row: int) -> tuple[dict[str, str], dict[str, str]]:
        inputs, bits = {}, {}
        for name, rows in self.select_call_inputs(values, row).items():
            if name not in self._shared_inputs and len(deduplicate_rows(rows)) == 1:
                rows = rows[0, ...]
            inputs[name], bits[name] = format_values(rows), format_bits(rows)
        return inputs, bits

    def annotate_example(
        self, values: LaunchInputs, invocation: OpInvocation, actual: Array, example: Example
    ) -> Example:
        call_index, count = example.at[0], self.count_calls(values)
        inputs, bits = self.describe_inputs(values, call_index)
        bits = {key: example.bits[key] for key in ("expected", "actual")} | bits
        actual_row = actual.reshape(count, -1)[call_index]
        expected_row = invocation.expected.reshape(count, -1)[call_index]
        expected_text, actual_text = example.expected, example.actual
        if self.op is FINITE_OP:
            actual_text = self._format_result(actual_row, example.at[1])
        elif actual_row.size > 1 and self.op.result == "float":
            expected_text, actual_text = format_values(expected_row), format_result(actual_row)
        return Example(at=example.at, inputs=inputs, expected=expected_text, actual=actual_text, bits=bits)

    def _format_result(self, scalars: Array, index: int) -> str:
        """Format the whole result variable that contains `scalars[index]`."""
        results, start = self.results, 0
        for variable in results:
            if index < start + prod(variable.shape):
                break
            start += prod(variable.shape)
        if variable.role == "store":
            return f"{variable.name} = {format_values(scalars[index, ...])}"
        text = format_result(scalars[start : start + prod(variable.shape)].reshape(variable.shape))
        return f"{variable.name} = {text}" if len(results) > 1 else text

    def isolate_output(self, values: LaunchInputs, invocation: OpInvocation, index: int) -> tuple[LaunchInputs, int]:
        if invocation.expect is not None:
            return values, index
        width = prod(invocation.indexing.shape) // self.count_calls(values)
        call_count = 4 if self.interface.has_derivatives else 1
        return self.select_call_inputs(values, index // width), index % (width * call_count)

    def compute_complexity(self, values: LaunchInputs, invocation: OpInvocation, output_indices: Array) -> Array:
        call_indices = output_indices // (prod(invocation.indexing.shape) // self.count_calls(values))
        varied = [values[variable.name] for variable in self._per_call_inputs if len(values[variable.name]) > 1]
        return sum((compute_complexity(rows[call_indices]) for rows in varied), np.zeros(output_indices.shape))

    def format_unwritten_hint(self) -> str:
        return "The function discarded them." if self.interface.has_discard else ""
