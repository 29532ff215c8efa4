"""What a shader writes outside the shape that its case covers: spare channels and elements, and out-of-bounds stores.

Most shaders write no such values, so they get no case ids. The runner checks them as part of the case.
"""

from collections.abc import Iterator
from dataclasses import replace

from ...backends.shader.harness.stores import StoreHarness
from ..cases.case import Case
from ..ops.user_ops import FINITE_OP
from ..oracle.finite import find_non_finite_origin
from .launch_case import LaunchCase
from .launches import LaunchPlan
from .outputs import OutputPlan

_REPEATED_VALUE_COUNT = 4096  # small buffers are repeated to this size, so excess invocations share no elements


def iter_uncovered_output_cases(case: Case) -> Iterator[tuple[LaunchCase, str]]:
    """Yield a case for each kind of uncovered output, with a phrase that says where its values are written."""
    if not isinstance(case, LaunchCase) or not isinstance(case.plan, LaunchPlan):
        return
    plan = case.plan
    # Uncovered outputs usually compute the same op, so skip the launches in which the op generates a NaN or Inf.
    pairs = zip(case.get_launch_inputs(), case.get_invocations(), strict=True)
    launches = [
        values for values, invocation in pairs if not find_non_finite_origin([invocation], [invocation.expected])
    ]
    if not launches:
        return

    def create_case(output_plan: OutputPlan) -> LaunchCase:
        return replace(case, op=FINITE_OP.name, plan=output_plan).with_launches(launches)

    covered = plan.find_covered_elements(launches[0])
    if not covered.all():
        yield create_case(OutputPlan(plan, plan.harness, covered)), "outside --shape"
    outputs = [variable for variable in plan.bindings.checked_outputs if variable.lengths]
    if plan.interface.is_dispatched and outputs:
        max_array_size = max(array.size for array in plan.build_launch(launches[0]).values.values())
        harness = StoreHarness(
            plan.interface, plan.bound_inputs, outputs, {}, max(2, _REPEATED_VALUE_COUNT // max_array_size)
        )
        yield create_case(OutputPlan(plan, harness)), "out of bounds. Test the index, or raise --shape"
