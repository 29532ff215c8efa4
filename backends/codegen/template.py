"""The language-independent part of the shader that wraps a kernel."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from math import ceil, prod

from ..ir import builtins as gpu
from ..ir.program import CodegenOptions, Indexing, Precision, Tensor
from ..ir.tree import Expr, Function, Type
from ..job import Pass, Uniform
from .addressing import AddressLowering, get_element_type
from .layout import Target
from .loop_limit import unless_cut_short
from .printer import Code, Definitions, FunctionBody, Printer, format_variant_name


@dataclass(frozen=True)
class ShaderInterface:
    """Everything that a ShaderTemplate depends on. Kernels with equal interfaces share one cached template."""

    target: Target
    indexing: Indexing
    inputs: tuple[Tensor, ...]
    output: Tensor
    options: CodegenOptions
    values: tuple[str, ...]
    terms: tuple[str, ...]
    result_type: Type
    precision: Precision
    checks_loop_limit: bool
    before_store: Function | None


KERNEL_PLACEHOLDER = "$kernel"


class ShaderTemplate(ABC):
    """A shader with a placeholder for the kernel's functions, which `render` fills in."""

    def __init__(self, interface: ShaderInterface, printer: Printer) -> None:
        self.interface, self.printer = interface, printer
        self.is_vec4 = interface.target.is_vec4
        self.addressing = AddressLowering(interface.target, interface.indexing, interface.inputs, interface.options)
        self.bound_operands = [i for i, tensor in enumerate(interface.inputs) if tensor.storage_class != "uniform"]
        self._globals: list[str] = []
        # Generate the innermost code first: each part records the declarations that the later parts must emit.
        self._term_readers: Definitions = {}
        for name in interface.terms:
            self._term_readers |= self._generate_term_reader(name)
        self.main, self.result = self._generate_main_body()
        self._entry_point = self.generate_entry_point()
        readers = list(self._generate_readers())
        self._preamble = "\n".join([*self.generate_declarations(), *self._globals, *readers])
        self.size_uniforms = self.build_size_uniforms()

    @abstractmethod
    def generate_declarations(self) -> Iterable[str]:
        """Yield the declarations that precede all functions."""

    @abstractmethod
    def generate_operand_readers(self, operand: int, required_readers: set[str]) -> Iterable[str]:
        """Yield the `scalar`, `here` and `slot` readers of `operand` that are in `required_readers`."""

    @abstractmethod
    def generate_entry_point(self) -> str: ...

    @abstractmethod
    def build_size_uniforms(self) -> list[Uniform]: ...

    @abstractmethod
    def build_pass(self, shader: str, inputs: list[str], output: str, uniforms: list[Uniform]) -> Pass: ...

    def format_direct_lane_read(self, operand: int) -> str:
        """Return an expression that reads lane `n` of `operand` without loading its slot, or "" if there is none."""
        return ""

    def wrap_kernel_functions(self, functions: list[str]) -> list[str]:
        return functions

    def format_reader(self, name: str, operand: int, parameters: list[Code], result: str, *, is_vec4: bool) -> str:
        type = get_element_type(self.interface.inputs[operand])
        signature = self.printer.format_signature(f"{name}{operand}", parameters, Code(result, type, is_vec4))
        return f"{signature} {{ return {result}; }}"

    def compute_uniform_length(self, tensor: Tensor) -> int:
        """Return the number of vec4 elements in the uniform array for `tensor`."""
        slot_count = prod(self.interface.target.compute_extent(tensor.shape))
        return slot_count if self.is_vec4 else ceil(slot_count / 4)

    def format_uniform_read(self, operand: int, slot: str) -> str:
        last_index = self.compute_uniform_length(self.interface.inputs[operand]) - 1
        if self.is_vec4:
            return f"given{operand}[min({slot}, {last_index})]"
        return f"given{operand}[min({slot} >> 2u, {last_index})][{slot} & 3]"

    def _generate_term_reader(self, name: str) -> Definitions:
        tree = self.addressing.lower(self.interface.indexing.terms[name])
        body = FunctionBody(self.printer, [tree], self.is_vec4)
        result = self.printer.broadcast(body.emit_expression(tree), self.is_vec4)
        return body.finish(format_variant_name(f"{name}_at", self.is_vec4), [Code("k", "int")], result)

    def _generate_main_body(self) -> tuple[FunctionBody, Code]:
        interface, printer = self.interface, self.printer
        values = [self.addressing.lower(interface.indexing.values[name]) for name in interface.values]
        term_count = [self.addressing.declare_term_count()] if interface.terms else []
        body = FunctionBody(printer, [*self.addressing.globals.values(), *values], self.is_vec4)
        for name, tree in self.addressing.globals.items():
            code = body.emit_expression(tree)
            self._globals.append(printer.format_global(code._replace(text=name)))
            body.emit(f"{name} = {code.text};")
        args = [printer.broadcast(body.emit_expression(value), self.is_vec4).text for value in values]
        args += [body.emit_expression(tree).text for tree in term_count]
        call = Code(
            f"{format_variant_name(KERNEL_PLACEHOLDER, self.is_vec4)}({', '.join(args)})",
            interface.result_type,
            self.is_vec4,
        )
        result = Expr("variable", interface.result_type, value=(body.declare("answer", call).text, self.is_vec4))
        return body, body.emit_expression(self._convert_for_store(result))

    def _convert_for_store(self, result: Expr) -> Expr:
        interface = self.interface
        if get_element_type(interface.output) == "int":
            return result if result.type == "int" else gpu.to_int(result)
        value = result if result.type == "float" else gpu.to_float(result)
        if interface.checks_loop_limit:
            value = unless_cut_short(value)
        return interface.before_store(value) if interface.before_store and result.type == "float" else value

    def _generate_readers(self) -> Iterable[str]:
        address = Code("n", "int")
        for i, tensor in enumerate(self.interface.inputs):
            required_readers = {reader for reader, operand in self.addressing.readers if operand == i}
            lane_readers = required_readers & {"lane", "lanes"}
            direct_read = self.format_direct_lane_read(i)
            yield from self.generate_operand_readers(
                i, required_readers | {"slot"} if lane_readers and not direct_read else required_readers
            )
            if lane_readers:
                yield self.format_reader("lane", i, [address], direct_read or f"slot{i}(n >> 2u)[n & 3]", is_vec4=False)
            if "lanes" in required_readers:
                lanes = ", ".join(f"lane{i}(n.{lane})" for lane in "xyzw")
                vec4 = self.printer.format_type(get_element_type(tensor), True)
                yield self.format_reader("lanes", i, [address._replace(is_vec4=True)], f"{vec4}({lanes})", is_vec4=True)

    def render(self, kernel: Function) -> str:
        functions = self._term_readers | self.printer.define(kernel, self.is_vec4) | self.main.definitions
        entry_point = self._entry_point.replace(KERNEL_PLACEHOLDER, kernel.name)
        preamble = self._preamble
        if directives := "".join(f"{line}\n" for line in kernel.directives if line not in preamble):
            start = preamble.index("\n") + 1 if preamble.startswith("#version") else 0
            preamble = preamble[:start] + directives + preamble[start:]
        return "\n\n".join([preamble, *self.wrap_kernel_functions(list(functions.values())), entry_point]) + "\n"
