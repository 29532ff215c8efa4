"""Runs GLSL jobs on headless desktop OpenGL through moderngl, as GLSL ES 3.00 if the driver supports it."""

import sys
from functools import cache
from typing import Any

import moderngl

from ...reports.device import Device
from ..job import TEXEL_LAYOUTS, Job, Pass, Reply, Resource, create_out_of_memory_reply
from .base import GL_INTERFACE, DeviceEnumeration, is_software
from .desktop_glsl import DESKTOP_VERSION, ES_VERSION, PACKING_EXTENSION, convert_to_version
from .ids import build_device_id

_INTERFACE = {"linux": "EGL", "win32": "WGL", "darwin": "CGL"}.get(sys.platform, "GLX")
_GL_ERROR_FLAG_COUNT = 8
_MAX_EGL_DEVICES = 64
_COLOR_LOGIC_OP = 0x0BF2


class GlDriver:
    def __init__(self) -> None:
        self._contexts: dict[int, Any] = {}
        self._framebuffer: Any = None
        self._get_vertex_array = cache(self._compile_program)

    def enumerate_devices(self) -> DeviceEnumeration:
        enumeration = DeviceEnumeration()
        for index in range(_MAX_EGL_DEVICES if _INTERFACE == "EGL" else 1):
            try:
                self._contexts[index] = _create_context(index)
            except Exception as error:  # glcontext raises no narrower type
                if "requested device index" in str(error):
                    break
                if str(error) not in enumeration.errors:
                    enumeration.errors.append(str(error))
            else:
                enumeration.devices[index] = _describe_context(self._contexts[index])
        return enumeration

    def open(self, index: int) -> Device:
        self._context = self._contexts.get(index) or _create_context(index)
        self._context.__enter__()
        self._version = _select_version_directive(self._context)
        info = _describe_context(self._context)
        if "llvmpipe" in info.name:
            # The default logic op copies, which changes no value. But with one enabled, llvmpipe compiles each
            # shader once, not twice: 2.8 s becomes 2.3 s for 100 shaders.
            self._context.enable_direct(_COLOR_LOGIC_OP)
        # Clear the errors from moderngl's queries of limits that older OpenGL lacks, or the first job would fail.
        for _ in range(_GL_ERROR_FLAG_COUNT):
            if self._context.error == "GL_NO_ERROR":
                break
        return info

    def run(self, job: Job) -> Reply:
        passes = [*job.setup, *job.passes]
        try:
            vertex_arrays = [self._get_vertex_array(gpu_pass.vertex_shader, gpu_pass.shader) for gpu_pass in passes]
        except moderngl.Error as error:
            lines = [line for line in str(error).splitlines() if line.strip("= ") and "warning" not in line]
            return Reply("rejected", message="\n".join(lines))
        textures = {resource.name: self._create_texture(resource) for resource in job.resources}
        try:
            error_code = self._context.error
            if error_code == "GL_OUT_OF_MEMORY":
                return create_out_of_memory_reply(job)
            for gpu_pass, vertex_array in zip(passes, vertex_arrays, strict=True):
                self._draw_pass(gpu_pass, vertex_array, textures)
            outputs = [textures[name].read() for name in job.read]
        finally:
            for texture in textures.values():
                texture.release()
        if error_code != "GL_NO_ERROR" or (error_code := self._context.error) != "GL_NO_ERROR":
            raise RuntimeError(f"OpenGL reported {error_code}")
        return Reply("ok", outputs)

    def _compile_program(self, vertex_shader: str, shader: str) -> Any:
        sources = [convert_to_version(source, self._version) for source in (vertex_shader, shader)]
        return self._context.vertex_array(self._context.program(*sources), [])

    def _create_texture(self, resource: Resource) -> Any:
        components, dtype = TEXEL_LAYOUTS[resource.format]
        texture = self._context.texture(
            (resource.width, resource.height), components, resource.expand_data(), dtype=dtype
        )
        texture.filter = (moderngl.NEAREST, moderngl.NEAREST)  # LINEAR, the default, spreads NaN to adjacent texels
        return texture

    def _draw_pass(self, gpu_pass: Pass, vertex_array: Any, textures: dict[str, Any]) -> None:
        program = vertex_array.program
        for unit, name in enumerate(gpu_pass.inputs):
            textures[name].use(unit)
            if sampler := program.get(f"in{unit}", None):
                sampler.value = unit
        for uniform in gpu_pass.uniforms:
            if member := program.get(uniform.name, None):
                member.write(uniform.data[: member.array_length * member.element_size])
        # moderngl rebinds the current framebuffer when it creates another, so release `previous` only afterwards.
        previous, self._framebuffer = self._framebuffer, self._context.framebuffer([textures[gpu_pass.output]])
        self._framebuffer.use()
        if previous:
            previous.release()
        vertex_array.render(
            moderngl.POINTS if gpu_pass.primitive == "points" else moderngl.TRIANGLES, vertices=gpu_pass.grid[0]
        )


def _create_context(index: int) -> Any:
    # Pass sonames, not paths, so that the dynamic loader uses its normal search path.
    egl: dict[str, Any] = {"backend": "egl", "device_index": index, "libgl": "libGL.so.1", "libegl": "libEGL.so.1"}
    return moderngl.create_context(standalone=True, require=330, **(egl if _INTERFACE == "EGL" else {}))


def _select_version_directive(context: Any) -> str:
    supports_es = context.version_code >= 430 or "GL_ARB_ES3_compatibility" in context.extensions
    return ES_VERSION if supports_es else DESKTOP_VERSION


def _describe_context(context: Any) -> Device:
    info, version = context.info, _select_version_directive(context)
    return Device(
        id=build_device_id(info["GL_VENDOR"], info["GL_RENDERER"], "opengl"),
        name=info["GL_RENDERER"],
        api="opengl",
        driver=info["GL_VERSION"],
        software=is_software(info["GL_RENDERER"]),
        language="glsl",
        features=["pack-half"] if version == ES_VERSION or PACKING_EXTENSION in context.extensions else [],
        limits={
            "max-texture-size": info["GL_MAX_TEXTURE_SIZE"],
            "max-texture-image-units": info["GL_MAX_TEXTURE_IMAGE_UNITS"],
        },
        details={"library": f"moderngl {vars(moderngl)['__version__']}", "glsl": version, GL_INTERFACE: _INTERFACE},
    )
