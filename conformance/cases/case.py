"""A case: op × kernel × target × dtype × scenario.

`Case` runs a kernel in a generated shader. `LaunchCase` and `LibraryCase` override the methods in which they differ.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import ClassVar, Self

import numpy as np

from ...backends.codegen.glsl import GlslPrinter
from ...backends.codegen.layout import TARGETS, Target
from ...backends.codegen.wgsl import WgslPrinter
from ...backends.ir.arrays import STORAGE_TYPES, Array, Dtype
from ...backends.ir.program import CodegenOptions, StorageClass
from ...reports.records import BUILT_IN_SUITE, PORTABLE, Example
from ..inputs.scenario import Scenario
from ..ops.op import Kernel
from ..ops.table import OPS
from .compiled import CompiledCase, PreparedCase, compile_steps
from .complexity import compute_operand_complexity
from .invocation import OpInvocation

# Returns one invocation for each step. It is a function so that inputs are generated only when needed.
InvocationFactory = Callable[[], tuple[OpInvocation, ...]]


@dataclass(frozen=True, eq=False)
class Case:
    uses_generated_shader: ClassVar[bool] = True  # if so, any other kernel of the op can replace `kernel`
    is_library: ClassVar[bool] = False

    op: str  # or "chain"
    kernel: str
    target: Target
    dtype: Dtype
    scenario: str
    get_invocations: InvocationFactory
    codegen_options: CodegenOptions = field(default_factory=CodegenOptions)
    storage_classes: tuple[StorageClass, ...] = ()
    suite: str = BUILT_IN_SUITE
    kernel_overrides: Mapping[int, Kernel] = field(default_factory=dict)  # by step index; replaces the op's kernel
    table_number: int = 0  # 1-based number of its [[case]] table in a case file
    derived_scenario: str = ""  # the built-in scenario or overload, if it was derived from that [[case]]
    tolerance_kernel: str = ""  # the kernel whose tolerance applies, if not `kernel`

    @property
    def id(self) -> str:
        return f"{self.op}/{self.kernel}/{self.target.name}/{self.dtype}/{self.scenario}"

    @property
    def required_backend(self) -> str:
        """The backend that a device must provide to run this case."""
        return self.target.language

    @property
    def is_random(self) -> bool:
        """Whether this case only adds random inputs to another case, which has the boundary inputs."""
        return False

    @property
    def storage_type(self) -> type[np.generic]:
        """The scalar type in which the job stores its last output."""
        return STORAGE_TYPES[self.get_invocations()[-1].result_dtype]

    def compile(self) -> CompiledCase:
        """Generate the shaders, and the job that runs them."""
        return compile_steps(self)

    def prepare(self) -> PreparedCase:
        """Return what the runner submits to a device."""
        return self.compile()

    def isolate_output(self, invocation_index: int, flat_index: int) -> tuple[Self, int]:
        """Return the smallest case that computes one output, and the flat index of that output in it."""
        return self, flat_index

    def compute_complexity(self, invocation_index: int, flat_indices: Array) -> Array:
        """Score the inputs of the outputs at `flat_indices`. The lowest score makes the most readable example."""
        return compute_operand_complexity(self.get_invocations()[invocation_index], flat_indices)

    def annotate_example(self, invocation_index: int, actual: Array, example: Example) -> Example:
        """Return `example` with the user's names for its inputs."""
        return example

    def locate_example(self, example: Example) -> tuple[int, int]:
        """Return the index of the invocation that `example` is from, and the example's flat index in it."""
        return 0, self.get_invocations()[0].flatten_index(example.at)

    def get_named_inputs(self, invocation: OpInvocation) -> dict[str, Array]:
        """Return the inputs of `invocation`, which is this case's last, under the names that the user knows."""
        op, inputs = invocation.op, invocation.operands[: invocation.input_count]
        return {f"{op.operands[0]}{i + 1}" if op.variadic else op.operands[i]: x for i, x in enumerate(inputs)}

    def get_kernel_source(self) -> str:
        """Return the source of the last step's kernel, without the shader around it."""
        program = self.compile().steps[-1].program
        printer = (
            WgslPrinter(
                use_f16=program.precision == "f16", workgroup_reduction=self.codegen_options.workgroup_reduction
            )
            if self.target.language == "wgsl"
            else GlslPrinter()
        )
        return "\n\n".join(printer.define(program.kernel, self.target.is_vec4).values())


def expand_cases(
    op: str,
    kernels: Mapping[str, Kernel],
    dtype: Dtype,
    scenario: Scenario,
    get_invocations: InvocationFactory,
    suite: str,
) -> Iterator[Case]:
    """Yield a case for each of `kernels` on each target that both the kernel and `scenario` support."""
    for name, kernel in kernels.items():
        for target in TARGETS.values():
            if scenario.targets in target.name and kernel.supports_target(target, dtype):
                yield Case(
                    op,
                    name,
                    target,
                    dtype,
                    scenario.name,
                    get_invocations,
                    scenario.codegen_options,
                    scenario.storage_classes,
                    suite,
                )


def build_chain_kernels(names: Iterable[str]) -> dict[str, Kernel]:
    """Map `names` to a placeholder kernel that supports every target.

    A chain does too, because a step whose op lacks the named kernel falls back to the portable kernel.
    """
    return dict.fromkeys(names, OPS["identity"].kernels[PORTABLE])
