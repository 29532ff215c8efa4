"""The startup parameters of a library's worker process. This module has few imports, so workers can start early."""

import msgspec
from msgspec import Struct

from .names import Flags, Library


class LibraryRequest(Struct, frozen=True):
    library: Library
    flags: Flags = {}
    device_filters: list[str] = []  # the values of --device

    @property
    def driver_argument(self) -> str:
        """This request, encoded as the `driver` argument of DriverProcess."""
        return f"library {msgspec.json.encode(self).decode()}"
