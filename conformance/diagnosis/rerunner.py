"""Reruns a user's case on the same device, with an instrumented shader."""

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from ...backends.ir.arrays import Array
from ...backends.job import Job, Language, Reply
from ...backends.shader.transform.instrumenter import ShaderInstrumenter
from ...backends.shader.transform.rewriting import RewrittenSource
from ...reports.device import Device
from ...reports.formatting import truncate_text
from ...reports.records import Example
from ..cases.case import Case
from ..cases.compiled import CompiledCase
from ..cases.invocation import OpInvocation
from ..oracle.examples import build_examples

_MAX_RANKED_OUTPUTS = 2**14
_FAILURE_MESSAGES = {
    "timeout": "timed out ({}). Raise --timeout.",
    "crash": "crashed the driver ({}).",
    "rejected": "did not compile ({}).",
    "unsupported": "{}.",
}


class RerunError(Exception):
    """The device failed to run an instrumented shader. The message gives the reason."""


class OutputIndex(NamedTuple):
    launch_index: int
    flat_index: int  # into the launch's outputs


class CaseRerunner:
    def __init__(self, compiled: CompiledCase, device: Device, run_job: Callable[[Job], Reply]) -> None:
        assert compiled.code
        self.compiled, self.job, self.device, self._run_job = compiled, compiled.job, device, run_job

    @cached_property
    def instrumenter(self) -> ShaderInstrumenter:
        shader, code = self.job.passes[-1].shader, self.compiled.code
        user_source = code and code.find_rewritten_source(shader)
        assert user_source
        return _get_instrumenter(shader, self.job.language, user_source)

    def with_case(self, case: Case) -> "CaseRerunner":
        return CaseRerunner(case.compile(), self.device, self._run_job)

    @property
    def invocations(self) -> Sequence[OpInvocation]:
        return self.compiled.case.get_invocations()

    def run_raw(self, job: Job) -> list[bytes]:
        reply = self._run_job(job)
        if reply.status != "ok":
            message = truncate_text(" ".join(reply.message.split()), 300)
            raise RerunError(f"the instrumented shader {_FAILURE_MESSAGES[reply.status].format(message)}")
        return reply.outputs

    def run_and_unpack(self, job: Job) -> list[Array]:
        """Run `job`, and return one flat array of results per launch."""
        return self.unpack_outputs(self.run_raw(job))

    def unpack_outputs(self, outputs: Sequence[bytes]) -> list[Array]:
        return [values.reshape(-1) for values in self.compiled.unpack(outputs[: len(self.job.read)])]

    def isolate_output(self, output: OutputIndex) -> tuple["CaseRerunner", int]:
        """Return a rerunner for the smallest launch that computes `output`, and the flat index of `output` in it."""
        case, flat_index = self.compiled.case.isolate_output(*output)
        return self if case is self.compiled.case else self.with_case(case), flat_index

    def select_simplest_output(self, masks: Sequence[Array]) -> OutputIndex:
        """Return the output with the most readable inputs. `masks` marks the candidates of each launch."""
        launch_index = next(index for index, mask in enumerate(masks) if mask.any())
        indices = np.flatnonzero(masks[launch_index])[:_MAX_RANKED_OUTPUTS]
        complexities = self.compiled.case.compute_complexity(launch_index, indices)
        return OutputIndex(launch_index, int(indices[complexities.argmin()]))

    def build_example(self, output: OutputIndex, values: Sequence[Array]) -> Example:
        actual = values[output.launch_index]
        (example,) = build_examples(self.invocations[output.launch_index], actual, [output.flat_index])
        return self.compiled.case.annotate_example(output.launch_index, actual, example)


@lru_cache(maxsize=16)
def _get_instrumenter(shader: str, language: Language, user_source: RewrittenSource) -> ShaderInstrumenter:
    return ShaderInstrumenter(shader, language, user_source)


def are_equal_or_nan(left: Array, right: Array) -> Array:
    """Compare elementwise, and treat any two NaNs as equal."""
    with np.errstate(invalid="ignore"):
        return np.asarray((left == right) | (np.isnan(left) & np.isnan(right)))
