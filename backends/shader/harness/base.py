"""The language-independent part of a harness, which builds the shader and job that run a user's function."""

from abc import ABC, abstractmethod
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil

import numpy as np

from ...ir.arrays import Array, Shape
from ...job import UNWRITTEN_SENTINEL, Format, Job, Resource
from ..semantics.function_interface import FunctionInterface
from ..semantics.interface_variables import InterfaceVariable
from ..semantics.module import Symbol
from ..transform.rewriting import Edits, Renamer, rewrite_source
from .samples import HARNESS_PREFIX
from .user_code import UserCode

_QUADS_PER_ROW = 512
_FORMATS: dict[tuple[int, int], Format] = {(1, 4): "r32f", (4, 4): "rgba32f", (1, 2): "r16f", (4, 2): "rgba16f"}


@dataclass(frozen=True)
class Launch:
    """One dispatch or draw.

    The `values` of a sampled input have one row per sample, or one row that all samples share. The `values` of a
    texture have shape [height, width, 1 or 4].
    """

    values: Mapping[str, Array]  # by interface variable name
    sample_count: int = 0
    grid: Shape = ()  # for an entry point: the workgroup counts, or the width and height to draw


class Harness(ABC):
    def __init__(
        self,
        interface: FunctionInterface,
        supplied_inputs: Sequence[InterfaceVariable],
        results: Sequence[InterfaceVariable],
    ) -> None:
        """`supplied_inputs` are the inputs that each launch has values for."""
        self.interface, self.results = interface, results
        self.sampled_inputs = [variable for variable in interface.sampled_inputs if variable in supplied_inputs]
        self.renamer = Renamer(interface.reachability, self.is_reserved_name)

    def build_job(self, launches: Sequence[Launch]) -> Job:
        """Build the job for `launches`. They share one shader, so an input that varies in one is per-sample in all."""
        per_sample_names = {
            variable.name
            for variable in self.sampled_inputs
            for launch in launches
            if len(launch.values[variable.name]) > 1
        }
        return self._create_job([_broadcast_samples(launch, per_sample_names) for launch in launches], per_sample_names)

    @abstractmethod
    def _create_job(self, launches: Sequence[Launch], per_sample_names: Container[str]) -> Job:
        """Create the job. `per_sample_names` names the sampled inputs that have one row per sample."""

    @abstractmethod
    def decode_outputs(self, launches: Sequence[Launch], outputs: Sequence[bytes]) -> list[dict[str, Array]]:
        """Return the results of each launch, by interface variable name."""

    def is_reserved_name(self, name: str) -> bool:
        return name == "main" or name.startswith(HARNESS_PREFIX)

    @property
    def storage_type(self) -> type[np.generic]:
        """The scalar type of the job's outputs."""
        return np.float32

    @abstractmethod
    def build_edits(self) -> Edits: ...

    @cached_property
    def code(self) -> UserCode:
        interface = self.interface
        text = rewrite_source(interface.module, interface.reachability, self.renamer.prefix, self.build_edits())
        return UserCode(interface.title, [text], interface.validation_errors, interface.module.version)

    def format_root_name(self, variable: InterfaceVariable) -> str:
        """Return the harness's name for the shader variable that contains `variable`."""
        if variable.role == "result":
            return f"{HARNESS_PREFIX}result"
        if variable.symbol in self.interface.function.parameters:
            return self.format_argument_name(variable.symbol)
        return HARNESS_PREFIX + variable.name if variable.name.startswith("gl_") else self.renamer(variable.symbol.name)

    def format_argument_name(self, parameter: Symbol) -> str:
        return f"{HARNESS_PREFIX}argument{self.interface.function.parameters.index(parameter)}"

    def pair_with_root_names(self, variables: Sequence[InterfaceVariable]) -> list[tuple[InterfaceVariable, str]]:
        return [(variable, self.format_root_name(variable)) for variable in variables]


def _broadcast_samples(launch: Launch, names: Iterable[str]) -> Launch:
    values = launch.values
    rows = {name: np.broadcast_to(values[name], (launch.sample_count, *values[name].shape[1:])) for name in names}
    return replace(launch, values={**values, **rows})


def create_texture(name: str, texels: Array) -> Resource:
    height, width, channels = texels.shape
    return Resource(name, _FORMATS[channels, texels.itemsize], width, height, texels.tobytes())


def create_output_texture(name: str, width: int, height: int, channels: int) -> Resource:
    """Create an f32 output texture. The host narrows the values, as some drivers saturate stores to narrow formats."""
    return Resource(name, _FORMATS[channels, 4], width, height, np.float32(UNWRITTEN_SENTINEL).tobytes())


def compute_quad_grid(sample_count: int) -> tuple[int, int]:
    """Return a width and height at which each four consecutive samples form a 2×2 quad, which shares derivatives."""
    quad_count = ceil(sample_count / 4)
    return 2 * min(quad_count, _QUADS_PER_ROW), 2 * ceil(quad_count / _QUADS_PER_ROW)


def format_quad_sample_index(x: str, y: str) -> str:
    """Return an expression for the sample index of fragment (`x`, `y`) in the `compute_quad_grid` layout."""
    return f"(({y} >> 1u) * {_QUADS_PER_ROW} + ({x} >> 1u)) * 4 + ({y} & 1) * 2 + ({x} & 1)"


def unpack_quads(texels: Array) -> Array:
    """Convert `texels` in the `compute_quad_grid` layout to one row per sample."""
    height, width, channels = texels.shape
    return texels.reshape(height // 2, 2, width // 2, 2, channels).transpose(0, 2, 1, 3, 4).reshape(-1, channels)
