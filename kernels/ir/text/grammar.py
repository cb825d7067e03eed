"""The grammar of terms, statements and loop functions, and the errors of text that breaks it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Protocol

import lark
from lark.indenter import DedentError, Indenter

from pliant.kernels.base.errors import Error
from pliant.kernels.ir.text.spelling import NAME_PATTERN

GRAMMAR = rf"""
kernel: (KERNEL | PROCEDURE) NAME _params "->" _params [device] ":" _NL body
_params: "(" declarations ")"
body: _INDENT _statement+ _DEDENT
_statement: let | var | setting | pack | "pass" _NL
    | store | together | hint | for | once | if | while
let: "let" definition _NL
var: "var" (tensor | variable) _NL
setting: settings _NL
pack: "pack" NAME "=" element _NL wheres
store: (load | call) "=" formula _NL
together: "together" ":" _NL body
hint: call _NL
for: "for" variables "in" call ["if" formula] ":" _NL body
once: "once" ["if" formula] ":" _NL body
if: "if" formula ":" _NL body ["else" ":" _NL body]
while: "while" formula ":" _NL body

element: "[" _list{{_index}}? "]" "->" formula
_index: variable | number
wheres: (_INDENT ("where" definition _NL)+ _DEDENT)?
settings: "with" _list{{keyword}}
definition: NAME "=" formula
declarations: (_list{{_declaration}} ","?)?
_declaration: tensor | variable
variables: _list{{variable}}
variable: [SIGNED] NAME [(LESS | AT_MOST) sum]
tensor: NAME ":" NAME list (strides | inside | offset | device | elements | labels)*
strides: "strides" list
inside: "in" NAME
offset: "at" sum
device: "on" "device"
elements: "elements" list
labels: "as" STRING+

!?formula: bitwise | bitwise (LESS | AT_MOST | ">" | ">=" | "==") bitwise -> chain
!?bitwise: sum | sum (("&" | "|") sum)+ -> chain
!?sum: product | product (("+" | "-") product)+ -> chain
!?product: unary | unary (("*" | "/" | "//") unary)+ -> chain
?unary: atom | "-" unary -> negation
?atom: number | load | call | reduction | list | "(" formula ")"
    | NAME -> name
    | STRING -> string
    | "(" formula ("," formula)+ ")" -> list
number: NUMBER
list: "[" (_list{{formula}} ","?)? "]"
load: NAME list
call: NAME "(" arguments ")"
arguments: (_list{{_argument}} ","?)?
_argument: formula | keyword
keyword: NAME "=" formula
reduction: NAME "(" formula "for" variables ("where" _list{{definition}})? ")"
_list{{item}}: item | _list{{item}} "," item

KERNEL: "kernel"
PROCEDURE: "procedure"
SIGNED: "signed"
LESS: "<"
AT_MOST: "<="
NAME: /{NAME_PATTERN}/
NUMBER: /0x[0-9a-f]+|[0-9]+(\.[0-9]*)?(e[-+]?[0-9]+)?/
STRING: /'([^'\\\n]|\\.)*'|"([^"\\\n]|\\.)*"/
_NL: /((\A#.*)?\r?\n[ \t]*(#.*)?)+/
%ignore /[ \t]+/
%declare _INDENT _DEDENT
"""

_DESCRIPTIONS = {
    "_NL": "the end of the line",
    "_INDENT": "an indented line",
    "_DEDENT": "the end of the block",
    "$END": "the end of the text",
    "NAME": "a name",
    "NUMBER": "a number",
    "STRING": "a string",
}
_MOST_SUGGESTIONS = 6


class Tree(Protocol):
    """A node of lark's parse tree. Its rule, `data`, decides what its `children` are."""

    data: str
    children: list[Any]

    @property
    def meta(self) -> Any: ...


class ParseError(Error):
    """Text that is not IR. `line` and `column` count from 1."""

    def __init__(self, message: str, line: int, column: int) -> None:
        super().__init__(f"line {line}, column {column}: {message}")
        self.line, self.column = line, column


def fault(place: Tree | lark.Token, message: str) -> ParseError:
    start = place if isinstance(place, lark.Token) else place.meta
    return ParseError(message, start.line or 1, start.column or 1)


class _Indenter(Indenter):
    NL_type = "_NL"
    INDENT_type = "_INDENT"
    DEDENT_type = "_DEDENT"
    OPEN_PAREN_types = ["LPAR", "LSQB"]  # noqa: RUF012
    CLOSE_PAREN_types = ["RPAR", "RSQB"]  # noqa: RUF012
    tab_len = 8

    def handle_NL(self, token: lark.Token) -> Iterator[lark.Token]:
        """A change of indentation is placed on the line that has it, not on the one before."""
        line, column = token.end_line or 1, token.end_column or 1
        try:
            for new in super().handle_NL(token):
                yield new if new is token else lark.Token(new.type, "", None, line, column)
        except DedentError:
            raise ParseError("no block is indented this far", line, column) from None


class Grammar:
    """`GRAMMAR` with more rules, among them `start`."""

    def __init__(self, rules: str) -> None:
        self.lark = lark.Lark(
            rules + GRAMMAR, parser="lalr", postlex=_Indenter(), propagate_positions=True
        )

    def parse(self, text: str) -> Tree:
        try:
            return self.lark.parse(text + "\n")
        except lark.UnexpectedCharacters as error:
            raise ParseError(f"unexpected {error.char!r}", error.line, error.column) from None
        except lark.UnexpectedToken as error:
            token, expected = error.token, error.accepts or error.expected
            found = _DESCRIPTIONS[token.type] if token.type[0] in "_$" else repr(str(token))
            message = f"did not expect {found}"
            if len(expected) <= _MOST_SUGGESTIONS:
                message += f", but {' or '.join(sorted(map(self._describe, expected)))}"
            raise fault(token, message) from None

    def _describe(self, terminal: str) -> str:
        return _DESCRIPTIONS.get(terminal) or repr(self.lark.get_terminal(terminal).pattern.value)
