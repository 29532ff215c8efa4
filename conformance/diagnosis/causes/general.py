"""Causes that are found without a model."""

from ....reports.records import (
    AMPLIFIED_IN_CHAIN,
    COMPILER_REWRITE,
    EXPECT_MISMATCH,
    FORBIDDEN_CONSTANT,
    GENERATED_IN_CHAIN,
    INEXACT_BUILT_IN,
    KERNEL_LOGIC_ERROR,
    NOT_ANALYZED,
    PADDING_LEAK,
    UNDEFINED_VALUE,
    UNKNOWN_CAUSE,
    UNWRITTEN_OUTPUT,
)
from .cause import (
    SPEC_DEVICE_CONFORMS,
    SPEC_INHERITED_ACCURACY,
    SPEC_OUT_OF_DOMAIN,
    WORKAROUND_TEST_BITS,
    WORKAROUND_USE_PORTABLE,
    define_cause,
)

define_cause(
    KERNEL_LOGIC_ERROR,
    "the kernel is wrong as written",
    "Strict IEEE 754 arithmetic gives the same wrong result, so the device is not the cause.",
    specs=SPEC_DEVICE_CONFORMS,
    workaround="Correct the code. If it implements one of nanproof's ops, you can use that op's portable kernel.",
)
define_cause(
    NOT_ANALYZED,
    "not known, as the kernel was not analysed",
    "Finding the cause requires reruns on the same device, which were not possible.",
    specs=("Not known, as no rule of the language was checked.",) * 2,
    workaround="Run `nanproof check` on that device.",
)
define_cause(
    UNKNOWN_CAUSE,
    "unknown",
    "No experiment on the device reproduced this result, so it is attributed to neither the code nor the compiler.",
    specs=("Not known, as the cause is unknown.",) * 2,
    workaround="Look for unassigned variables, indices out of range and data races, and compare with another device.",
)
define_cause(
    UNDEFINED_VALUE,
    "the result depends on an undefined value",
    "The result is correct on this device, but an intermediate operation on finite operands gives NaN or is outside "
    "a built-in's domain, and a different value there changes the result.",
    specs=SPEC_OUT_OF_DOMAIN,
    workaround="Keep the operands inside the domain, or test for NaN and choose the result yourself.",
)
define_cause(
    COMPILER_REWRITE,
    "the compiler rewrote the arithmetic",
    "The code is correct with optimization barriers on its operands, and inverting a comparison with NaN "
    "reproduces the device's result.",
    specs=("Allowed: operations may be regrouped and fused, and NaN and Inf may be assumed away.",) * 2,
    workaround=WORKAROUND_TEST_BITS,
)
define_cause(
    INEXACT_BUILT_IN,
    "a built-in differs from numpy here",
    "The code is correct when the portable kernel replaces that built-in.",
    specs=SPEC_INHERITED_ACCURACY,
    workaround=WORKAROUND_USE_PORTABLE,
)
define_cause(
    FORBIDDEN_CONSTANT,
    "the shader has a constant that WGSL forbids",
    "A constant is NaN, Inf or above the largest float. wgpu accepts it, but Chrome rejects the whole shader.",
    specs=("Forbidden: a constant expression that overflows or gives NaN is an error.", "GLSL has no such rule."),
    workaround="Write the largest f32 as 0x1.fffffep+127, and make NaN or Inf from bits that are in a `let`.",
)
define_cause(
    UNWRITTEN_OUTPUT,
    "the shader did not write every result",
    "Some results still hold the sentinel value that they were filled with before the launch.",
    specs=SPEC_DEVICE_CONFORMS,
    workaround="Check that --shape, --workgroups, --result and the sizes in --set describe one launch.",
)
define_cause(
    EXPECT_MISMATCH,
    "the device agrees with numpy, and `expect` does not",
    "The case file states a result that differs from numpy's, or gives too few digits for the op's tolerance.",
    specs=SPEC_DEVICE_CONFORMS,
    workaround="Correct `expect`, or leave it out. For another NaN policy, choose another op or give your own kernel.",
)
define_cause(
    GENERATED_IN_CHAIN,
    "a step makes NaN or Inf from finite values",
    "Each step is correct for its operands and dtype, but one gives NaN or Inf, so the result differs from `expect`.",
    specs=SPEC_DEVICE_CONFORMS,
    workaround="Run that step in f32, or scale or clamp its operands.",
)
define_cause(
    AMPLIFIED_IN_CHAIN,
    "a later step magnifies an earlier one's error",
    "Each step is within its tolerance, and numpy's chain gives `expect`, but the device's does not.",
    specs=SPEC_DEVICE_CONFORMS,
    workaround="Avoid inexact inputs near a discontinuity or a cancellation, as in `floor`.",
)
define_cause(
    PADDING_LEAK,
    "padding lanes leak into the result",
    "The kernel reduces over whole 2×2 texels and assumes zeros in the padding lanes, which held other values.",
    specs=SPEC_DEVICE_CONFORMS,
    workaround="Stop the loop at the tensor's true size, or select zero for the padding lanes. "
    "Multiplying by 0 keeps a NaN.",
)
