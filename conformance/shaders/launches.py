"""The execution plan for an entry point. The user fixes the shapes and grid; input values vary across launches."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from math import ceil, prod

import numpy as np

from ...backends.codegen.layout import TARGETS, Target
from ...backends.codegen.wgsl_template import MAX_WORKGROUPS
from ...backends.errors import InputError
from ...backends.ir.arrays import Array, Dtype, Shape, widen_to_f64
from ...backends.job import UNWRITTEN_SENTINEL
from ...backends.shader.harness.base import Launch
from ...backends.shader.harness.wgsl import create_sentinel_array
from ...backends.shader.semantics.interface_variables import InterfaceVariable
from ...backends.shader.transform.operations import NON_FINITE_NAME_PATTERN
from ...reports.formatting import format_count, format_truncated_list
from ...reports.records import Example
from ..cases.invocation import OpInvocation, create_invocation
from ..cases.value_format import UNWRITTEN_TEXT, format_bits, format_values
from ..inputs.domains import InputDomain, IntervalDomain, UnconstrainedDomain, deduplicate_rows
from ..inputs.fixed_shapes import Operands, iter_elementwise_operands, iter_row_operands
from ..inputs.search import Rows, generate_boundary_rows, generate_equal_value_rows, generate_random_rows
from ..ops.attrs import parse_axes
from ..ops.user_ops import FINITE_OP
from .bindings import InputBindings, MissingInputsError
from .plan import LaunchInputs, PrimaryPlan, cast_setting_values, compute_uv, describe_output, reduce_non_finite
from .tensor import InputTensor, compute_texture_size, flatten_to_2d, from_texels, has_channels, is_tensor_contents

MAX_VALUES = 2**24  # in one buffer or texture

_MAX_LAUNCHES = 96  # in one case. Each costs about a millisecond, however small.
_MAX_VALUES_PER_CASE = 2**20  # unless one launch has more


class LaunchPlan(PrimaryPlan):
    def __init__(self, bindings: InputBindings, dtype: Dtype | None, explicit_invocation: OpInvocation | None) -> None:
        super().__init__(bindings, dtype, explicit_invocation)
        self._packed = bindings.kernel.target == "glsl-packed"
        self._result = bindings.results[0]
        shapes = self._resolve_shapes()
        operands = [operand.variable for name, operand in bindings.operands.items() if name not in self.op.scalars]
        self.tensors = {
            variable.name: InputTensor(
                self, variable, self._select_tensor_shape(variable, operands, shapes), packed=self._packed
            )
            for variable in self.bound_inputs
            if variable.role in ("buffer", "texture") and variable.lengths
        }
        self._varyings = [variable for variable in self.bound_inputs if variable in self.interface.sampled_inputs]
        self._uniforms = [
            variable
            for variable in self.bound_inputs
            if variable.name not in self.tensors and variable not in self._varyings
        ]
        self.domains = {variable.name: self.build_domain(variable, variable.shape) for variable in self._uniforms}
        for variable in self._uniforms:
            if variable.role == "override":
                raise InputError(
                    f"{variable.name} is an override, which is fixed for an entry point: set it to a number"
                )
        self._first_shape = shapes[0]
        placeholders = {name: np.ones(tensor.shape, tensor.dtype) for name, tensor in self.tensors.items()}
        self._output_shape = self._compute_output_shape(
            {name: domain.get_endpoints()[0] for name, domain in self.domains.items()} | placeholders
        )
        sizes = [prod(shape) for shape in (self._output_shape, *(tensor.shape for tensor in self.tensors.values()))]
        if max(sizes) > MAX_VALUES:
            raise InputError(f"a buffer or texture would have {max(sizes):,} values, and the limit is {MAX_VALUES:,}")
        self._max_launch_count = min(_MAX_LAUNCHES, ceil(_MAX_VALUES_PER_CASE / max(sizes)))
        self._grid = self._compute_grid()

    @property
    def target(self) -> Target:
        if self.interface.is_drawn:
            return TARGETS["glsl-packed" if self._packed else "glsl-unpacked"]
        is_wide = self._result.role == "buffer" and self._result.type.shape == (4,)
        return TARGETS["wgsl-vec4" if is_wide else "wgsl-scalar"]

    # Shapes

    def _resolve_shapes(self) -> list[Shape]:
        if self.explicit_invocation:
            return [
                operand.shape or (1,)
                for operand in self.explicit_invocation.operands[: self.explicit_invocation.input_count]
            ]
        if self.bindings.kernel.shapes:
            return list(self.bindings.kernel.shapes)
        for variable in sorted(self.bound_inputs, key=lambda variable: not self.find_operand_name(variable)):
            setting = self.bindings.find_setting(variable)
            if (
                setting
                and variable.role in ("buffer", "texture")
                and variable.lengths
                and is_tensor_contents(setting, variable)
            ):
                return [setting.values.shape or (1,)]
        sized = [
            variable
            for variable in (*(binding.variable for binding in self.bindings.operands.values()), self._result)
            if variable.is_sized
        ]
        if sized and self.interface.is_dispatched:
            return [(prod(sized[0].shape),)]
        subject = "the result" if self.op is FINITE_OP else "its operand"
        flags = [("--shape", self.bindings.suggested_shape)]
        raise MissingInputsError(
            f"{self.interface.title} is an entry point, so it needs the shape of {subject}.", flags
        )

    def _select_tensor_shape(
        self, variable: InterfaceVariable, operands: list[InterfaceVariable], shapes: list[Shape]
    ) -> Shape:
        if len(shapes) > max(len(operands), 1):
            raise InputError(
                f"there are {len(shapes)} shapes, and {self.op.name} has {format_count(len(operands), 'operand')}"
            )
        shape = shapes[min(operands.index(variable), len(shapes) - 1)] if variable in operands else shapes[0]
        if prod(shape) > MAX_VALUES:
            raise InputError(f"the shape {list(shape)} has more than the limit of {MAX_VALUES:,} values")
        return shape

    def _compute_output_shape(self, values: LaunchInputs) -> Shape:
        if self.op is not FINITE_OP:
            return self._build_op_invocation(values).indexing.shape
        shape = self._first_shape
        if self._has_texture_output and not self._packed and not has_channels(shape, packed=False):
            return (*flatten_to_2d(shape), 4)
        return shape

    @property
    def _has_texture_output(self) -> bool:
        return self.interface.is_drawn or self._result.role == "texture"

    def _count_elements(self, variable: InterfaceVariable) -> int:
        """Return the array length of the result `variable`. For an array of structs, the shape counts structs."""
        if variable.name in self.tensors and not variable.is_sized:
            tensor = self.tensors[variable.name]
            return ceil(prod(tensor.shape) / prod(variable.shape))
        if self.op is FINITE_OP and not variable.path.endswith("[{}]"):
            return prod(self._output_shape)
        return ceil(prod(self._output_shape) / prod(variable.shape))

    def _compute_grid(self) -> Shape:
        """Return the workgroup count, or a draw's target size. The default is one invocation per result element."""
        workgroups = self.bindings.kernel.workgroups
        if self.interface.is_drawn:
            if workgroups:
                raise InputError(f"--workgroups is for a compute entry point, and {self.interface.title} is not one")
            return compute_texture_size(self._output_shape, packed=self._packed)
        size_x, size_y, size_z = self.interface.workgroup_size
        if workgroups:
            grid = (*workgroups, 1, 1)[:3]
        elif self._has_texture_output or (size_y > 1 and len(self._output_shape) > 1):
            width, height = (
                compute_texture_size(self._output_shape, packed=False)
                if self._has_texture_output
                else flatten_to_2d(self._output_shape)[::-1]
            )
            grid = (ceil(width / size_x), ceil(height / size_y), 1)
        else:
            element_size = prod(self._result.type.shape) if self._result.path.endswith("[{}]") else 1
            grid = (ceil(ceil(prod(self._output_shape) / element_size) / (size_x * size_y * size_z)), 1, 1)
        if not all(1 <= size <= MAX_WORKGROUPS for size in grid):
            raise InputError(
                f"workgroup count {list(grid)} is out of range: each dimension must be in 1..{MAX_WORKGROUPS}. "
                "Set --workgroups, or reduce --shape"
            )
        return grid

    # Values

    def get_scenarios(self) -> dict[str, Callable[[], list[LaunchInputs]]]:
        tensor_domains = [tensor.domain for tensor in self.tensors.values() if tensor.contents is None]
        domains = [
            *self.domains.values(),
            *self._varying_domains.values(),
            *([] if self.explicit_invocation else tensor_domains),
        ]
        if all(domain.is_fixed for domain in domains) or self.explicit_invocation:
            return {"": self._generate_boundary_launches}
        return {"": self._generate_boundary_launches, "random": self._generate_random_launches}

    @cached_property
    def _varying_domains(self) -> dict[str, InputDomain]:
        varied = [variable for variable in self._varyings if variable.name not in self._explicit_varyings]
        return {variable.name: self.build_domain(variable, variable.shape) for variable in varied}

    @cached_property
    def _explicit_varyings(self) -> LaunchInputs:
        """The varyings whose value at every fragment comes from a .npy file."""
        varyings = {}
        for variable in self._varyings:
            setting = self.bindings.find_setting(variable)
            if setting and setting.kind == "array" and setting.values.size == prod(self._grid) * prod(variable.shape):
                values = cast_setting_values(setting, setting.values, variable.dtype)
                varyings[variable.name] = values.reshape(-1, *variable.shape)
        return varyings

    @cached_property
    def _element_domains(self) -> dict[str, InputDomain]:
        """The domain of one element of each generated tensor, and of each varying at one fragment."""
        tensors = {name: tensor.domain for name, tensor in self.tensors.items() if tensor.contents is None}
        return tensors | self._varying_domains

    def _generate_boundary_launches(self) -> list[LaunchInputs]:
        """Return the op's special-value launches, then constant-filled tensors, then mixed boundary values."""
        launches = self._generate_op_launches()
        if self.explicit_invocation:
            return self._combine_with_uniforms(launches, generate_boundary_rows(self.domains, 16))
        if self.op is not FINITE_OP and launches:
            launches = self._combine_with_uniforms(launches, generate_boundary_rows(self.domains, 16))
        constant_rows = generate_boundary_rows({**self.domains, **self._element_domains}, 1024)
        constant_rows = _deduplicate_rows(constant_rows)
        max_fill_count = max(self._max_launch_count // 2, 1) if launches else self._max_launch_count * 2 // 3 + 1
        for index in range(min(_count_rows(constant_rows), max_fill_count)):
            launches.append(self._fill_with_row(_get_row(constant_rows, index)))
        equal_rows = generate_equal_value_rows(
            {**self.domains, **self._element_domains}, self._max_launch_count // 6 + 2
        )
        for index in range(_count_rows(equal_rows) if equal_rows else 0):
            launches.append(self._fill_with_row(_get_row(equal_rows, index)))
        mixed_rows = generate_boundary_rows(self._element_domains, 2**14)
        if _count_rows(mixed_rows) > 1:
            size = prod(self._output_shape)
            starts = range(0, _count_rows(mixed_rows), size)[: self._max_launch_count // 3 + 1]
            mixed_launches = [self._fill_from_rows(mixed_rows, start) for start in starts]
            launches += self._combine_with_uniforms(
                mixed_launches, generate_boundary_rows(self.domains, 16), max_count=len(mixed_launches)
            )
        return launches

    def _fill_with_row(self, row: LaunchInputs) -> LaunchInputs:
        return row | self._fill_from_rows({name: row[name][None] for name in self._element_domains}, 0)

    def _generate_random_launches(self) -> list[LaunchInputs]:
        sizes = [tensor.element_count for tensor in self.tensors.values() if tensor.contents is None]
        size = max([*sizes, prod(self._grid) if self._varyings else 1])
        elements = generate_random_rows(self._element_domains, size * self._max_launch_count)
        uniforms = generate_random_rows(self.domains, self._max_launch_count)
        return [
            _get_row(uniforms, index) | self._fill_from_rows(elements, index * size)
            for index in range(self._max_launch_count)
        ]

    def _fill_from_rows(self, rows: Rows, start: int) -> LaunchInputs:
        """Fill every tensor and varying from `rows`, cyclically, beginning at row `start`."""
        values = {}
        for name, tensor in self.tensors.items():
            if tensor.contents is None:
                values[name] = tensor.fill(_take_cyclic(rows[name], start, tensor.element_count))
            else:
                values[name] = tensor.contents
        for variable in self._varyings:
            setting = self.bindings.find_setting(variable)
            width, height = self._grid
            if setting and setting.kind == "uv":
                y, x = np.divmod(np.arange(width * height), width)
                values[variable.name] = compute_uv(x, y, width, height, variable)
            elif variable.name in self._explicit_varyings:
                values[variable.name] = self._explicit_varyings[variable.name]
            else:
                values[variable.name] = _take_cyclic(rows[variable.name], start, width * height)
        return values

    def _combine_with_uniforms(
        self, launches: list[LaunchInputs], rows: Rows, max_count: int = 0
    ) -> list[LaunchInputs]:
        """Pair `launches` with `rows` of uniforms. Each launch is used at least once; `max_count` limits repeats."""
        rows = _deduplicate_rows(rows)
        launch_count = max(len(launches), min(max_count or self._max_launch_count, len(launches) * _count_rows(rows)))
        return [_get_row(rows, n + n // len(launches)) | launches[n % len(launches)] for n in range(launch_count)]

    def _generate_op_launches(self) -> list[LaunchInputs]:
        """Return launches of the explicit inputs, or of the op's special values. The latter never override a range."""
        if self.op is FINITE_OP:
            return []
        names = [name for name, operand in self.bindings.operands.items() if operand.variable.name in self.tensors]
        tensors = [self.tensors[self.bindings.operands[name].variable.name] for name in names]
        if self.explicit_invocation:
            operand_sets = [[self.explicit_invocation.operands[self.op.operands.index(name)] for name in names]]
        elif any(tensor.contents is None and isinstance(tensor.domain, UnconstrainedDomain) for tensor in tensors):
            shapes = {name: tensor.shape for name, tensor in zip(names, tensors, strict=True)}
            operand_sets = [[operands[name] for name in names] for operands in self._iter_special_operands(shapes)]
        else:
            return []
        background_rows = generate_random_rows(self._element_domains, 4096)
        launches = []
        for index, arrays in enumerate(operand_sets):
            values = self._fill_from_rows(background_rows, 61 * index)
            for tensor, array in zip(tensors, arrays, strict=True):
                if tensor.contents is None and isinstance(
                    tensor.domain,
                    UnconstrainedDomain | IntervalDomain if self.explicit_invocation else UnconstrainedDomain,
                ):
                    with np.errstate(all="ignore"):
                        values[tensor.variable.name] = array.reshape(tensor.shape).astype(tensor.dtype)
            launches.append(values)
        return launches

    def _iter_special_operands(self, shapes: Mapping[str, Shape]) -> Iterator[Operands]:
        max_count = min(_MAX_LAUNCHES, 2 * MAX_VALUES // max(map(prod, shapes.values())))
        if self.op.elementwise:
            return iter_elementwise_operands(self.op, shapes, self.dtype, max_count)
        axes = parse_axes(self.bindings.attrs.get("axis", -1), len(next(iter(shapes.values()))))
        return iter_row_operands(self.op, shapes, tuple(axes), self.dtype, max_count)

    # Execution and comparison

    def build_launch_for_outputs(
        self, values: LaunchInputs, outputs: Sequence[InterfaceVariable], *, repeats_operands: bool = False
    ) -> Launch:
        stored = values | {
            name: tensor.to_storage_layout(values[name], repeats_operand=repeats_operands)
            for name, tensor in self.tensors.items()
        }
        if self.interface.is_drawn:
            return Launch(stored, prod(self._grid), self._grid)
        for variable in self.interface.inputs:
            if variable.name in stored:
                continue
            if variable.role == "texture":
                width, height = compute_texture_size(self._output_shape, packed=False)
                stored[variable.name] = np.broadcast_to(np.float32(0), (height, width, 4))
            elif variable in self.bindings.results:
                stored[variable.name] = create_sentinel_array(variable, self._count_elements(variable))
            elif variable in outputs:
                stored[variable.name] = create_sentinel_array(variable, prod(self._first_shape))
            elif not variable.is_sized:  # the shader only writes it, or only queries its length
                stored[variable.name] = np.zeros(variable.resolve_shape(prod(self._first_shape)), variable.dtype)
        return Launch(self._align_lengths(stored), grid=self._grid)

    def _align_lengths(self, stored: LaunchInputs) -> LaunchInputs:
        """Resize the fields of each runtime-sized array of structs in `stored` to the length of the longest field."""
        variables = [
            variable for variable in self.interface.inputs if variable.role == "buffer" and not variable.is_sized
        ]
        for variable in variables:
            length = max(len(stored[other.name]) for other in variables if other.symbol is variable.symbol)
            if len(stored[variable.name]) < length:
                stored[variable.name] = np.resize(stored[variable.name], variable.resolve_shape(length))
        return stored

    def _build_op_invocation(self, values: LaunchInputs) -> OpInvocation:
        op, inputs, attrs = self.op, [], dict(self.bindings.attrs)
        for name, operand in self.bindings.operands.items():
            if operand.variable in self._varyings:
                raise InputError(f"{operand.variable.name} is a varying, so it cannot be an operand. Use a texture")
            array = self.convert_operand(name, np.asarray(values[operand.variable.name]))
            if name in op.scalars and not array.ndim:
                attrs[name] = float(array)
            else:
                inputs.append(array)
        return create_invocation(op, inputs, attrs, self.dtype)

    def build_invocation(self, values: LaunchInputs) -> OpInvocation:
        if self.op is not FINITE_OP:
            expect = self.explicit_invocation.expect if self.explicit_invocation else None
            return replace(self._build_op_invocation(values), expect=expect, result_format=self.result_format)
        return self.build_finite_invocation(np.broadcast_to(self.find_worst_inputs(values)[0], self._compared_shape))

    def list_propagating_inputs(self, values: LaunchInputs) -> list[str]:
        constants = {
            variable.name
            for variable in self._uniforms
            if NON_FINITE_NAME_PATTERN.fullmatch(variable.name.rpartition(".")[2])
        }
        return [name for name in super().list_propagating_inputs(values) if name not in constants]

    def find_worst_inputs(self, values: LaunchInputs) -> Array:
        worst = sum(
            (reduce_non_finite(np.asarray(values[name])) for name in self.list_propagating_inputs(values)),
            np.float32(0),
        )
        return np.broadcast_to(worst, prod(self._grid) if self.interface.is_drawn else 1)

    def find_covered_elements(self, values: LaunchInputs) -> Array:
        """Return a mask over the result elements that the harness reads, true where the invocation compares them."""
        is_fully_covered = len(self.results) > 1 or (self.interface.is_drawn and self.op is FINITE_OP)
        # The spare components of a packed texel are padding.
        if is_fully_covered or self._packed or not self._result.type.is_float:
            return np.ones(1, bool)
        if not self._has_texture_output:
            size = self.build_launch(values).values[self._result.name].size
            return np.arange(size) < prod(self._compared_shape if self.op is FINITE_OP else self._output_shape)
        channel_count = self._output_shape[-1] if has_channels(self._output_shape, packed=False) else 1
        channels = np.arange(prod(self._result.shape) if self.interface.is_drawn else 4) < channel_count
        return np.tile(channels, prod(compute_texture_size(self._output_shape, packed=False)))

    @cached_property
    def _compared_shape(self) -> Shape:
        """The shape that is compared when there is no op, which covers every float of the results."""
        results = self.bindings.results
        if self.interface.is_drawn:
            return (*self._grid[::-1], sum(prod(variable.shape) for variable in results))
        if self._has_texture_output or (len(results) == 1 and self._result.path.endswith("[{}]")):
            return self._output_shape
        return (sum(prod(variable.resolve_shape(self._count_elements(variable))) for variable in results),)

    def extract_actual(self, invocation: OpInvocation, results: Mapping[str, Array]) -> Array:
        shape, arrays = invocation.indexing.shape, self.convert_outputs(results)
        if self.interface.is_drawn and self.op is FINITE_OP:
            return self.cast_to_result_dtype(invocation, np.hstack([array.reshape(len(array), -1) for array in arrays]))
        if self._has_texture_output:
            texels = arrays[0].reshape(prod(compute_texture_size(shape, packed=self._packed)), -1)
            return self.cast_to_result_dtype(invocation, from_texels(texels, shape, packed=self._packed))
        flat = np.concatenate([array.reshape(-1) for array in arrays])
        missing = np.full(max(0, prod(shape) - flat.size), UNWRITTEN_SENTINEL)  # elements past the end of the buffer
        return self.cast_to_result_dtype(
            invocation, np.concatenate([flat[: prod(shape)], missing]) if missing.size else flat[: prod(shape)]
        )

    def annotate_example(
        self, values: LaunchInputs, invocation: OpInvocation, actual: Array, example: Example
    ) -> Example:
        """Return `example` with the operands under the user's names, plus the other inputs that vary by launch."""
        names = {
            name: operand.variable.name for name, operand in self.bindings.operands.items() if operand.component is None
        }
        inputs = {names.get(name, name): text for name, text in example.inputs.items() if self.op is not FINITE_OP}
        bits = {names.get(name, name): text for name, text in example.bits.items() if name != "worst"}
        described = {*inputs, *(names.values() if inputs else ())}
        others = {name: array for name, array in values.items() if name not in described}
        texel = example.at[:2] if self.op is FINITE_OP and self._has_texture_output else None
        other_inputs, other_bits = self._describe_values(others, texel)
        actual_text = example.actual
        if self.op is FINITE_OP and (len(self.results) > 1 or self.allows_unwritten or actual_text == UNWRITTEN_TEXT):
            actual_text = f"{self._describe_result(values, example.at)} = {actual_text}"
        return Example(
            at=example.at,
            inputs=inputs | other_inputs,
            expected=example.expected,
            actual=actual_text,
            bits=bits | other_bits,
        )

    def _describe_result(self, values: LaunchInputs, coordinates: Sequence[int]) -> str:
        if self.interface.is_drawn:
            return describe_output({variable: variable.shape for variable in self.results}, coordinates[-1])
        if self._has_texture_output:
            return describe_output(
                {self._result: self._output_shape}, int(np.ravel_multi_index(coordinates, self._output_shape))
            )
        stored = self.build_launch(values).values
        shapes = {variable: stored[variable.name].shape for variable in self.results}
        index = int(np.ravel_multi_index(coordinates, self._compared_shape))
        return describe_output(shapes, index) if index < sum(map(prod, shapes.values())) else self._result.name

    def describe_inputs(self, values: LaunchInputs, row: int) -> tuple[dict[str, str], dict[str, str]]:
        return self._describe_values(values, divmod(row, self._grid[0]) if self.interface.is_drawn else None)

    def _describe_values(
        self, values: LaunchInputs, texel: Sequence[int] | None
    ) -> tuple[dict[str, str], dict[str, str]]:
        """`texel` is the row and column of the output, in a draw or a storage texture."""
        inputs, bits = {}, {}
        for name, array in values.items():
            if name in self.domains and self.domains[name].is_fixed:
                continue
            part, suffix = self._select_texel(name, np.asarray(array), texel) if texel else (np.asarray(array), "")
            inputs[name], bits[name] = format_values(part) + suffix, format_bits(part)
        return inputs, bits

    def _select_texel(self, name: str, array: Array, texel: Sequence[int]) -> tuple[Array, str]:
        """Return the part of input `name` at `texel`, and a suffix for its text if other texels differ."""
        row, column = texel
        if name in self.domains:
            return array, ""
        if name not in self.tensors:
            return np.asarray(array[(row * self._grid[0] + column) % len(array)]), ""
        if (
            array.ndim == 3
            and array.shape[1::-1] == compute_texture_size(self._output_shape, packed=False)
            and not self._packed
        ):
            is_uniform = len(deduplicate_rows(array.reshape(-1, array.shape[2]))) == 1
            return np.asarray(array[row, column]), "" if is_uniform else f" at texel ({column}, {row}), among others"
        return array, ""

    def is_in_domain(self, name: str, values: Array) -> bool:
        """Return whether `values` are valid for input `name`. Any floats may replace the contents of a file."""
        if name in self._explicit_varyings or (name in self.tensors and self.tensors[name].contents is not None):
            return values.dtype.kind == "f"
        domain = self._element_domains.get(name) or self.domains[name]
        return bool(domain.contains_rows(values.reshape(-1, *domain.shape)).all())

    def format_unwritten_hint(self) -> str:
        if self.interface.is_drawn:
            return "The shader discarded them, or did not assign them."
        if self._result.symbol not in self.interface.reachability.written:
            return f"The shader never writes {self._result.name}. --result names another buffer."
        integer_uniforms = [
            variable.name for variable in self._uniforms if not variable.type.is_float and variable.is_read
        ]
        dispatch = ",".join(map(str, self._grid)).removesuffix(",1").removesuffix(",1")
        hint = f"It was dispatched with --workgroups {dispatch}. It may need more, or a smaller --shape"
        hint += (
            f", or another value of {format_truncated_list(integer_uniforms, 6)} in --set." if integer_uniforms else "."
        )
        if self._result.is_read and self._result not in self.bound_inputs:
            hint += f" If it accumulates into {self._result.name}, initialize that with --set {self._result.name}=0."
        return hint


def _count_rows(rows: Rows) -> int:
    return max(map(len, rows.values()), default=1)


def _get_row(rows: Rows, index: int) -> LaunchInputs:
    return {name: values[index % len(values), ...] for name, values in rows.items()}


def _take_cyclic(rows: Array, start: int, count: int) -> Array:
    return rows if len(rows) == 1 else rows.take(np.arange(start, start + count), axis=0, mode="wrap")


def _deduplicate_rows(rows: Rows) -> Rows:
    varied = [widen_to_f64(values.reshape(len(values), -1)) for values in rows.values() if len(values) > 1]
    if not varied:
        return rows
    kept_indices = np.sort(np.unique(np.hstack(varied).view(np.uint64), axis=0, return_index=True)[1])
    return {name: values[kept_indices] if len(values) > 1 else values for name, values in rows.items()}
