"""The binary encoding of jobs for a browser. assets/bundle.js decodes it.

A bundle is the 4-byte length of a JSON manifest, the manifest, and a heap. The manifest is a list of jobs in
which each shader and each `data` is a span of the heap, so that data shared between jobs is stored once.
"""

from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec.structs import asdict

from ..job import Job, Pass, Resource, Uniform


class _Heap(dict[bytes, tuple[int, int]]):
    size = 0

    def __missing__(self, data: bytes) -> tuple[int, int]:
        self[data] = span = (self.size, self.size + len(data))
        self.size += len(data)
        return span


def encode_bundle(jobs: Iterable[Job]) -> bytes:
    heap = _Heap()

    def encode_data_item(item: Resource | Uniform) -> dict[str, Any]:
        return asdict(item) | {"data": heap[item.data]}

    def encode_pass(gpu_pass: Pass) -> dict[str, Any]:
        return asdict(gpu_pass) | {
            "shader": heap[gpu_pass.shader.encode()],
            "vertex_shader": heap[gpu_pass.vertex_shader.encode()],
            "uniforms": list(map(encode_data_item, gpu_pass.uniforms)),
            "bindings": gpu_pass.effective_bindings,
        }

    def encode_job(job: Job) -> dict[str, Any]:
        return asdict(job) | {
            "resources": list(map(encode_data_item, job.resources)),
            "passes": list(map(encode_pass, job.passes)),
            "setup": list(map(encode_pass, job.setup)),
        }

    manifest = msgspec.json.encode(list(map(encode_job, jobs)))
    return b"".join([len(manifest).to_bytes(4, "little"), manifest, *heap])


def get_output_sizes(job: Job) -> list[int]:
    """Return the byte size of each output in `job.read`. A browser returns the outputs concatenated."""
    sizes = {resource.name: resource.size for resource in job.resources}
    return [sizes[name] for name in job.read]
