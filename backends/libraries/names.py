"""Parses the values of `--library` and `--library-flag`. Reads no files, and has few imports."""

import re
from collections.abc import Sequence
from pathlib import PurePath

from msgspec import Struct

from ..errors import InputError, create_unknown_name_error

TFJS, ORT_WEB, ORT, TORCH, TORCH_COMPILE = "tfjs", "onnxruntime-web", "onnxruntime", "torch", "torch-compile"
PYTHON, JAVASCRIPT = "python", "js"  # the targets of adapters

TITLES = {
    TFJS: "TensorFlow.js",
    ORT_WEB: "onnxruntime-web",
    ORT: "ONNX Runtime",
    TORCH: "PyTorch",
    TORCH_COMPILE: "PyTorch",
}
# The backends of the other libraries are queried at run time.
_BACKENDS = {TFJS: ("webgl", "webgl-unpacked", "webgpu", "cpu"), ORT_WEB: ("webgpu", "webgpu-jsep", "wasm")}
_ADAPTER_TARGETS = {".py": PYTHON, ".js": JAVASCRIPT, ".mjs": JAVASCRIPT}
_RESERVED_KERNEL_NAMES = (*TITLES, "native", "portable", "user")
_CPU_FORWARDING_FLAGS = ("WEBGL_CPU_FORWARD", "WEBGPU_CPU_FORWARD")

Flags = dict[str, bool | float]


class Library(Struct, frozen=True):
    """One backend of one library. In a case id, `kernel` is the kernel and `backend` is the target."""

    kernel: str
    backend: str
    path: str = ""  # the adapter's path, as given on the command line

    @property
    def name(self) -> str:
        return f"{self.kernel}:{self.backend}"

    @property
    def argument(self) -> str:
        """The value of `--library` that selects this library."""
        return self.path or self.name

    @property
    def title(self) -> str:
        return PurePath(self.path).name if self.path else TITLES[self.kernel]

    @property
    def is_in_browser(self) -> bool:
        return self.kernel in (TFJS, ORT_WEB) or (bool(self.path) and self.backend == JAVASCRIPT)

    @property
    def is_tfjs_webgl(self) -> bool:
        return self.kernel == TFJS and self.backend.startswith("webgl")

    @property
    def is_cpu_backend(self) -> bool:
        """Whether this is the reference backend that the library's other backends are compared with."""
        return self.backend in ("cpu", "wasm") and self.kernel != TORCH_COMPILE


def parse_library(text: str) -> Library:
    path = PurePath(text.strip())
    if path.suffix.lower() in _ADAPTER_TARGETS and path.name.lower() != "tensorflow.js":
        return _parse_adapter(text.strip(), path)
    kernel, _, backend = text.strip().lower().partition(":")
    if kernel not in TITLES:
        raise InputError(
            f"{create_unknown_name_error('library', kernel, TITLES)} An adapter of your own is a .py or .js file."
        )
    if kernel == ORT:
        backend = normalize_provider_name(backend)
    known_backends = _BACKENDS.get(kernel)
    if not backend:
        examples = ", ".join(f"{kernel}:{name}" for name in known_backends or ("cpu", "cuda"))
        raise InputError(f"--library {kernel} needs a back end, as in {examples}")
    if known_backends and backend not in known_backends:
        raise InputError(f"{TITLES[kernel]} has no back end {backend!r}. It has: {', '.join(known_backends)}.")
    if not known_backends and not re.fullmatch(r"\w{1,40}(:\d{1,3})?", backend, re.ASCII):
        raise InputError(f"invalid back end name {backend!r}. Use a name such as {kernel}:cpu")
    return Library(kernel, backend)


def _parse_adapter(text: str, path: PurePath) -> Library:
    if path.stem.lower() in _RESERVED_KERNEL_NAMES:
        raise InputError(f"the adapter name {path.stem} is reserved in case ids. Rename {text}")
    if not re.fullmatch(r"[^\s:]{1,60}", path.stem) or not path.stem.isprintable():
        raise InputError(
            f"an adapter's name is part of case ids, so it must have 1 to 60 printable characters, "
            f"with no space or colon: {text!r}"
        )
    return Library(path.stem, _ADAPTER_TARGETS[path.suffix.lower()], text)


def normalize_provider_name(provider: str) -> str:
    """Return the short name of `provider`, such as `cuda` for CUDAExecutionProvider."""
    return provider.lower().removesuffix("executionprovider")


def parse_libraries(texts: Sequence[str]) -> list[Library]:
    libraries: dict[str, Library] = {}
    for library in map(parse_library, texts):
        existing = libraries.setdefault(library.name.lower(), library)
        if PurePath(existing.path) != PurePath(library.path):
            raise InputError(f"{existing.path} and {library.path} would give their cases the same ids. Rename one.")
    return list(libraries.values())


def is_library_case(kernel: str, target: str) -> bool:
    """Return whether a case id with this `kernel` and `target` belongs to a library or an adapter."""
    return kernel.lower() in TITLES or target.lower() in _ADAPTER_TARGETS.values()


def parse_flags(texts: Sequence[str]) -> Flags:
    """Parse `NAME=VALUE` strings as TensorFlow.js flags. A value is true, false or a number."""
    flags: Flags = {}
    for text in texts:
        match = re.fullmatch(r"(\w{1,80})\s*=\s*(true|false|-?\d{1,15}(?:\.\d{1,15})?)", text.strip(), re.I | re.A)
        if not match:
            raise InputError(f"--library-flag takes NAME=true, NAME=false or NAME=NUMBER, not {text!r}")
        name, value = match[1].upper(), match[2].lower()
        if name in _CPU_FORWARDING_FLAGS and value not in ("false", "0"):
            raise InputError(f"{name} must be false: otherwise, results computed on the CPU are reported for the GPU")
        flags[name] = value == "true" if value.isalpha() else float(value)
    return dict(sorted(flags.items()))


def filter_flags(library: Library, flags: Flags) -> Flags:
    """Return the `flags` that apply to `library`, without those specific to other TensorFlow.js backends."""
    patterns_by_backend = {"webgl": r".*WEBGL|TOPK_|CPU_HANDOFF_", "webgpu": r"WEBGPU"}
    excluded_patterns = [
        pattern for backend, pattern in patterns_by_backend.items() if not library.backend.startswith(backend)
    ]
    if library.kernel != TFJS:
        return {}
    return {
        name: value
        for name, value in flags.items()
        if not any(re.match(excluded_pattern, name) for excluded_pattern in excluded_patterns)
    }


def format_flags(flags: Flags) -> list[str]:
    return [f"{name}={str(value).lower().removesuffix('.0')}" for name, value in flags.items()]
