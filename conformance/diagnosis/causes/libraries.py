"""Causes for libraries. Their shaders cannot be analyzed, so the only evidence is the library's CPU back end."""

from ....reports.records import LIBRARY_BACK_END, LIBRARY_POLICY, NO_CPU_RESULT
from .cause import define_cause

_NO_SPEC = ("", "")

define_cause(
    LIBRARY_POLICY,
    "the library's own CPU back end gives the same",
    "Both back ends differ from numpy in the same way, so the behavior is either intended or a library-wide bug.",
    specs=_NO_SPEC,
    workaround="Do not rely on numpy's result for these inputs, on any of the library's back ends.",
)
define_cause(
    LIBRARY_BACK_END,
    "this back end differs from numpy and from the library's CPU back end",
    "The same call gives a different result on the CPU, which indicates a bug in the library's kernel or the driver.",
    specs=_NO_SPEC,
    workaround="Run this op on another back end, or avoid these inputs, and report the bug to the library.",
)
define_cause(
    NO_CPU_RESULT,
    "this differs from numpy, and there is no CPU back end to compare with",
    "An adapter has no CPU back end, and a library's may lack the op or the dtype.",
    specs=_NO_SPEC,
    workaround="Fix the kernel. If the difference is intended, record it in a baseline.",
)
