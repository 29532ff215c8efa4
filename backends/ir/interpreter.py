"""Evaluates an expression tree with numpy, under strict IEEE 754 or under device models."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from .arrays import INT_MAX, INT_MIN, Array, Shape, cast_float_constant
from .model import BuiltinFunction, DeviceModel
from .program import WORKGROUP_SIZE
from .tree import Expr, Function, Iteration


def _evaluate_select(condition: Array, if_true: Array, if_false: Array) -> Array:
    return np.where(condition, if_true, if_false)


def _compute_length(*components: Array) -> Array:
    return np.asarray(np.sqrt(sum(c * c for c in components)))


def _to_int(x: Array) -> Array:
    """Convert `x` to int32, saturating, with NaN as 0. numpy alone gives CPU-dependent results for those cases."""
    if x.dtype.kind == "f":
        x = np.clip(np.where(np.isnan(x), 0, x).astype(np.float64), INT_MIN, INT_MAX)
    return x.astype(np.int32)


# The reference builtins, which follow numpy's semantics.
IEEE_BUILTINS: dict[str, Callable[..., Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "//": np.floor_divide,
    "%": np.remainder,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
    "negate": np.negative,
    "not": np.logical_not,
    "&": np.bitwise_and,
    "|": np.bitwise_or,
    "^": np.bitwise_xor,
    "<<": np.left_shift,
    ">>": np.right_shift,
    **{name: getattr(np, name) for name in "abs sign floor ceil trunc fmod sqrt exp exp2 log log2 pow".split()},
    **{name: getattr(np, name) for name in "sin cos tan asin acos atan atan2 isnan isinf".split()},
    **{name: getattr(np, name) for name in "sinh cosh tanh asinh acosh atanh".split()},
    **dict.fromkeys(["select", "branch", "return_if"], _evaluate_select),
    **dict.fromkeys(["to_float", "to_bool"], lambda x: x),
    "min": np.minimum,
    "max": np.maximum,
    "round": np.rint,
    "clamp": np.clip,
    # No kernel uses these ops, but a model's compiler rewrite may introduce them.
    "fmin": lambda a, b: np.where(np.isnan(a) | (b < a), b, a),
    "fmax": lambda a, b: np.where(np.isnan(a) | (b > a), b, a),
    "reciprocal": np.reciprocal,
    "fma": lambda a, b, c: a.astype(np.float64) * b + c,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "step": lambda edge, x: np.where(np.isnan(edge) | np.isnan(x), np.nan, x >= edge),
    "mix": lambda a, b, t: a * (1 - t) + b * t,
    "length3": _compute_length,
    "normalize3": lambda x, y, z: x / _compute_length(x, y, z),
    "through_half": lambda x: x.astype(np.float16),
    "bits": lambda x: x.astype(np.float32).view(np.uint32),
    "from_bits": lambda x: x.view(np.float32),
    "to_int": _to_int,
    "to_uint": lambda x: x.astype(np.uint32),
    "to_word": lambda x: x.astype(np.float32).view(np.int32),
    "from_word": lambda x: x.view(np.float32),
}
# Ops that only move bits, so no device model affects them.
BIT_PRESERVING_OPS = ("bits", "to_word", "select", "branch", "return_if")


def _evaluate_smoothstep(op: BuiltinFunction, low: Array, high: Array, x: Array) -> Any:
    t = op("clamp", op("/", x - low, high - low), 0, 1)
    return t * t * (3 - 2 * t)


# These builtins call other builtins, so they inherit a model's overrides of their callees.
_COMPOSITE_BUILTINS: dict[str, Callable[..., Any]] = {
    "clamp": lambda op, x, low, high: op("min", op("max", x, low), high),
    "smoothstep": _evaluate_smoothstep,
}

NodeValues = dict[Expr, Any]


def collect_builtin_overrides(models: Sequence[DeviceModel]) -> dict[str, BuiltinFunction]:
    """Return the formulas that take precedence over `IEEE_BUILTINS` under `models`, by builtin name."""
    return _COMPOSITE_BUILTINS | {name: formula for model in models for name, formula in model.builtins.items()}


class Interpreter:
    """Evaluates expression trees under `models`, in f32 or, with `use_f16`, in f16."""

    def __init__(self, models: Sequence[DeviceModel] = (), *, use_f16: bool = False) -> None:
        self.use_f16 = use_f16
        self._types = {"float": np.float16 if use_f16 else np.float32, "int": np.int32, "uint": np.uint32, "bool": bool}
        self._builtin_overrides = collect_builtin_overrides(models)
        self._rewrites = [model.rewrite for model in models if model.rewrite]
        self._error_functions = [model.apply_error for model in models if model.apply_error]
        self._rounding_functions = [model.rounding for model in models if model.rounding]
        self._terms: Mapping[str, Any] = {}
        self._window_shape: Shape = ()
        self._workgroup_reduction = False

    def run(
        self,
        kernel: Function,
        values: Mapping[str, Array],
        terms: Mapping[str, Array],
        *,
        workgroup_reduction: bool = False,
    ) -> Any:
        """Evaluate `kernel`. Each of `values` has one element per output, and each of `terms` has one row per term.

        With `workgroup_reduction`, reductions merge pairwise, in the order of a workgroup's tree reduction.
        """
        self._workgroup_reduction = workgroup_reduction
        self._terms = {name: self.convert_input(terms[name]) for name in kernel.terms}
        self._window_shape = terms[kernel.terms[0]].shape if kernel.terms else ()
        with np.errstate(all="ignore"):
            return self.evaluate(kernel.body, {p: self.convert_input(values[p.value]) for p in kernel.parameters})

    def convert_input(self, array: Array) -> Any:
        """Convert `array` to this interpreter's value representation."""
        return array.astype(self._types["float"], copy=False) if array.dtype.kind == "f" else array

    def call_builtin(self, name: str, *args: Any) -> Any:
        """Call the float builtin `name` with the models' overrides, errors and rounding applied."""
        formula = self._builtin_overrides.get(name)
        arrays = [np.asarray(arg, self._types["float"]) for arg in args]
        result = np.asarray(formula(self.call_builtin, *arrays) if formula else IEEE_BUILTINS[name](*arrays))
        for apply_error in self._error_functions:
            result = apply_error(name, result, *arrays)
        if result.dtype.kind == "b" or name == "to_int":
            return result
        return self._apply_rounding(result.astype(self._types["float"], copy=False))

    def _apply_rounding(self, value: Any) -> Any:
        for rounding in self._rounding_functions:
            value = rounding(value) if np.asarray(value).dtype.kind == "f" else value
        return value

    def apply(self, node: Expr, args: Sequence[Any]) -> Any:
        if args[-1].dtype.kind != "f" or node.op in BIT_PRESERVING_OPS:
            result = IEEE_BUILTINS[node.op](*args)
        else:
            result = self.call_builtin(node.op, *map(self._apply_rounding, args))
        return np.asarray(result, self._types[node.type]) if node.type != "int" else np.asarray(result).astype(np.int32)

    def evaluate(self, node: Expr, cache: NodeValues) -> Any:
        if node not in cache:
            cache[node] = self._evaluate_uncached(node, cache)
        return cache[node]

    def _evaluate_uncached(self, node: Expr, cache: NodeValues) -> Any:
        for rewrite in self._rewrites:
            rewritten = rewrite(node)
            if rewritten is not None:
                return self.evaluate(rewritten, cache)
        args = [self.evaluate(arg, cache) for arg in node.args]
        match node.op:
            case "constant":
                value = cast_float_constant(node.value, self.use_f16) if node.type == "float" else node.value
                return self.convert_input(np.asarray(value, self._types[node.type]))
            case "variable":
                return self.convert_input(np.asarray(self._window_shape[0], np.int32))
            case "term":
                return self._terms[node.value]
            case "first":
                return self._terms[node.value][0]
            case "call":
                return self.evaluate(node.value.body, dict(zip(node.value.parameters, args, strict=True)))
            case "output":
                return args[0][node.value]
            case "loop":
                return self._run_loop(node.value, args)
            case "fold":
                return self._run_reduction(node.value, args[: len(args) // 2], args[len(args) // 2 :])
        return self.apply(node, args)

    def _run_iteration(self, iteration: Iteration, state: Sequence[Any], items: Sequence[Any]) -> list[Any]:
        cache = dict(zip((*iteration.state, *iteration.items), (*state, *items), strict=True))
        return [self.evaluate(node, cache) for node in iteration.next_state]

    def _run_loop(self, iteration: Iteration, state: list[Any]) -> list[Any]:
        assert iteration.condition is not None
        while self.is_any_true(self.evaluate(iteration.condition, dict(zip(iteration.state, state, strict=True)))):
            state = self._run_iteration(iteration, state, [])
        return state

    def is_any_true(self, condition: Any) -> bool:
        return bool(condition.any())

    def _run_reduction(self, iteration: Iteration, state: list[Any], terms: list[Any]) -> list[Any]:
        term_count, output_count = self._window_shape
        terms = [np.broadcast_to(term, self._window_shape) for term in terms]
        if not self._workgroup_reduction:
            for k in range(term_count):
                state = self._run_iteration(iteration, state, [term[k] for term in terms])
            return state

        thread_states = [
            np.broadcast_to(initial_value, (WORKGROUP_SIZE, output_count)).copy() for initial_value in state
        ]

        def merge_into_first(active_count: int, items: list[Any]) -> None:
            merged = self._run_iteration(iteration, [partial[:active_count] for partial in thread_states], items)
            for partial, value in zip(thread_states, merged, strict=True):
                partial[:active_count] = value

        for k in range(0, term_count, WORKGROUP_SIZE):
            merge_into_first(min(WORKGROUP_SIZE, term_count - k), [term[k : k + WORKGROUP_SIZE] for term in terms])
        stride = WORKGROUP_SIZE
        while stride := stride // 2:
            merge_into_first(stride, [partial[stride : 2 * stride] for partial in thread_states])
        return [partial[0] for partial in thread_states]
