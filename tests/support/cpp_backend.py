"""Compiles and runs GLSL jobs as C++ with -ffast-math, to approximate Metal's fast-math optimizations."""

import ctypes
import re
import subprocess
from pathlib import Path

from nanproof.backends.job import Reply

_PRELUDE_PATH = Path(__file__).with_name("cpp_backend.h")


def _translate_shader(shader_index, shader):
    text = re.sub(r"^(#version|precision) .*", "", shader, flags=re.MULTILINE)
    declarations = re.findall(r"^uniform (?:highp )?\w+ (.*);", text, re.MULTILINE)
    uniforms = [name.partition("[")[0] for names in declarations for name in names.split(", ")]
    text = re.sub(r"^(uniform|out) (highp )?", "", text, flags=re.MULTILINE)
    text = re.sub(r"\b(\d+\.\d*(e[-+]?\d+)?|\d+e[-+]?\d+)", r"\1f", text)  # unsuffixed literals are doubles in C++
    uniform_lookups = "".join(f'if (!strcmp(name, "{name}")) return &{name};' for name in uniforms)
    return f"""namespace shader{shader_index} {{
{text}
extern "C" void *uniform{shader_index}(const char *name) {{ {uniform_lookups} return 0; }}
extern "C" void draw{shader_index}(sampler2D *target) {{ draw(*target, main, color); }}
}}"""


class _Texture(ctypes.Structure):
    _fields_ = (("texels", ctypes.c_void_p), ("width", ctypes.c_int), ("height", ctypes.c_int))


def _compile_shared_library(compiler, build_directory):
    def run_compiler(*arguments):
        subprocess.run([compiler, "-w", "-fPIC", *arguments], cwd=build_directory, check=True)

    flags, source = ["-O2", "-ffast-math", "-fwrapv"], "shaders.cpp"
    if "clang" in compiler:
        # Clang 17+ marks float parameters and return values nofpclass(nan inf), which breaks even a function that
        # builds NaN or Inf from bits. Strip that attribute and keep the other fast-math flags.
        run_compiler(*flags, "-S", "-emit-llvm", "-Xclang", "-disable-llvm-passes", source)
        source = build_directory / "shaders.ll"
        source.write_text(re.sub(r"nofpclass\(.*?\)", "", source.read_text()))
    run_compiler(*flags, "-c", source)
    # Link without -ffast-math, which would make this process flush subnormals once it loads the library.
    run_compiler("-shared", "shaders.o", "-o", "shaders.so")


def run_with_fast_math(jobs, compiler, build_directory):
    """Run `jobs` and return a `Reply` for each. Every texture must have one 32-bit value per texel."""
    shaders = list(dict.fromkeys(render_pass.shader for job in jobs for render_pass in job.passes))
    namespaces = [_translate_shader(shader_index, shader) for shader_index, shader in enumerate(shaders)]
    (build_directory / "shaders.cpp").write_text("\n".join([_PRELUDE_PATH.read_text(), *namespaces]))
    _compile_shared_library(compiler, build_directory)
    library = ctypes.CDLL(str(build_directory / "shaders.so"))
    return [_run_job(job, library, shaders) for job in jobs]


def _run_job(job, library, shaders):
    texels = {
        resource.name: ctypes.create_string_buffer(resource.expand_data(), resource.size) for resource in job.resources
    }
    textures = {
        resource.name: _Texture(ctypes.addressof(texels[resource.name]), resource.width, resource.height)
        for resource in job.resources
    }
    for render_pass in job.passes:
        shader_index = shaders.index(render_pass.shader)
        get_uniform_address = library[f"uniform{shader_index}"]
        get_uniform_address.restype = ctypes.c_void_p
        values = {f"in{unit}": bytes(textures[name]) for unit, name in enumerate(render_pass.inputs)}
        values |= {uniform.name: uniform.data for uniform in render_pass.uniforms}
        for name, data in values.items():
            ctypes.memmove(get_uniform_address(name.encode()), data, len(data))
        library[f"draw{shader_index}"](ctypes.byref(textures[render_pass.output]))
    return Reply("ok", [texels[name].raw for name in job.read])
