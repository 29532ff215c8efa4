"""The configuration that a browser needs to load a library. assets/library.js reads it."""

import numpy as np
from msgspec import Struct

from .calls import build_library_job
from .job import LibraryJob
from .names import JAVASCRIPT, TFJS, Flags, Library
from .op_call import OpCall

# By default, TensorFlow.js forwards small tensors and short rows to the CPU, and rejects software drivers.
_TFJS_FLAGS: dict[str, Flags] = {
    "webgl": {
        "WEBGL_CPU_FORWARD": False,
        "TOPK_LAST_DIM_CPU_HANDOFF_SIZE_THRESHOLD": 0,
        "TOPK_K_CPU_HANDOFF_THRESHOLD": 2**30,
        "SOFTWARE_WEBGL_ENABLED": True,
    },
    "webgpu": {"WEBGPU_CPU_FORWARD": False},
}


class LibrarySetup(Struct, frozen=True, kw_only=True):
    library: str
    kind: str  # the library's kernel, or `js` for an adapter
    back_end: str  # the library's own name for the backend
    is_cpu: bool
    version: str = ""
    scripts: list[str] = []  # script source text
    addresses: dict[str, str] = {}  # URLs of an adapter, or of ONNX Runtime's WebAssembly files
    our_flags: Flags = {}  # nanproof's default flags; an older release may lack some
    flags: Flags = {}
    probe: LibraryJob | None = None  # identifies the device that the library opens, and serves as a health check


def get_native_backend_name(library: Library) -> str:
    return library.backend.partition("-")[0]


def get_default_flags(library: Library) -> Flags:
    if library.kernel != TFJS:
        return {}
    flags = _TFJS_FLAGS.get(get_native_backend_name(library), {})
    return flags | {"WEBGL_PACK": False} if library.backend == "webgl-unpacked" else flags


def build_library_setup(
    library: Library, version: str, scripts: list[str], urls: dict[str, str], flags: Flags
) -> LibrarySetup:
    ones = np.ones(8, np.float32)
    addition = OpCall("add", {"a": ones, "b": ones}, {}, {})
    return LibrarySetup(
        library=library.name,
        kind=JAVASCRIPT if library.path else library.kernel,
        back_end=get_native_backend_name(library),
        is_cpu=library.is_cpu_backend,
        version=version,
        scripts=scripts,
        addresses=urls,
        our_flags=get_default_flags(library),
        flags=flags,
        probe=None if library.path else build_library_job(library, [addition], "f32", uniform_shapes=False),
    )
