"""The flags that the commands and the pytest plugin share. Each sets its namesake in Selection or RunOptions."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .options import DEFAULT_OUTPUT_DIRECTORY, DEFAULT_TIMEOUT


@dataclass(frozen=True)
class Flag:
    name: str
    help: str
    metavar: str | None = None
    type: Any = str  # bool for a switch, and list for a flag that may be repeated
    default: Any = None

    @property
    def option(self) -> str:
        return "--" + self.name.replace("_", "-")


_TARGETS_HELP = "wgsl-scalar, wgsl-vec4, glsl-unpacked or glsl-packed; or wgsl or glsl for both"
_LIBRARIES_HELP = (
    "tfjs:webgl, tfjs:webgl-unpacked, tfjs:webgpu, onnxruntime-web:webgpu, onnxruntime:PROVIDER, torch:DEVICE, "
    "torch-compile:DEVICE, or your own adapter's .py or .js file"
)
FLAGS = {
    flag.name: flag
    for flag in [
        Flag("op", "Only this op. Repeat for more.", "NAME", list),
        Flag("kernel", "Only this kernel, such as native or portable.", "NAME", list),
        Flag("target", f"Only this target: {_TARGETS_HELP}.", "NAME", list),
        Flag("dtype", "Only f32, or only f16.", "f32|f16", list),
        Flag("scenario", "Only this scenario, such as specials.", "NAME", list),
        Flag("device", "Part of a device's id or name, or software, or all. The default is every GPU.", "TEXT", list),
        Flag("browser", "Use this browser's WebGL2 and WebGPU as the devices: chromium.", "NAME"),
        Flag("library", f"Test this library, in place of nanproof's own shaders: {_LIBRARIES_HELP}.", "NAME", list),
        Flag("library_flag", "Set a flag of TensorFlow.js, as in WEBGL_PACK_CLIP=false.", "NAME=VALUE", list),
        Flag("large", "Add the cases with the sizes of real models.", type=bool, default=False),
        Flag("shard", "Run part I of N.", "I/N"),
        Flag("out", "The output directory for the reports.", "DIR", Path, DEFAULT_OUTPUT_DIRECTORY),
        Flag("strict", "Fail on divergences too.", type=bool, default=False),
        Flag("baseline", "Accept the outcomes recorded in this directory, and fail on every change.", "DIR", Path),
        Flag("require_gpu", "Fail unless hardware ran every selected language.", type=bool, default=False),
        Flag("expect_gpus", "Fail unless this many GPUs ran.", "N", int),
        Flag("timeout", "Seconds that a driver may spend on one case.", "SECONDS", float, DEFAULT_TIMEOUT),
    ]
}
