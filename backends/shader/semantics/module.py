"""`Module`: a user's preprocessed and parsed shader, with its declarations and top-level symbols."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ...errors import InputError
from ...job import Language
from ..frontend.declarations import Declaration, parse_declarations, split_top_level
from ..frontend.preprocess import Includer, Preprocessor
from ..frontend.syntax import Node, parse_tokens
from ..frontend.tokens import ShaderError, Source, Token, create_synthetic_tokens, tokenize_source
from ..frontend.wgsl_tokens import apply_conditional_attributes, discover_templates, extract_imports
from ..types import Type, format_type

EXPRESSION_FUNCTION_NAME = "expression"
MISSING_DECLARATION_HINT = "If another file declares what is missing, name that file with --with FILE."
_WGSL_STAGES = ("compute", "fragment", "vertex")


@dataclass(eq=False)
class Symbol:
    """A declared name."""

    kind: str  # function, struct, alias, const, override, variable or parameter
    node: Node  # the declaring node: for a constant or a variable, its declarator
    global_declaration: Declaration | None = None  # None inside a function
    # `Resolver` sets these attributes.
    type: Type | None = None  # for a function, the return type
    parameters: list["Symbol"] = field(default_factory=list)
    is_constant: bool = False
    value: Any = None

    @property
    def name(self) -> str:
        return next((token.text for token in self.node.direct_tokens if token.kind == "name"), "")

    @property
    def declaration(self) -> Node:
        return self.node.parent if self.node.kind == "declarator" and self.node.parent else self.node

    @property
    def qualifiers(self) -> list[str]:
        """The GLSL qualifiers, such as `uniform` and `out`, or the template arguments of WGSL's `var<…>`."""
        template = self.declaration.find_child("template")
        return [
            node.first.text for node in (template.children if template else self.declaration.find_children("qualifier"))
        ]

    def find_attribute(self, name: str) -> Node | None:
        return find_attribute(self.declaration, name)


def find_attribute(node: Node, name: str) -> Node | None:
    return next((attribute for attribute in node.find_children("attribute") if attribute.name.text == name), None)


def classify_variable(declaration: Node) -> str:
    words = [token.text for token in declaration.direct_tokens]
    words += [node.text for node in declaration.find_children("qualifier")]
    return next((kind for kind in ("const", "override") if kind in words), "variable")


class Module:
    """The last of `sources` is the user's file or expression. The other sources are prepended to it."""

    def __init__(
        self,
        sources: Sequence[Source],
        language: Language,
        defines: Mapping[str, str],
        include: Includer,
        *,
        allows_undefined_macros: bool = False,
    ) -> None:
        self.language, self.source = language, sources[-1]
        self.declarations: list[Declaration] = []
        self.symbols: dict[str, list[Symbol]] = defaultdict(list)  # a GLSL function name may have several overloads
        self.invalid_declarations: dict[str, Declaration] = {}  # keyed by their `likely_names`
        self.directives: list[str] = []  # emitted at the top of the generated shader
        self.expression: list[Token] = []  # empty unless the user's source is an expression
        preprocessor = Preprocessor(language, defines, include, allows_undefined_macros=allows_undefined_macros)
        self.imported_names = preprocessor.imported_names
        for source in sources:
            preprocessor.tokens = []
            preprocessor.read(source)
            tokens = self._prepare_tokens(preprocessor)
            self._first_user_index = len(self.declarations)
            texts = {token.text for token in tokens}
            is_code = "{" in texts or (";" in texts and source.is_file)
            if source is self.source and tokens and not is_code:
                self.expression = _validate_expression(tokens, language)
            else:
                self.add_declarations(tokens)
        if not tokens and not preprocessor.skipped_names:
            raise InputError(
                f"{source.name} is empty apart from comments and macros: give an expression, or a file of functions"
            )
        self._tokens, self._skipped_names = tokens, preprocessor.skipped_names
        self.version = preprocessor.version
        self.directives += [f"#extension {name} : enable" for name in preprocessor.extensions]

    def _prepare_tokens(self, preprocessor: Preprocessor) -> list[Token]:
        if self.language == "glsl":
            return preprocessor.tokens
        tokens = apply_conditional_attributes(discover_templates(preprocessor.tokens), preprocessor.evaluate_if)
        tokens, imported, directives = extract_imports(tokens)
        self.imported_names |= imported
        self.directives += directives
        return tokens

    def add_declarations(self, tokens: list[Token]) -> None:
        for declaration in parse_declarations(tokens, self.language):
            self.declarations.append(declaration)
            self.invalid_declarations |= dict.fromkeys(declaration.likely_names, declaration)
            declaration.symbols = _create_symbols(declaration)
            for symbol in declaration.symbols:
                if self.language == "wgsl" or symbol.kind != "function":  # a later name shadows an earlier one
                    self.symbols[symbol.name].clear()
                self.symbols[symbol.name].append(symbol)

    def set_constant(self, name: str, value: str) -> None:
        """Set the constant or override `name` to `value`, declaring a constant if needed. Call before resolution."""
        if not self.symbols.get(name):
            keyword = (
                "const" if self.language == "wgsl" else f"const {'int' if value.lstrip('-').isdecimal() else 'float'}"
            )
            self.add_declarations(tokenize_source(Source("--set", f"{keyword} {name} = {value};"), self.language))
            self.declarations.insert(0, self.declarations.pop())
            self._first_user_index += 1
            return
        symbol = self.symbols[name][0]
        assert symbol.global_declaration
        tokens, initializer = symbol.global_declaration.tokens, symbol.node.find_child("initializer")
        end = tokens.index(symbol.node.last) + 1
        start = tokens.index(initializer.first) if initializer else end
        initializer_tokens = create_synthetic_tokens(symbol.node.last, f"= {value}")
        initializer_tokens[0].gap = " "
        if self.language == "wgsl":
            initializer_tokens = discover_templates(initializer_tokens)
        self.add_declarations([*tokens[:start], *initializer_tokens, *tokens[end:]])
        self.declarations[self.declarations.index(symbol.global_declaration)] = self.declarations[-1]
        self.declarations.pop()

    def find_free_names(self) -> list[str]:
        """Return the undeclared variable names in `expression`, in order of first use."""
        nodes = parse_tokens(self.expression, self.language, "expression").walk()
        values = [node for node in nodes if node.kind == "name" and not _is_callee_or_type(node)]
        return list(dict.fromkeys(node.first.text for node in values if not self.symbols.get(node.first.text)))

    def add_expression(self, parameters: Mapping[str, Type], result: Type) -> Symbol:
        """Declare `expression` as the function `EXPRESSION_FUNCTION_NAME`, replacing any earlier such function."""
        language, first, last = self.language, self.expression[0], self.expression[-1]
        types = {name: format_type(type, language) for name, type in parameters.items()}
        return_type = format_type(result, language)
        if language == "wgsl":
            parameter_list = ", ".join(f"{name}: {type}" for name, type in types.items())
            header = f"fn {EXPRESSION_FUNCTION_NAME}({parameter_list}) -> {return_type}"
        else:
            parameter_list = ", ".join(f"{type} {name}" for name, type in types.items())
            header = f"{return_type} {EXPRESSION_FUNCTION_NAME}({parameter_list})"
        opening = create_synthetic_tokens(first, f"{header} {{ return (")
        if language == "wgsl":
            opening = discover_templates(opening)
        # Parse the expression alone first, so that a syntax error does not mention the wrapper's tokens.
        parse_tokens(self.expression, language, "expression")
        self.symbols.pop(EXPRESSION_FUNCTION_NAME, None)
        self.add_declarations([*opening, *self.expression, *create_synthetic_tokens(last, "); }")])
        return self.symbols[EXPRESSION_FUNCTION_NAME][0]

    def format_title(self, function: Symbol) -> str:
        return " ".join(self.source.text.split()) if self.expression else f"{function.name}() in {self.source.name}"

    @property
    def user_declarations(self) -> list[Declaration]:
        """The declarations of the user's file and its includes, excluding those of the prepended sources."""
        return self.declarations[self._first_user_index :]

    def list_functions(self, declarations: Sequence[Declaration] | None = None) -> list[Symbol]:
        """Return the functions with a body in `declarations`, which defaults to all declarations."""
        symbols = (
            symbol
            for declaration in (self.declarations if declarations is None else declarations)
            for symbol in declaration.symbols
        )
        return [
            function
            for function in symbols
            if function in self.symbols[function.name] and function.node.find_child("block")
        ]

    @property
    def is_statement_list(self) -> bool:
        """Whether the user's file is a list of statements, meant to be included in a function body."""
        if not any(declaration.error for declaration in self.user_declarations):
            return False
        try:
            parse_tokens(self._tokens, self.language, "statements")
        except ShaderError:
            return False
        return True

    @property
    def has_skipped_code(self) -> bool:
        return bool(self._skipped_names)

    def format_undeclared_hint(self, name: str) -> str:
        """Return a hint on how to supply the undeclared `name`, or an empty string."""
        if name in self.imported_names:
            return f"{name} is imported. Name its file with --with FILE, or give its value with -D {name}=VALUE."
        if directive := self._skipped_names.get(name):
            condition = directive.source.get_line(directive.line).strip()[:100]
            location = f"{directive.source.name}:{directive.line}"
            return f"{name} appears under `{condition}` at {location}. Define macros with -D."
        if name.isupper() and len(name) > 1:
            return f"If {name} is a macro, define it with -D {name}=VALUE, or name its file with --with FILE."
        return ""

    def get_stage(self, function: Symbol) -> str:
        """Return the shader stage of `function`, or an empty string if it is not an entry point."""
        if self.language == "glsl":
            return "fragment" if function.name == "main" else ""
        return next((stage for stage in _WGSL_STAGES if function.find_attribute(stage)), "")


def _create_symbols(global_declaration: Declaration) -> list[Symbol]:
    node = global_declaration.node
    if node and node.kind in ("function", "struct", "alias"):
        symbols = [Symbol(node.kind, node, global_declaration)]
    elif node and node.kind == "global":
        declaration = node.children[0]
        symbols = [Symbol("struct", struct, global_declaration) for struct in declaration.find_children("struct")]
        symbols += [
            Symbol(classify_variable(declaration), declarator, global_declaration)
            for declarator in declaration.find_children("declarator")
        ]
    else:
        symbols = []
    for symbol in symbols:
        symbol.node.symbol = symbol
    return symbols


def _is_callee_or_type(name: Node) -> bool:
    parent = name.parent
    return parent is not None and (parent.kind == "template" or (parent.kind == "call" and parent.children[0] is name))


def _validate_expression(tokens: list[Token], language: Language) -> list[Token]:
    """Return `tokens` after rejecting top-level separators, which could terminate the wrapper function."""
    for _, outer_tokens in split_top_level(tokens, language):
        for token in outer_tokens:
            if token.text in (";", ",", "@"):
                raise token.create_error(f"an expression cannot contain `{token.text}`. Write a function instead")
    return tokens
