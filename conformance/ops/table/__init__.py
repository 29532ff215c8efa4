"""The op table. Importing a module of this package registers its ops in `OPS`."""

from ....backends.errors import create_unknown_name_error
from ..op import Op
from .registry import OPS

# isort: off
# Cases run in this order, and a page's results file depends on the order.
from . import activations, arithmetic, comparisons, graphics, idioms, movement, powers  # noqa: F401
from . import reductions, norms, softmaxes, trigonometry, windows, attention, sorting  # noqa: F401

__all__ = ["OPS", "find_op"]


def find_op(name: str) -> Op:
    key = name.strip().lower()
    if key not in OPS:
        raise create_unknown_name_error("op", name, OPS)
    return OPS[key]
