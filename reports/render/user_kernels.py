"""The state of each user kernel across the devices that ran it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from ..compare.inconclusive import get_user_case_key, is_conclusive, is_incomplete
from ..formatting import format_device_label, format_user_case_name, truncate_text
from ..records import FINITE_ONLY, FORBIDDEN_CONSTANT, FORMULA, UNDEFINED_VALUE, UNWRITTEN_OUTPUT, USER, Report, Result
from .overview import describe_aborted_cases, format_device_fraction, is_incorrect, matches_reference
from .subjects import find_ambiguous_ops

KernelState = Literal["wrong", "died", "unproven", "elsewhere", "right"]
_STATES: tuple[KernelState, ...] = get_args(KernelState)  # worst first


@dataclass(frozen=True)
class DeviceResults:
    report: Report
    results: list[Result]

    @property
    def state(self) -> KernelState:
        conclusive_results = list(filter(is_conclusive, self.results))
        if any(map(is_incorrect, conclusive_results)):
            return "wrong"
        if not all(map(matches_reference, conclusive_results)):
            return "died"
        if not conclusive_results or not self.report.complete or any(map(is_incomplete, self.results)):
            return "unproven"
        return "elsewhere" if any(result.elsewhere for result in conclusive_results) else "right"

    @property
    def representative_result(self) -> Result:
        """The simplest of the results that determine `state`."""
        return min(
            self.results,
            key=lambda result: (
                not is_incorrect(result),
                matches_reference(result),
                not result.elsewhere,
                *get_simplicity_key(result),
            ),
        )


@dataclass(frozen=True)
class UserKernelSummary:
    name: str
    devices: list[DeviceResults]  # worst state first; devices that could not run the kernel last

    @property
    def state(self) -> KernelState:
        return self.devices[0].state

    @property
    def description(self) -> str:
        return self._describe_state(truncate_text(self.devices[0].results[0].subject, 80) or "Your kernel")

    @property
    def qualified_description(self) -> str:
        """Like `description`, but with the case's name, because several cases may check one function."""
        return self._describe_state(self.name)

    def _describe_state(self, subject: str) -> str:
        same_state_devices = [device_results for device_results in self.devices if device_results.state == self.state]
        executed_devices = [device_results for device_results in self.devices if _has_executed(device_results)]
        if not executed_devices:
            return f"{subject} ran on no device."
        device_text = format_device_label(executed_devices[0].report.device)
        if len(executed_devices) > 1:
            device_text = format_device_fraction(sum(map(_has_executed, same_state_devices)), len(executed_devices))
        state_text = describe_kernel_state(
            self.state, [result for device_results in same_state_devices for result in device_results.results]
        )
        return f"{subject} {state_text}." if self.state == "elsewhere" else f"{subject} {state_text} on {device_text}."


def describe_kernel_state(state: KernelState, results: Sequence[Result]) -> str:
    """Return a phrase for `state` that follows the kernel's name, such as "is unproven"."""
    executed_results = [result for result in results if result.outcome != "unsupported"]
    if state == "unproven":
        return "is unproven"
    if state == "wrong":
        return describe_kernel_failure(executed_results, _describe_reference(executed_results[0]))
    if state == "died":
        return describe_aborted_cases(executed_results)
    if state == "elsewhere":
        return "is right here, but would be wrong on other devices"
    return describe_kernel_agreement(executed_results[0], _describe_reference(executed_results[0]))


def has_device_differences(reports: Sequence[Report]) -> bool:
    """Return whether the devices need separate verdicts, rather than one sentence for each kernel."""
    if find_ambiguous_ops(reports):  # the reports are of different functions
        return True
    return any(
        device_results.state != kernel.state
        for kernel in summarize_user_kernels(reports)
        for device_results in kernel.devices
    )


def summarize_user_kernels(reports: Sequence[Report]) -> list[UserKernelSummary]:
    """Return a summary of each user kernel in `reports`, worst state first."""
    groups: dict[object, dict[int, list[Result]]] = defaultdict(lambda: defaultdict(list))
    for report_index, report in enumerate(reports):
        for result in report.results:
            if result.kernel == USER:
                groups[get_user_case_key(result)][report_index].append(result)
    kernels = []
    for results_by_report in groups.values():
        devices = [DeviceResults(reports[report_index], results) for report_index, results in results_by_report.items()]
        devices.sort(
            key=lambda device_results: (not _has_executed(device_results), _STATES.index(device_results.state))
        )
        kernels.append(UserKernelSummary(format_user_case_name(devices[0].results), devices))
    return sorted(kernels, key=lambda kernel: _STATES.index(kernel.state))


def get_simplicity_key(result: Result) -> tuple[str, bool, bool]:
    """Return a sort key that orders the most readable case first."""
    return result.scenario, result.dtype != "f32", "packed" in result.target.split("-")


def describe_kernel_failure(executed_results: Sequence[Result], reference: str) -> str:
    """Return a phrase for the failure that follows the kernel's name, such as "does not compile"."""
    failed_results = [result for result in executed_results if result.outcome == "fail"]
    if any(FORBIDDEN_CONSTANT in result.causes for result in executed_results):
        return "is not valid WGSL"
    if all(result.is_rejected for result in executed_results):
        return "does not compile"
    if failed_results and all(UNWRITTEN_OUTPUT in result.causes for result in failed_results):
        return "leaves results unwritten"
    if failed_results and all(UNDEFINED_VALUE in result.causes for result in failed_results):
        return "depends on an undefined value"
    return (
        "is not finite"
        if all(result.op == FINITE_ONLY for result in failed_results or executed_results)
        else f"differs from {reference}"
    )


def describe_kernel_agreement(result: Result, reference: str) -> str:
    return "is finite" if result.op == FINITE_ONLY else f"agrees with {reference}"


def _describe_reference(result: Result) -> str:
    if result.has_expect:
        return "its expect"
    return "its formula" if result.op == FORMULA else f"numpy's {result.op}"


def _has_executed(device_results: DeviceResults) -> bool:
    return any(result.outcome != "unsupported" for result in device_results.results)
