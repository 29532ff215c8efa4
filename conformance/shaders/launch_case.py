"""A case that runs a user's function or entry point in a harness, as its execution plan specifies."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Self

import numpy as np

from ...backends.ir.arrays import Array
from ...backends.job import UNWRITTEN_SENTINEL
from ...backends.shader.harness.base import Launch
from ...reports.records import USER, Example
from ..cases.case import Case
from ..cases.compiled import CompiledCase
from ..cases.invocation import OpInvocation
from ..oracle.examples import build_examples
from .plan import ExecutionPlan, LaunchInputs


@dataclass(frozen=True, eq=False, kw_only=True)
class LaunchCase(Case):
    """A case whose invocations are independent launches, not the steps of a chain."""

    uses_generated_shader = False

    plan: ExecutionPlan
    get_launch_inputs: Callable[[], Sequence[LaunchInputs]]
    additional_output: str = ""  # see `Result.additional_output`

    @property
    def is_random(self) -> bool:
        return self.scenario.endswith(".random")

    @property
    def storage_type(self) -> type[np.generic]:
        return self.plan.harness.storage_type

    @property
    def harness_launches(self) -> list[Launch]:
        return list(map(self.plan.build_launch, self.get_launch_inputs()))

    def compile(self) -> CompiledCase:
        harness = self.plan.harness
        return _CompiledLaunchCase(self, [], UNWRITTEN_SENTINEL, harness.build_job(self.harness_launches), harness.code)

    def unpack(self, outputs: Sequence[bytes]) -> list[Array]:
        """Return each launch's result as a flat array."""
        results = self.plan.harness.decode_outputs(self.harness_launches, outputs)
        return list(map(self.plan.extract_actual, self.get_invocations(), results))

    def with_launches(self, launches: Sequence[LaunchInputs]) -> Self:
        invocations = tuple(map(self.plan.build_invocation, launches))
        return replace(self, get_launch_inputs=lambda: launches, get_invocations=lambda: invocations)

    def isolate_output(self, invocation_index: int, flat_index: int) -> tuple[Self, int]:
        inputs, flat_index = self.plan.isolate_output(*self._get_launch(invocation_index), flat_index)
        return self.with_launches([inputs]), flat_index

    def compute_complexity(self, invocation_index: int, flat_indices: Array) -> Array:
        return self.plan.compute_complexity(*self._get_launch(invocation_index), flat_indices)

    def annotate_example(self, invocation_index: int, actual: Array, example: Example) -> Example:
        return self.plan.annotate_example(*self._get_launch(invocation_index), actual, example)

    def locate_example(self, example: Example) -> tuple[int, int]:
        # An example does not record its launch, so find the launch that has the same inputs at that index.
        for launch_index, invocation in enumerate(self.get_invocations()):
            flat_index = invocation.flatten_index(example.at)
            (candidate,) = build_examples(invocation, invocation.expected, [flat_index])
            candidate = self.annotate_example(launch_index, invocation.expected, candidate)
            if (candidate.inputs, candidate.bits | {"actual": ""}) == (example.inputs, example.bits | {"actual": ""}):
                return launch_index, flat_index
        raise LookupError(self.id)

    def get_named_inputs(self, invocation: OpInvocation) -> dict[str, Array]:
        sampled_names = {variable.name for variable in self.plan.interface.sampled_inputs}
        inputs = self.get_launch_inputs()[-1]
        return {name: x[0, ...] if name in sampled_names and len(x) == 1 else x for name, x in inputs.items()}

    def get_kernel_source(self) -> str:
        return self.plan.harness.code.texts[0].text.partition("\n")[2]

    def _get_launch(self, launch_index: int) -> tuple[LaunchInputs, OpInvocation]:
        return self.get_launch_inputs()[launch_index], self.get_invocations()[launch_index]


@dataclass(frozen=True)
class _CompiledLaunchCase(CompiledCase):
    case: LaunchCase

    def unpack(self, outputs: Sequence[bytes]) -> list[Array]:
        return self.case.unpack(outputs)


def iter_plan_cases(plan: ExecutionPlan, name: str, suite: str) -> Iterator[LaunchCase]:
    """Yield a case for each scenario of `plan`."""
    for suffix, generate in plan.get_scenarios().items():
        yield LaunchCase(
            plan.op.name,
            USER,
            plan.target,
            plan.dtype,
            f"{name}.{suffix}" if suffix else name,
            partial(_get_invocations, plan, generate),
            suite=suite,
            plan=plan,
            get_launch_inputs=partial(_get_launch_inputs, generate),
        )


@lru_cache(maxsize=4)
def _get_launch_inputs(generate: Callable[[], list[LaunchInputs]]) -> list[LaunchInputs]:
    return generate()


@lru_cache(maxsize=4)
def _get_invocations(plan: ExecutionPlan, generate: Callable[[], list[LaunchInputs]]) -> tuple[OpInvocation, ...]:
    return tuple(map(plan.build_invocation, _get_launch_inputs(generate)))
