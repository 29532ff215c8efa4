"""Builds the job that runs one program, or a chain of them, on a target."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from ..ir.arrays import STORAGE_TYPES, Array, cast_to_dtype
from ..ir.program import Program, Tensor
from ..ir.stages import Stage, build_stages, find_last_uses
from ..job import TEXEL_LAYOUTS, Job, Pass, Resource, Uniform
from .glsl_template import INF_PROBE_PASS, INF_TEXELS, GlslTemplate
from .layout import Target
from .loop_limit import needs_loop_limit_check
from .template import ShaderInterface, ShaderTemplate
from .wgsl_template import WgslTemplate

_FORMATS = {texel: format for format, texel in TEXEL_LAYOUTS.items()}


def assemble_job(
    target: Target, programs: Sequence[Program], operands: Sequence[Sequence[Array]], sentinel: float
) -> Job:
    """Return a job that runs `programs` in order, and reads back the output of each.

    Each program after the first takes the previous output, followed by its entry of `operands`.
    Every output is initialized to `sentinel`.
    """
    steps: list[_ProgramPasses] = []
    for index, (program, arrays) in enumerate(zip(programs, operands, strict=True)):
        previous_outputs = [steps[-1].output] if steps else []
        steps.append(_ProgramPasses(target, f"step{index}", program, [*previous_outputs, *arrays], sentinel))
    resources = [resource for step in steps for resource in step.resources]
    passes = [gpu_pass for step in steps for gpu_pass in step.passes]
    setup = []
    if any(INF_PROBE_PASS.output in gpu_pass.inputs for gpu_pass in passes):
        setup.append(INF_PROBE_PASS)
        resources += INF_TEXELS
    limits = _compute_required_limits(target, resources, passes)
    outputs = [step.output for step in steps]
    return Job(target.language, resources, passes, outputs, _find_required_features(passes), limits, setup)


class _ProgramPasses:
    """The resources and passes of one program. An operand is an array, or the name of an existing resource."""

    def __init__(
        self, target: Target, name: str, program: Program, operands: Sequence[Array | str], sentinel: float
    ) -> None:
        self._target, self._name, self._sentinel = target, name, sentinel
        self.resources: list[Resource] = []
        self.passes: list[Pass] = []
        self.output = f"{name}_out"
        self._sources = [self._add_operand(i, program, operand) for i, operand in enumerate(operands)]
        self._add_stages(build_stages(program))

    def _add_operand(self, index: int, program: Program, operand: Array | str) -> Array | str:
        """Return the name of the resource that holds `operand`, or the array itself if it is a uniform."""
        tensor = program.inputs[index]
        if isinstance(operand, str) or tensor.storage_class == "uniform":
            return operand
        return self._add_resource(
            f"{self._name}_in{index}", tensor, self._target.pack(operand, program.options.padding)
        )

    def _add_stages(self, stages: Sequence[Stage]) -> None:
        last_use, first_result_index = find_last_uses(stages), len(self._sources)
        # Intermediate resources are reused, because a sort has hundreds of passes.
        free_resources: defaultdict[Tensor, list[str]] = defaultdict(list)
        for stage_index, stage in enumerate(stages):
            tensor = stage.program.output
            sentinel_bytes = cast_to_dtype(self._sentinel, tensor.dtype).tobytes()
            if stage is stages[-1]:
                output = self._add_resource(self.output, tensor, sentinel_bytes)
            elif free_resources[tensor]:
                output = free_resources[tensor].pop()
            else:
                output = self._add_resource(f"{self._name}_pass{stage_index}", tensor, sentinel_bytes)
            self._add_pass(stage, output)
            for source, input_tensor in zip(stage.sources, stage.program.inputs, strict=True):
                if source >= first_result_index and last_use[source] == stage_index:
                    free_resources[input_tensor].append(self.passes[source - first_result_index].output)

    def _add_pass(self, stage: Stage, output: str) -> None:
        template = _build_template(_build_interface(self._target, stage.program))
        operands = [self._sources[source] for source in stage.sources]
        inputs = [operand for operand in operands if isinstance(operand, str)]
        uniforms = [
            _build_uniform(self._target, f"given{i}", x) for i, x in enumerate(operands) if not isinstance(x, str)
        ]
        shader = template.render(stage.program.kernel)
        self.passes.append(template.build_pass(shader, inputs, output, uniforms + template.size_uniforms))
        self._sources.append(output)

    def _add_resource(self, name: str, tensor: Tensor, data: bytes) -> str:
        self.resources.append(_build_resource(self._target, name, tensor, data))
        return name


def _build_interface(target: Target, program: Program) -> ShaderInterface:
    kernel = program.kernel
    return ShaderInterface(
        target,
        program.indexing,
        program.inputs,
        program.output,
        program.options,
        tuple(parameter.value for parameter in kernel.parameters),
        kernel.terms,
        kernel.body.type,
        program.precision,
        needs_loop_limit_check(program),
        program.before_store,
    )


@lru_cache(maxsize=1024)  # saves 0.8 s of the suite's 11 s, with warm shader caches
def _build_template(interface: ShaderInterface) -> ShaderTemplate:
    return WgslTemplate(interface) if interface.target.language == "wgsl" else GlslTemplate(interface)


def _build_uniform(target: Target, name: str, array: Array) -> Uniform:
    values = array.astype(np.float32)
    if not array.shape:
        return Uniform(name, "float", values.tobytes())
    data = target.pack(values)
    return Uniform(name, "vec4", data + bytes(-len(data) % 16))


def _build_resource(target: Target, name: str, tensor: Tensor, data: bytes) -> Resource:
    width, height = target.compute_extent(tensor.shape)
    channels = 4 if target.is_vec4 else 1
    storage_dtype = np.dtype(STORAGE_TYPES[tensor.dtype])
    if target.language == "wgsl":
        return Resource(name, "buffer", width * channels * storage_dtype.itemsize, 1, data)
    if tensor.storage_class in ("rgba8", "unorm8"):
        return Resource(name, "rgba8", width, height, data)
    return Resource(name, _FORMATS[channels, f"{storage_dtype.kind}{storage_dtype.itemsize}"], width, height, data)


def _find_required_features(passes: Sequence[Pass]) -> list[str]:
    patterns = {"shader-f16": "enable f16;", "pack-half": "packHalf2x16("}
    return [feature for feature, pattern in patterns.items() if any(pattern in gpu_pass.shader for gpu_pass in passes)]


def _compute_required_limits(target: Target, resources: Sequence[Resource], passes: Sequence[Pass]) -> dict[str, int]:
    max_extent = max(max(resource.width, resource.height) for resource in resources)
    max_input_count = max(len(gpu_pass.inputs) for gpu_pass in passes)
    if target.language == "glsl":
        return {"max-texture-size": max_extent, "max-texture-image-units": max_input_count}
    return {
        "max-storage-buffer-binding-size": max_extent,
        "max-buffer-size": max_extent,
        "max-storage-buffers-per-shader-stage": max_input_count + 1,
    }
