"""Executes a WGSL job as WebGPU calls through wgpu. browser/assets/webgpu.js is the equivalent for a browser."""

from functools import cache
from typing import Any

import wgpu

from ..job import Binding, Job, Pass, Resource, build_layout_entry, strip_subgroups_directive

_BUFFER_USAGE, _TEXTURE_USAGE = wgpu.BufferUsage, wgpu.TextureUsage
_ROW_ALIGNMENT = 256  # in bytes, for a copy from a texture

BindingTypes = tuple[tuple[str, str], ...]  # each binding's kind, and for a storage texture its format


class Executor:
    def __init__(self, device: Any) -> None:
        self._device = device
        self._get_layouts, self._get_pipeline = cache(self._create_layouts), cache(self._create_pipeline)

    def execute(self, job: Job) -> list[bytes]:
        device, resources = self._device, {resource.name: resource for resource in job.resources}
        pass_binding_types = [
            tuple(_get_binding_type(binding, resources) for binding in gpu_pass.effective_bindings)
            for gpu_pass in job.passes
        ]
        pipelines = [
            self._get_pipeline(gpu_pass.shader, gpu_pass.vertex_shader, binding_types)
            for gpu_pass, binding_types in zip(job.passes, pass_binding_types, strict=True)
        ]
        written = job.storage_textures
        gpu_objects = {
            name: self._create_resource(resource, is_written=name in written) for name, resource in resources.items()
        }
        temporaries, encoder = list(gpu_objects.values()), device.create_command_encoder()
        for gpu_pass, binding_types, pipeline in zip(job.passes, pass_binding_types, pipelines, strict=True):
            uniforms = {
                uniform.name: self._create_buffer(uniform.data.ljust(16, b"\0")) for uniform in gpu_pass.uniforms
            }
            temporaries += uniforms.values()
            bind_group = self._create_bind_group(gpu_pass, binding_types, gpu_objects | uniforms)
            if gpu_pass.vertex_shader:
                temporaries.append(self._encode_draw(encoder, gpu_pass, pipeline, bind_group))
            else:
                _encode_dispatch(encoder, gpu_pass, pipeline, bind_group)
        readback_buffers = [self._encode_readback(encoder, resources[name], gpu_objects[name]) for name in job.read]
        device.queue.submit([encoder.finish()])
        outputs = [
            _read_buffer(readback_buffer, resources[name])
            for name, readback_buffer in zip(job.read, readback_buffers, strict=True)
        ]
        for gpu_object in (*temporaries, *readback_buffers):
            gpu_object.destroy()
        return outputs

    def _create_buffer(self, data: bytes) -> Any:
        return self._device.create_buffer_with_data(
            data=data, usage=_BUFFER_USAGE.STORAGE | _BUFFER_USAGE.UNIFORM | _BUFFER_USAGE.COPY_SRC
        )

    def _create_resource(self, resource: Resource, *, is_written: bool) -> Any:
        if resource.format == "buffer":
            return self._create_buffer(resource.expand_data())
        size = (resource.width, resource.height, 1)
        usage = (
            _TEXTURE_USAGE.STORAGE_BINDING | _TEXTURE_USAGE.COPY_SRC if is_written else _TEXTURE_USAGE.TEXTURE_BINDING
        )
        texture = self._device.create_texture(
            size=size, format=resource.webgpu_format, usage=usage | _TEXTURE_USAGE.COPY_DST
        )
        data_layout = {"bytes_per_row": resource.size // resource.height}
        self._device.queue.write_texture({"texture": texture}, resource.expand_data(), data_layout, size)
        return texture

    def _create_bind_group(self, gpu_pass: Pass, binding_types: BindingTypes, gpu_objects: dict[str, Any]) -> Any:
        entries = []
        for index, binding in enumerate(gpu_pass.effective_bindings):
            if binding.kind == "sampler":
                resource = self._device.create_sampler()
            elif binding.kind.endswith("texture"):
                resource = gpu_objects[binding.name].create_view()
            else:
                resource = gpu_objects[binding.name]
            entries.append({"binding": index, "resource": resource})
        return self._device.create_bind_group(
            layout=self._get_layouts(binding_types, bool(gpu_pass.vertex_shader))[0], entries=entries
        )

    def _encode_draw(self, encoder: Any, gpu_pass: Pass, pipeline: Any, bind_group: Any) -> Any:
        """Encode `gpu_pass` as a render pass, and return its render target for the caller to destroy."""
        target = self._device.create_texture(
            size=(*gpu_pass.grid, 1), format="r8unorm", usage=_TEXTURE_USAGE.RENDER_ATTACHMENT
        )
        attachment = {"view": target.create_view(), "load_op": "clear", "store_op": "discard"}
        render_pass = encoder.begin_render_pass(color_attachments=[attachment])
        render_pass.set_pipeline(pipeline)
        render_pass.set_bind_group(0, bind_group)
        render_pass.draw(3)
        render_pass.end()
        return target

    def _encode_readback(self, encoder: Any, resource: Resource, gpu_object: Any) -> Any:
        stride = _compute_row_stride(resource)
        readback_buffer = self._device.create_buffer(
            size=stride * resource.height, usage=_BUFFER_USAGE.MAP_READ | _BUFFER_USAGE.COPY_DST
        )
        if resource.format == "buffer":
            encoder.copy_buffer_to_buffer(gpu_object, 0, readback_buffer, 0, readback_buffer.size)
        else:
            encoder.copy_texture_to_buffer(
                {"texture": gpu_object}, {"buffer": readback_buffer, "bytes_per_row": stride}, gpu_object.size
            )
        return readback_buffer

    def _create_layouts(self, binding_types: BindingTypes, is_render_pass: bool) -> tuple[Any, Any]:
        """Return explicit bind group and pipeline layouts, because an automatic layout omits unused bindings."""
        stage = wgpu.ShaderStage.FRAGMENT if is_render_pass else wgpu.ShaderStage.COMPUTE
        entries = [
            {"binding": index, "visibility": stage, **build_layout_entry(*binding_type)}
            for index, binding_type in enumerate(binding_types)
        ]
        group_layout = self._device.create_bind_group_layout(entries=entries)
        return group_layout, self._device.create_pipeline_layout(bind_group_layouts=[group_layout])

    def _create_pipeline(self, shader: str, vertex_shader: str, binding_types: BindingTypes) -> Any:
        layout = self._get_layouts(binding_types, bool(vertex_shader))[1]
        if not vertex_shader:
            return self._device.create_compute_pipeline(layout=layout, compute=self._create_shader_stage(shader))
        fragment = self._create_shader_stage(shader) | {"targets": [{"format": "r8unorm"}]}
        return self._device.create_render_pipeline(
            layout=layout, vertex=self._create_shader_stage(vertex_shader), fragment=fragment
        )

    def _create_shader_stage(self, shader: str) -> dict[str, Any]:
        return {
            "module": self._device.create_shader_module(code=strip_subgroups_directive(shader)),
            "entry_point": "main",
        }


def _get_binding_type(binding: Binding, resources: dict[str, Resource]) -> tuple[str, str]:
    return binding.kind, resources[binding.name].webgpu_format if binding.kind == "storage-texture" else ""


def _encode_dispatch(encoder: Any, gpu_pass: Pass, pipeline: Any, bind_group: Any) -> None:
    compute_pass = encoder.begin_compute_pass()
    compute_pass.set_pipeline(pipeline)
    compute_pass.set_bind_group(0, bind_group)
    compute_pass.dispatch_workgroups(*gpu_pass.grid)
    compute_pass.end()


def _compute_row_stride(resource: Resource) -> int:
    row_bytes = resource.size // resource.height
    return row_bytes if resource.format == "buffer" else row_bytes + -row_bytes % _ROW_ALIGNMENT


def _read_buffer(readback_buffer: Any, resource: Resource) -> bytes:
    readback_buffer.map_sync(wgpu.MapMode.READ)
    data, row_bytes = readback_buffer.read_mapped(copy=False), resource.size // resource.height
    output = b"".join(
        data[start : start + row_bytes] for start in range(0, readback_buffer.size, _compute_row_stride(resource))
    )
    readback_buffer.unmap()
    return output
