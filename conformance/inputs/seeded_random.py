"""A seeded PRNG that uses only raw bits and exact arithmetic, so it is identical across machines and numpy versions."""

import zlib

import numpy as np

from ...backends.ir.arrays import Array


class SeededRandom:
    def __init__(self, seed: str) -> None:
        self._bit_generator = np.random.PCG64(zlib.crc32(seed.encode()))

    def sample_uint32(self, count: int) -> Array:
        return np.asarray(self._bit_generator.random_raw(count // 2 + 1), "<u8").view("<u4")[:count]

    def sample_uniform(self, count: int) -> Array:
        """Sample `count` floats in [0, 1)."""
        return self.sample_uint32(count) * 2.0**-32

    def sample_integers(self, upper_bound: int, count: int) -> Array:
        return self.sample_uint32(count) % np.uint32(upper_bound)

    def sample_rows(self, rows: Array, count: int) -> Array:
        return np.asarray(rows[self.sample_integers(len(rows), count)])

    def sample_log_uniform(self, min_exponent: int, max_exponent: int, count: int) -> Array:
        """Sample `count` floats of either sign, with binary exponents uniform in min_exponent..max_exponent."""
        exponents = self.sample_integers(max_exponent - min_exponent + 1, count).astype(np.int32) + min_exponent
        mantissas = self.sample_uniform(count) * 2 - 1
        return np.asarray(np.ldexp(mantissas + np.copysign(1, mantissas), exponents))
