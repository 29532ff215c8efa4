"""Jobs and replies as plain data, so that the same job runs on wgpu, on moderngl or in a web page."""

from typing import Literal, Protocol

from msgspec import Struct

Language = Literal["wgsl", "glsl"]
Format = Literal["buffer", "r32f", "rgba32f", "r16f", "rgba16f", "r32i", "rgba32i", "rgba8"]
BindingKind = Literal["read-only-storage", "storage", "uniform", "texture", "storage-texture", "sampler"]

# The initial value of every output. It is not representable in f16, so no f16 result equals it in f32.
UNWRITTEN_SENTINEL = -12344.567
# A GLSL stage output holds this NaN until it is assigned, so it fails even where mediump loses the payload.
# The host decodes it as UNASSIGNED_OUTPUT. A discarded fragment leaves UNWRITTEN_SENTINEL.
UNASSIGNED_OUTPUT_BITS = 0x7FD5A000
UNASSIGNED_OUTPUT = -23456.789
# The initial value of an `out` parameter. It is exactly representable in mediump.
UNASSIGNED_PARAMETER = -23472.0

OUT_OF_MEMORY_SUFFIX = "bytes of memory, which the device refused"  # must equal reports.records.OUT_OF_MEMORY

WGPU_FEATURES = {"shader-f16": "shader-f16", "subgroups": "subgroup"}  # WebGPU name -> wgpu name

# The channel count and moderngl dtype (kind and byte size) of each format. `f1` is an 8-bit unorm.
TEXEL_LAYOUTS: dict[Format, tuple[int, str]] = {
    "r32f": (1, "f4"),
    "rgba32f": (4, "f4"),
    "r16f": (1, "f2"),
    "rgba16f": (4, "f2"),
    "r32i": (1, "i4"),
    "rgba32i": (4, "i4"),
    "rgba8": (4, "f1"),
}


class Resource(Struct, frozen=True):
    """A texture or, in WGSL, a buffer. The `width` of a buffer is its size in bytes."""

    name: str
    format: Format
    width: int
    height: int
    data: bytes  # repeated to fill the resource, so an output needs only one sentinel value

    @property
    def size(self) -> int:
        if self.format == "buffer":
            return self.width
        channels, type = TEXEL_LAYOUTS[self.format]
        return self.width * self.height * channels * int(type[1])

    @property
    def webgpu_format(self) -> str:
        """The WebGPU name of `format`. Valid only for float textures."""
        return f"{self.format}loat"

    def expand_data(self) -> bytes:
        return self.data * (self.size // len(self.data))


class Uniform(Struct, frozen=True):
    """A WGSL uniform buffer, or a plain GLSL uniform, which the compiler may have eliminated or truncated."""

    name: str
    type: str  # the GLSL type name without an array size, or "struct" (WGSL only)
    data: bytes


class Binding(Struct, frozen=True):
    """One WGSL binding in group 0. A sampler uses nearest filtering and clamp-to-edge addressing."""

    kind: BindingKind
    name: str  # of a uniform of the pass, or else of a resource of the job


class Pass(Struct, frozen=True):
    """One dispatch or draw.

    WGSL: the entry point is `main`, and `grid` is the workgroup count. With `vertex_shader`, `grid` is the width and
    height of a render target that one triangle covers and that is never read.
    GLSL: input i is the sampler `in{i}`, and `grid[0]` vertices are drawn with no attributes.
    """

    shader: str
    inputs: list[str]
    output: str
    uniforms: list[Uniform]
    grid: tuple[int, ...]
    vertex_shader: str = ""
    primitive: Literal["triangles", "points"] = "triangles"
    bindings: list[Binding] = []

    @property
    def effective_bindings(self) -> list[Binding]:
        """The WGSL bindings: `bindings` if set, otherwise the inputs, the output and the uniforms, in that order."""
        return self.bindings or [
            *(Binding("read-only-storage", name) for name in self.inputs),
            Binding("storage", self.output),
            *(Binding("uniform", uniform.name) for uniform in self.uniforms),
        ]


class Job(Struct, frozen=True):
    language: Language
    resources: list[Resource]
    passes: list[Pass]  # in order; a step of the case may take several
    read: list[str]  # the resources to read back: the result of each step
    features: list[str] = []
    limits: dict[str, int] = {}  # the minimum device limits, by their WebGPU and OpenGL names
    setup: list[Pass] = []  # GLSL: drawn before `passes`, and not part of any step

    @property
    def storage_textures(self) -> set[str]:
        return {
            binding.name
            for gpu_pass in self.passes
            for binding in gpu_pass.bindings
            if binding.kind == "storage-texture"
        }

    @property
    def program(self) -> str:
        return self.passes[0].shader


class AnyJob(Protocol):
    """The interface that DriverPool needs from a Job or a LibraryJob."""

    @property
    def program(self) -> str:
        """A key that is equal for jobs that compile the same code."""

    @property
    def features(self) -> list[str]: ...

    @property
    def limits(self) -> dict[str, int]: ...


class Reply(Struct, frozen=True):
    """The outcome of a job. `rejected` means a compilation or API validation error."""

    status: Literal["ok", "unsupported", "rejected", "crash", "timeout"]
    outputs: list[bytes] = []  # in the order of Job.read
    message: str = ""


def create_out_of_memory_reply(job: Job) -> Reply:
    return Reply(
        "unsupported", message=f"needs {sum(resource.size for resource in job.resources):,} {OUT_OF_MEMORY_SUFFIX}"
    )


def build_layout_entry(kind: str, format: str) -> dict[str, dict[str, str]]:
    """Return the wgpu bind group layout entry for a binding of `kind`. `format` applies only to storage textures."""
    match kind:
        case "texture":
            return {"texture": {"sample_type": "unfilterable-float"}}
        case "storage-texture":
            return {"storage_texture": {"access": "write-only", "format": format}}
        case "sampler":
            return {"sampler": {"type": "non-filtering"}}
    return {"buffer": {"type": kind}}


def strip_subgroups_directive(shader: str) -> str:
    """Remove `enable subgroups;`. wgpu supports the subgroup builtins but rejects this directive, which WGSL needs."""
    return shader.replace("enable subgroups;", "", 1)
