"""Lowers the coordinates of an Indexing to reads of a target's slots and lanes, for both languages."""

from collections.abc import Sequence
from math import prod

from ..ir import builtins as gpu
from ..ir.arrays import Shape
from ..ir.program import OUT, CodegenOptions, Indexing, Tensor, flatten_coordinates, unflatten_index
from ..ir.tree import Expr, Type, constant
from .layout import Target, compute_block_shape


def build_variable(name: str, type: Type = "int", *, is_vec4: bool = False) -> Expr:
    return Expr("variable", type, value=(name, is_vec4))


def build_external_call(name: str, *args: Expr, is_vec4: bool, type: Type = "float") -> Expr:
    """Return a call to `name`, a function that is defined in shader text and not in the IR."""
    return Expr("external", type, args, (name, is_vec4))


def get_element_type(tensor: Tensor) -> Type:
    return "int" if tensor.dtype == "i32" else "float"


SLOT = build_variable("slot")


class AddressLowering:
    """Lowers the expression trees of one shader, and records the sizes, globals and reader functions that they use.

    The readers of operand i are `here{i}()`, which reads the slot at the output's position, and `slot{i}(n)`, which
    reads slot n. vec4 targets add `lane{i}(n)` and `lanes{i}(n4)`, whose address is 4 * slot + lane.
    """

    def __init__(self, target: Target, indexing: Indexing, inputs: Sequence[Tensor], options: CodegenOptions) -> None:
        self._target, self._shape, self._inputs, self._options = target, indexing.shape, inputs, options
        self._window = indexing.window
        self._lowered: dict[Expr, Expr] = {}
        self.sizes: dict[str, int] = {}
        self.globals: dict[str, Expr] = {}  # set at the start of main, in this order
        self.readers: set[tuple[str, int]] = set()

    def declare_size(self, name: str, value: int) -> Expr:
        if self._options.shapes == "baked":
            return constant(value)
        assert self.sizes.get(name, value) == value, f"size {name} is declared as both {self.sizes[name]} and {value}"
        self.sizes[name] = value
        return build_variable(f"sizes.{name}" if self._target.language == "wgsl" else name)

    def declare_term_count(self) -> Expr:
        return self.declare_size("term_count", prod(self._window))

    def lower(self, node: Expr) -> Expr:
        if node not in self._lowered:
            self._lowered[node] = self._lower_uncached(node)
        return self._lowered[node]

    def _lower_uncached(self, node: Expr) -> Expr:
        match node.op:
            case "size":
                return self.declare_size(*node.value)
            case "out":
                return self._lower_output_coordinate(node.value)
            case "window":
                extents = self._window
                coordinates = unflatten_index(
                    build_variable("k"), len(extents), lambda i: self.declare_size(f"window{i}", extents[i])
                )
                return coordinates[int(node.value)]
            case "load":
                loaded = self._lower_load(node.value, node.args)
                return loaded if loaded.type == node.type else gpu.to_float(loaded)
        return Expr(node.op, node.type, [self.lower(arg) for arg in node.args], node.value)

    def _declare_global(self, name: str, value: Expr) -> Expr:
        self.globals[name] = value
        return build_variable(name, is_vec4=_is_vec4(value))

    def _declare_dimension(self, name: str, shape: Shape, axis: int) -> Expr:
        return self.declare_size(f"{name}_size{axis}", shape[axis])

    def _lower_block_coordinate(self, axis: int) -> Expr:
        """Return the output texel's coordinate along `axis` of [batch, rows, columns], for a packed target."""
        coordinates = unflatten_index(
            SLOT, 3, lambda i: self._declare_dimension("blocks", compute_block_shape(self._shape), i)
        )
        return self._declare_global(f"block{axis}", coordinates[axis])

    def _lower_output_coordinate(self, axis: int) -> Expr:
        rank = len(self._shape)
        if self._target.is_packed and axis >= rank - 2:
            offsets = (0, 1, 0, 1) if axis == rank - 1 else (0, 0, 1, 1)
            return self._declare_global(
                f"out{axis}", self._lower_block_coordinate(3 - rank + axis) * 2 + self._build_int_vector(offsets)
            )
        if self._target.is_packed:
            index, rank = self._lower_block_coordinate(0), rank - 2
        else:
            index = SLOT * 4 + self._build_int_vector((0, 1, 2, 3)) if self._target.is_vec4 else SLOT
        coordinates = unflatten_index(index, rank, lambda i: self._declare_dimension("out", self._shape, i))
        return self._declare_global(f"out{axis}", coordinates[axis])

    def _build_int_vector(self, lanes: Sequence[int]) -> Expr:
        name = "vec4i" if self._target.language == "wgsl" else "ivec4"
        return build_external_call(name, *map(constant, lanes), is_vec4=True, type="int")

    def _call_reader(self, reader: str, operand: int, *args: Expr, is_vec4: bool) -> Expr:
        self.readers.add((reader, operand))
        return build_external_call(
            f"{reader}{operand}", *args, is_vec4=is_vec4, type=get_element_type(self._inputs[operand])
        )

    def _lower_load(self, operand: int, coordinates: Sequence[Expr]) -> Expr:
        tensor, is_vec4 = self._inputs[operand], self._target.is_vec4
        if tensor.storage_class == "uniform" and not tensor.shape:
            return self._call_reader("scalar", operand, is_vec4=False)
        is_elementwise = tensor.shape == self._shape and all(c is out for c, out in zip(coordinates, OUT, strict=False))
        if is_elementwise and self._options.shapes == "any":
            return self._call_reader("here", operand, is_vec4=is_vec4)
        if self._target.is_packed:
            return self._lower_packed_load(operand, tensor.shape, coordinates)
        lowered = [self.lower(c) for c in coordinates]
        address = flatten_coordinates(lowered, lambda i: self._declare_dimension(f"in{operand}", tensor.shape, i))
        if is_vec4:
            return self._gather_lanes(operand, address)
        return self._call_reader("slot", operand, address, is_vec4=False)

    def _gather_lanes(self, operand: int, address: Expr) -> Expr:
        is_vec4 = _is_vec4(address)
        return self._call_reader("lanes" if is_vec4 else "lane", operand, address, is_vec4=is_vec4)

    def _lower_packed_load(self, operand: int, shape: Shape, coordinates: Sequence[Expr]) -> Expr:
        *leading, row, column = [constant(0)] * (2 - len(shape)) + list(coordinates)
        name, rank = f"in{operand}", len(self._shape)
        batch = flatten_coordinates([self.lower(c) for c in leading], lambda i: self._declare_dimension(name, shape, i))

        def build_slot_index(block_row: Expr, block_column: Expr) -> Expr:
            block_coordinates = [batch, block_row, block_column]
            return flatten_coordinates(
                block_coordinates, lambda i: self._declare_dimension(f"{name}_blocks", compute_block_shape(shape), i)
            )

        is_output_row = rank >= 2 and row is OUT[rank - 2]
        is_output_column = rank >= 1 and column is OUT[rank - 1]
        row, column = self.lower(row), self.lower(column)
        if _is_vec4(batch) or (_is_vec4(row) and not is_output_row) or (_is_vec4(column) and not is_output_column):
            return self._gather_lanes(operand, build_slot_index(row // 2, column // 2) * 4 + row % 2 * 2 + column % 2)

        # All four lanes read the same texel, so fetch it once and broadcast the shared row or column.
        address = build_slot_index(
            self._lower_block_coordinate(1) if is_output_row else row // 2,
            self._lower_block_coordinate(2) if is_output_column else column // 2,
        )
        texel = self._call_reader("slot", operand, address, is_vec4=True)
        if not is_output_row:
            texel = _broadcast_lanes(texel, row, "xyxy", "zwzw")
        return texel if is_output_column else _broadcast_lanes(texel, column, "xxzz", "yyww")


def _broadcast_lanes(texel: Expr, coordinate: Expr, if_even: str, if_odd: str) -> Expr:
    even, odd = (Expr("swizzle", texel.type, (texel,), lanes) for lanes in (if_even, if_odd))
    if coordinate.op == "constant":
        return odd if coordinate.value % 2 else even
    return gpu.select(coordinate % 2 == 1, odd, even)


def _is_vec4(node: Expr) -> bool:
    if node.op in ("variable", "external"):
        return bool(node.value[1])
    return any(_is_vec4(arg) for arg in node.args)
