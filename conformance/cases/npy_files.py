"""Reads and writes .npy files, which are passed around as base64 text and never unpickled."""

import io
from base64 import b64decode, b64encode
from math import prod
from pathlib import Path
from tokenize import TokenError
from typing import TypeGuard

import numpy as np

from ...backends.errors import InputError
from ...backends.ir.arrays import Array
from ...backends.ir.program import MAX_RANK

MAX_NPY_BYTES = 2**27


def is_npy_path(text: object) -> TypeGuard[str]:
    return isinstance(text, str) and text.strip().lower().endswith(".npy")


def read_npy(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_NPY_BYTES + 1)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
    if len(data) > MAX_NPY_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_NPY_BYTES >> 20} MiB")
    text = b64encode(data).decode()
    decode_npy(text, path.name)
    return text


def encode_npy(array: Array) -> str:
    file = io.BytesIO()
    np.save(file, array, allow_pickle=False)
    return b64encode(file.getvalue()).decode()


def decode_npy(text: str, name: str) -> Array:
    """Decode base64 .npy `text`. The header is validated first, as its shape could exceed the available memory."""
    try:
        file = io.BytesIO(b64decode(text, validate=True))
        is_version_1 = np.lib.format.read_magic(file) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if is_version_1 else np.lib.format.read_array_header_2_0
        shape, is_fortran, dtype = read_header(file)
    except (ValueError, SyntaxError, TokenError, RecursionError):
        raise InputError(f"{name} is not a .npy file. Write one with numpy.save") from None
    if dtype.kind not in "fiub":
        raise InputError(f"{name} holds {dtype}, and not real numbers. nanproof never unpickles a file")
    if len(shape) > MAX_RANK or min(shape, default=1) < 1:
        raise InputError(f"{name} has the shape {list(shape)}: it must be non-empty, with at most {MAX_RANK} axes")
    data = file.read()
    if len(data) < prod(shape) * dtype.itemsize:
        raise InputError(f"{name} is truncated: it has fewer values than its shape, {list(shape)}")
    array = np.frombuffer(data, dtype, prod(shape)).reshape(shape, order="F" if is_fortran else "C")
    return np.array(array, dtype.newbyteorder("="), order="C")
