"""The formats that a shader's floats are converted to when it stores them. WebGPU spec, "Texture Formats"."""

from dataclasses import dataclass
from math import inf
from typing import Literal

from .errors import create_unknown_name_error

_MAX_F32 = float.fromhex("0x1.fffffep+127")


@dataclass(frozen=True)
class OutputFormat:
    name: str
    channel_count: int
    dtype: Literal["f32", "f16"] = "f32"  # the narrowest type that holds its values
    max_magnitude: float = _MAX_F32  # a larger magnitude overflows, to Inf or to this value, as the driver chooses
    clamp_range: tuple[float, float] = (-inf, inf)  # a finite value outside it is clamped, which is well defined
    absolute_step: float = 0.0  # the quantization error beyond that of `dtype`
    relative_step: float = 0.0


_CHANNEL_COUNTS = {"r": 1, "rg": 2, "rgba": 4}
_FORMATS = [
    *(OutputFormat(f"{layout}32float", count) for layout, count in _CHANNEL_COUNTS.items()),
    *(OutputFormat(f"{layout}16float", count, "f16", 65504.0) for layout, count in _CHANNEL_COUNTS.items()),
    *(
        OutputFormat(f"{layout}{bits}{kind}", count, clamp_range=(low, 1.0), absolute_step=(1 - low) / (2**bits - 2))
        for layout, count in _CHANNEL_COUNTS.items()
        for bits in (8, 16)
        for kind, low in (("unorm", 0.0), ("snorm", -1.0))
    ),
    OutputFormat("bgra8unorm", 4, clamp_range=(0.0, 1.0), absolute_step=1 / 254),
    # The steps of sRGB are widest near 1. Those of rgb10a2unorm are for its color channels.
    OutputFormat("rgba8unorm-srgb", 4, clamp_range=(0.0, 1.0), absolute_step=1 / 112),
    OutputFormat("bgra8unorm-srgb", 4, clamp_range=(0.0, 1.0), absolute_step=1 / 112),
    OutputFormat("rgb10a2unorm", 4, clamp_range=(0.0, 1.0), absolute_step=1 / 1022),
    # Blue has the fewest mantissa bits, and so the smallest maximum.
    OutputFormat("rg11b10ufloat", 3, "f16", 64512.0, (0.0, inf), absolute_step=2**-19, relative_step=2**-5),
]
OUTPUT_FORMATS = {format.name: format for format in _FORMATS}
F32_FORMAT, F16_FORMAT = OUTPUT_FORMATS["rgba32float"], OUTPUT_FORMATS["rgba16float"]


def find_output_format(name: str) -> OutputFormat:
    if name not in OUTPUT_FORMATS:
        raise create_unknown_name_error("output format", name, OUTPUT_FORMATS)
    return OUTPUT_FORMATS[name]
