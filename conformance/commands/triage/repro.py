"""Renders a job as a Python script that does not depend on nanproof.

The script embeds the job's packed bytes, so it needs no layout logic.
"""

import io
import zipfile
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from ....backends.browser.pages import OutputCheck
from ....backends.drivers.desktop_glsl import convert_to_version
from ....backends.ir.arrays import STORAGE_TYPES, Array, as_bits
from ....backends.ir.stages import build_stages
from ....backends.job import (
    TEXEL_LAYOUTS,
    WGPU_FEATURES,
    Job,
    Pass,
    Resource,
    build_layout_entry,
    strip_subgroups_directive,
)
from ....reports.device import Device
from ....reports.digest import DIGEST_PLACEHOLDER, fill_digest
from ....reports.files import GENERATED_FILE_HEADER
from ....reports.formatting import escape_unprintable, format_device_label
from ...cases.compiled import CompiledCase
from ...shaders.launch_case import LaunchCase
from .checks import build_checks
from .investigation import MinimizedCase

DATA_FILE = "repro.npz"

_MAX_INLINE_VALUES = 64
_TEMPLATE = Path(__file__).with_name("assets") / "repro.py.jinja"
_BACKENDS = {"metal": "Metal", "d3d12": "D3D12", "wgpu-opengl": "OpenGL"}
_UNORM8_DECODER = "np.frombuffer(output, np.uint8)[::4] / np.float32(255)"


def render_repro_script(
    minimized: MinimizedCase, compiled: CompiledCase, device: Device, description: str
) -> tuple[str, bytes]:
    """Return the script and the content of DATA_FILE, which is empty unless an input is too large to inline."""
    job = compiled.job
    arrays, archived_arrays = {}, {}
    for resource, dtype in _iter_typed_resources(compiled):
        values = np.frombuffer(resource.data, dtype)
        if len(resource.data) < resource.size:
            arrays[resource.name] = f"np.full({resource.size // values.itemsize}, {values[0]}, np.{values.dtype}),"
        elif values.size > _MAX_INLINE_VALUES:
            arrays[resource.name], archived_arrays[resource.name] = f'stored["{resource.name}"],', values
        else:
            arrays[resource.name] = f"{_format_array_literal(values)},"
            if _needs_hex_literal(values):
                arrays[resource.name] += f"  # {_format_list(values)}"
    names = _assign_shader_names(job)
    result_type = np.dtype(minimized.case.storage_type)
    checks = build_checks(minimized, job)
    checked_outputs = [name for name in job.read if any(check.output == name for check in checks)]
    sizes = {resource.name: resource.size for resource in job.resources}
    starts = dict(zip(checked_outputs, accumulate((sizes[name] for name in checked_outputs), initial=0), strict=False))
    version = device.details.get("glsl", "")
    library = "wgpu" if job.language == "wgsl" else "moderngl"
    device_text = escape_unprintable(f"{format_device_label(device)}, {device.driver}")
    description += f"\n\nFound on {device_text}.\nIt needs only: pip install numpy {library}"
    script = jinja2.Template(
        _TEMPLATE.read_text(encoding="utf-8"), trim_blocks=True, keep_trailing_newline=True
    ).render(
        mark=GENERATED_FILE_HEADER,
        about=_format_string_literal(f"{description}\n"),
        language=job.language,
        device=repr(device.name.partition(" (")[0]),  # no version suffix, so it matches after a driver upgrade
        backend=_BACKENDS.get(device.api, "Vulkan"),
        features=[WGPU_FEATURES.get(feature, feature) for feature in job.features],
        storage_textures=job.storage_textures,
        is_drawn=bool(job.passes[-1].vertex_shader),
        has_sampler=any(binding.kind == "sampler" for binding in job.passes[-1].bindings),
        shaders={
            name: _format_string_literal(convert_to_version(strip_subgroups_directive(text), version))
            for text, name in names.items()
        },
        data_file=DATA_FILE if archived_arrays else "",
        arrays=arrays,
        textures={
            resource.name: _get_texture_arguments(resource, job)
            for resource in job.resources
            if resource.format != "buffer"
        },
        passes=[
            (gpu_pass.output in checked_outputs, ", ".join(_format_pass_arguments(job, gpu_pass, names)))
            for gpu_pass in (*job.setup, *job.passes)
        ],
        result=_UNORM8_DECODER if minimized.case.codegen_options.unorm8 else f"np.frombuffer(output, np.{result_type})",
        checks=[
            _format_check(check, (starts[check.output] + check.offset) // result_type.itemsize) for check in checks
        ],
    )
    return script, _encode_npz(archived_arrays)


def _iter_typed_resources(compiled: CompiledCase) -> Iterator[tuple[Resource, type[np.generic]]]:
    """Yield each resource with the element type given by the pass that binds it. Setup resources are all f16."""
    if isinstance(compiled.case, LaunchCase):
        return ((resource, _infer_resource_dtype(resource, compiled.case)) for resource in compiled.job.resources)
    programs = [stage.program for step in compiled.steps for stage in build_stages(step.program)]
    types = {}
    for program, gpu_pass in zip(programs, compiled.job.passes, strict=True):
        bound = [tensor for tensor in program.inputs if tensor.storage_class != "uniform"]
        for name, tensor in [*zip(gpu_pass.inputs, bound, strict=False), (gpu_pass.output, program.output)]:
            types[name] = STORAGE_TYPES[tensor.dtype]
    return ((resource, types.get(resource.name, np.float16)) for resource in compiled.job.resources)


def _infer_resource_dtype(resource: Resource, case: LaunchCase) -> type[np.generic]:
    """Return the element type of `resource`, or uint32 for a buffer with members of several types."""
    if resource.format != "buffer":
        return np.float16 if "16" in resource.format else np.float32
    harness, variable_name = case.plan.harness, resource.name.rpartition("_")[0]
    types = {
        variable.dtype for variable in harness.interface.inputs if harness.format_root_name(variable) == variable_name
    } or {np.float32}
    return types.pop() if len(types) == 1 else np.uint32


def _get_texture_arguments(resource: Resource, job: Job) -> tuple[object, ...]:
    if job.language == "wgsl":
        return (resource.width, resource.height, 1), resource.webgpu_format
    return (resource.width, resource.height), *TEXEL_LAYOUTS[resource.format]


def _assign_shader_names(job: Job) -> dict[str, str]:
    passes = [
        (gpu_pass, f"_{pass_number}" if len(job.passes) > 1 else "")
        for pass_number, gpu_pass in enumerate(job.passes, 1)
    ]
    setup_passes = [(gpu_pass, f"_SETUP_{pass_number}") for pass_number, gpu_pass in enumerate(job.setup, 1)]
    names: dict[str, str] = {}
    for gpu_pass, suffix in [*passes, *setup_passes]:
        names.setdefault(gpu_pass.shader, f"SHADER{suffix}")
        if gpu_pass.vertex_shader:
            names.setdefault(
                gpu_pass.vertex_shader, "VERTEX_SHADER" if job.language == "wgsl" else f"VERTEX_SHADER{suffix}"
            )
    return names


def _format_pass_arguments(job: Job, gpu_pass: Pass, names: dict[str, str]) -> list[str]:
    uniforms = []
    for uniform in gpu_pass.uniforms:
        data = uniform.data.ljust(16, b"\0") if job.language == "wgsl" else uniform.data
        values = np.frombuffer(data, np.float32 if uniform.type.startswith(("float", "vec", "mat")) else np.int32)
        uniforms.append(f"\n    {uniform.name!r}: {_format_array_literal(values)},")
    uniforms_text = "{" + "".join(uniforms) + "\n}" if uniforms else "{}"
    if job.language == "glsl":
        draw_arguments = [f"moderngl.{gpu_pass.primitive.upper()}", f"vertices={gpu_pass.grid[0]}"]
        return [
            names[gpu_pass.vertex_shader],
            names[gpu_pass.shader],
            repr(gpu_pass.inputs),
            repr(gpu_pass.output),
            uniforms_text,
            *draw_arguments,
        ]
    formats = {resource.name: resource.webgpu_format for resource in job.resources}
    bindings = (
        f"\n    {(binding.name, build_layout_entry(binding.kind, formats.get(binding.name, '')))},"
        for binding in gpu_pass.effective_bindings
    )
    return [
        names[gpu_pass.shader],
        f"[{''.join(bindings)}\n]",
        repr(gpu_pass.output),
        uniforms_text,
        f"grid={gpu_pass.grid}",
    ]


def _format_list(values: Array) -> str:
    return f"[{', '.join(map(str, values))}]"


def _needs_hex_literal(values: Array) -> bool:
    """Return whether decimal literals for `values` would lose a NaN's sign or payload."""
    round_tripped = np.array([float(str(value)) for value in values]).astype(values.dtype)
    return not np.array_equal(as_bits(round_tripped), as_bits(values))


def _format_array_literal(values: Array) -> str:
    if not _needs_hex_literal(values):
        return f"np.array({_format_list(values)}, np.{values.dtype})"
    return f"np.array([{', '.join(map(hex, as_bits(values).tolist()))}], np.{as_bits(values).dtype})"


def _format_check(check: OutputCheck, element_offset: int) -> str:
    conditions = ["np.isnan(x)"] if check.nan else []
    if check.low <= check.high:
        conditions.append(f"x == {check.low}" if check.low == check.high else f"{check.low} <= x <= {check.high}")
    description = f"For {check.label}, the answer is {check.expected}"
    return f"{description!r}, {element_offset}, lambda x: {' or '.join(conditions)}"


def _format_string_literal(text: str) -> str:
    """Return `text` as a triple-quoted Python literal, with backslashes and quotes escaped."""
    return '"""' + "\\\n" + text.replace("\\", "\\\\").replace('"', '\\"') + '"""'


def _encode_npz(arrays: dict[str, Array]) -> bytes:
    if not arrays:
        return b""
    file = io.BytesIO()
    # A zip archive starts with the name of its first entry, so that name serves as the file header.
    entries: dict[str, Any] = {GENERATED_FILE_HEADER: np.zeros(0), **arrays}
    np.savez_compressed(file, **entries)
    with zipfile.ZipFile(file, "a") as archive:
        archive.comment = DIGEST_PLACEHOLDER.encode()
    return fill_digest(file.getvalue())
