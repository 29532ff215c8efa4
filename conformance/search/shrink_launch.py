"""Simplifies the input values of one launch of a user's code. The shapes are the user's, and do not change."""

from collections.abc import Callable

import numpy as np

from ...backends.ir.arrays import Array, as_bits
from ..cases.case import Case
from ..shaders.launch_case import LaunchCase
from ..shaders.plan import LaunchInputs
from .shrink import SHRINK_CANDIDATES, BaseShrinker

_MAX_VALUES_TO_SIMPLIFY = 24


class LaunchShrinker(BaseShrinker):
    """Keeps each value in its input domain. A NaN is replaced only if the failure reproduces without it."""

    def __init__(self, case: LaunchCase, is_interesting: Callable[[Case], bool]) -> None:
        super().__init__(case, is_interesting)
        self._launch_case = case

    @property
    def _values(self) -> LaunchInputs:
        assert isinstance(self.case, LaunchCase)
        return self.case.get_launch_inputs()[0]

    def shrink(self) -> None:
        if self.case.get_invocations()[0].expect is not None:  # `expect` is valid only for the original inputs
            return
        for name, values in self._values.items():
            if values.dtype.kind != "f":
                continue
            if values.size > _MAX_VALUES_TO_SIMPLIFY:
                self._fill_range(name, 0, values.size, self._choose_fill_value(name, values))
                continue
            for index in range(values.size):
                for value in SHRINK_CANDIDATES:
                    if self._values[name].flat[index] in (0, value) or self._try_fill(name, index, index + 1, value):
                        break

    def _choose_fill_value(self, name: str, values: Array) -> float:
        allowed = (x for x in SHRINK_CANDIDATES if self._launch_case.plan.is_in_domain(name, np.full_like(values, x)))
        return next(allowed, float(values.flat[0]))

    def _fill_range(self, name: str, start: int, end: int, value: float) -> None:
        """Set elements `start:end` of input `name` to `value`. If the failure disappears, recurse on each half."""
        if not self._try_fill(name, start, end, value) and end - start > 1 and not self.exceeded_limit:
            self._fill_range(name, start, (start + end) // 2, value)
            self._fill_range(name, (start + end) // 2, end, value)

    def _try_fill(self, name: str, start: int, end: int, value: float) -> bool:
        updated = np.array(self._values[name], order="C")
        updated.reshape(-1)[start:end] = value
        if np.array_equal(as_bits(updated), as_bits(self._values[name])):
            return True
        if not self._launch_case.plan.is_in_domain(name, updated):
            return False
        return self._try_case(self._launch_case.with_launches([self._values | {name: updated}]))
