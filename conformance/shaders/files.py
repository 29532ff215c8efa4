"""Reads the files that a user's kernel names and includes, and bundles them so that it can run on any machine."""

import os
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from itertools import product
from pathlib import Path, PurePosixPath

from msgspec.structs import replace

from ...backends.errors import InputError
from ...backends.job import Language
from ...backends.shader.frontend.preprocess import Includer, Preprocessor
from ...backends.shader.frontend.tokens import MAX_SOURCE_LENGTH, ShaderError, Source
from ...reports.formatting import escape_unprintable
from ..cases.npy_files import is_npy_path, read_npy
from ..cases.text_files import read_text
from .kernel import UserKernel, parse_file_reference

# An untrusted case file or shader must not be able to copy arbitrary files into a report or a page.
SHADER_SUFFIXES: dict[Language, tuple[str, ...]] = {
    "wgsl": (".wgsl", ".wesl", ".tmpl", ".wgsl.js", ".wgsl.ts"),
    "glsl": (".glsl", ".frag", ".vert", ".comp", ".fs", ".vs", ".fsh", ".vsh", ".glsl.js", ".glsl.ts"),
}
_INCLUDED_SUFFIXES = (".h", ".inc", ".glslh", ".glslinc")
_OMITTED_SUFFIXES = ("", ".glsl", ".wgsl", ".glsl.js")  # as in three.js's `#include <common>`


def collect_sources(kernel: UserKernel, language: Language, files: Mapping[str, str]) -> tuple[list[Source], str]:
    """Return the prelude sources followed by the user's shader, and the name of the function to check."""

    def load_source(path: str) -> Source:
        if path not in files:
            raise InputError(f"the shader file {path} is not among the bundled files")
        return Source.from_text(_to_posix_path(path), files[path])

    shader = kernel.shaders[language]
    prelude = [load_source(path) for path in _list_prelude_files(kernel, language)]
    if file_reference := parse_file_reference(shader):
        return [*prelude, load_source(file_reference[0])], file_reference[1] or kernel.entry
    return [*prelude, Source.from_text(f"<{language}>", shader)], kernel.entry


def create_bundled_includer(files: Mapping[str, str]) -> Includer:
    def resolve_include(source: Source, name: str) -> Source:
        for keys in zip(*(_build_include_keys(source, name + suffix) for suffix in _OMITTED_SUFFIXES), strict=True):
            for key in keys:
                if key in files:
                    return Source.from_text(key, files[key])
        raise InputError(f"the included file {name[:100]} is not among the bundled files")

    return resolve_include


def _build_include_keys(includer: Source, name: str) -> tuple[str, str]:
    """Return the qualified and bare keys of an included file. The qualified key resolves name collisions.

    Bundling by key keeps the user's absolute paths private.
    """
    return f"{includer.name}/{_to_posix_path(name)}", PurePosixPath(_to_posix_path(name)).name


def _to_posix_path(path: str) -> str:
    return path.replace("\\", "/")


def _list_prelude_files(kernel: UserKernel, language: Language) -> list[str]:
    other_suffixes = SHADER_SUFFIXES["glsl" if language == "wgsl" else "wgsl"]
    return [path for path in kernel.with_files if len(kernel.shaders) == 1 or not path.lower().endswith(other_suffixes)]


class IncludeResolver:
    """Reads files into `files`, relative to `directory`. Unless `trusted`, a shader path needs a shader suffix."""

    def __init__(self, directory: Path, bundled_files: Mapping[str, str], *, trusted: bool) -> None:
        self.files, self._bundled_files = dict(bundled_files), bundled_files
        self._base_directory, self._trusted = directory, trusted
        self._resolved_paths: dict[str, Path] = {}

    def read_kernel_files(self, kernel: UserKernel) -> None:
        for _, value in kernel.set:
            if value not in dict(kernel.files):
                self.read_array_file(value)
        for language, shader in kernel.shaders.items():
            file_reference = parse_file_reference(shader)
            paths = [*_list_prelude_files(kernel, language), *([file_reference[0]] if file_reference else [])]
            for path in paths:
                self._read_shader(path, language)
            directories = [
                self._resolved_paths[_to_posix_path(path)].parent
                for path in paths
                if _to_posix_path(path) in self._resolved_paths
            ]
            include_directories = [self._resolve_include_directory(directory) for directory in kernel.include]
            include = partial(
                self._resolve_include, language, include_directories, [*directories, *include_directories]
            )
            preprocessor = Preprocessor(language, dict(kernel.defines), include)
            with suppress(ShaderError):  # reported later, as a failure of the kernel's cases
                for source in collect_sources(kernel, language, self.files)[0]:
                    preprocessor.read(source)

    def read_array_file(self, value: object) -> None:
        if is_npy_path(value) and value not in self.files:
            self.files[value] = read_npy(self._base_directory / _to_posix_path(value))

    def _read_shader(self, path: str, language: Language) -> None:
        if path in self.files:
            return
        suffixes = SHADER_SUFFIXES[language]
        if not self._trusted and not path.lower().endswith((*suffixes, *_INCLUDED_SUFFIXES)):
            raise InputError(
                f"{language} must be an expression in a, b and c, or a file whose name ends in "
                f"{' or '.join(suffixes)}, not {path[:100]!r}"
            )
        self._resolved_paths[_to_posix_path(path)] = self._base_directory / _to_posix_path(path)
        self.files[path] = read_text(self._base_directory / _to_posix_path(path), MAX_SOURCE_LENGTH)

    def _resolve_include_directory(self, name: str) -> Path:
        directory = self._base_directory / _to_posix_path(name)
        if not os.path.isdir(directory) and not self._bundled_files:
            raise InputError(f"the include path {name[:200]} is not a directory")
        return directory

    def _resolve_include(
        self,
        language: Language,
        search_directories: list[Path],
        allowed_directories: list[Path],
        source: Source,
        name: str,
    ) -> Source:
        with suppress(InputError):
            return create_bundled_includer(self._bundled_files)(source, name)
        source_directories = [self._resolved_paths[source.path].parent] if source.path in self._resolved_paths else []
        for directory, suffix in product([*source_directories, *search_directories], _OMITTED_SUFFIXES):
            path = directory / _to_posix_path(name + suffix)
            if "\0" not in name and os.path.isfile(path):
                _require_includable(path, name, language, allowed_directories)
                return self._bundle_file(path, _build_include_keys(source, name + suffix))
        raise InputError(f"#include cannot find {name[:100]}. Add its directory with -I")

    def _bundle_file(self, path: Path, keys: tuple[str, str]) -> Source:
        text = read_text(path, MAX_SOURCE_LENGTH)
        for key in reversed(keys):
            if self.files.setdefault(key, text) == text:
                self._resolved_paths.setdefault(key, path)
                return Source.from_text(key, text)
        raise InputError(f"two different files are included as {keys[0]}. Rename one")


def _require_includable(path: Path, name: str, language: Language, directories: list[Path]) -> None:
    real_path = path.resolve()
    if not any(real_path.is_relative_to(directory.resolve()) for directory in directories):
        raise InputError(
            f"#include may not read {name[:100]}, which is outside the include directories. Add its directory with -I"
        )
    suffixes = (*SHADER_SUFFIXES[language], *_INCLUDED_SUFFIXES)
    if not real_path.name.lower().endswith(suffixes):
        raise InputError(f"#include may not read {name[:100]}: a shader's name ends in {' or '.join(suffixes)}")


def bundle_kernel_files(kernel: UserKernel) -> UserKernel:
    """Return `kernel`, from the command line or Python, with its files bundled and named without their directories."""
    include_resolver = IncludeResolver(Path(), dict(kernel.files), trusted=True)
    include_resolver.read_kernel_files(kernel)
    files = include_resolver.files

    def bundle_file(path: str) -> str:
        name = escape_unprintable(PurePosixPath(_to_posix_path(path)).name).replace("\\", "_")
        if parse_file_reference(name) != (name, ""):  # the bare name would parse as an expression
            name = f"./{name}"
        text = include_resolver.files[path]
        while files.get(name, text) != text:
            name = f"other/{name}"
        files[name] = text
        return name

    def bundle_shader(shader: str | None) -> str | None:
        file_reference = parse_file_reference(shader) if shader else None
        return ":".join(filter(None, [bundle_file(file_reference[0]), file_reference[1]])) if file_reference else shader

    referenced_paths = {*kernel.with_files, *(value for _, value in kernel.set if is_npy_path(value))}
    referenced_paths |= {
        file_reference[0] for file_reference in map(parse_file_reference, kernel.shaders.values()) if file_reference
    }
    files = {key: text for key, text in files.items() if key not in referenced_paths or "/" not in _to_posix_path(key)}
    bundled_kernel = replace(
        kernel,
        wgsl=bundle_shader(kernel.wgsl),
        glsl=bundle_shader(kernel.glsl),
        with_files=tuple(map(bundle_file, kernel.with_files)),
        set=tuple((name, bundle_file(value) if is_npy_path(value) else value) for name, value in kernel.set),
        include=(),
    )
    return replace(bundled_kernel, files=tuple(files.items()))
