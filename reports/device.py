"""The description of a device. Drivers produce it and reports store it, so `backends` imports this one module."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Literal

from msgspec import Meta, Struct

NonEmptyString = Annotated[str, Meta(min_length=1)]
Ordinal = Annotated[int, Meta(ge=1, le=100_000)]


class Device(Struct, frozen=True, kw_only=True):
    """One GPU through one API."""

    id: NonEmptyString  # vendor, model and API, with no version, so that it survives a driver upgrade
    name: str
    api: str
    driver: str
    software: bool
    language: Literal["wgsl", "glsl", ""]  # empty for a library that exposes no shaders
    library: str = ""  # the library and its backend, as in tfjs:webgl, if cases run through one
    ordinal: Ordinal = 1  # identical cards share an id, and are numbered from 1
    features: list[str] = []
    limits: dict[str, int] = {}
    details: dict[str, str] = {}  # such as the GLSL version line, or the browser

    @property
    def backend(self) -> str:
        """The `required_backend` of the cases that this device can run."""
        return self.library or self.language

    def is_same_as(self, other: "Device") -> bool:
        return (self.name, self.api, self.driver) == (other.name, other.api, other.driver)

    def describe_missing_capabilities(self, features: Iterable[str], limits: Mapping[str, int]) -> str:
        """Return the required `features` and `limits` that the device lacks, or an empty string."""
        missing = [f"needs the feature {feature}" for feature in features if feature not in self.features]
        missing += [
            f"needs {limit} of {required:,}, and the device offers {self.limits[limit]:,}"
            for limit, required in limits.items()
            if self.limits.get(limit, required) < required
        ]
        return "; ".join(missing)
