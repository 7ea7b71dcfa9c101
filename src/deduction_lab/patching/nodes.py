"""The components of a model that a circuit can contain, and their names. Does not import torch.

Tables write a head as `a9.h6`, since a spreadsheet or pandas reads `10.10` as 10.1. Figures label it `9.6`.
"""

import re
from typing import Literal, NamedTuple

from deduction_lab.errors import InputError

# The head index of a token mixer: the single node, named `a3`, of a layer that has no attention heads.
MIXER = -1
HeadInput = Literal["q", "k", "v"]
_HEAD_PATTERN = re.compile(r"a(\d+)(?:\.h(\d+))?|(\d+)\.(\d+)")
_MLP_PATTERN = re.compile(r"m(\d+)")
_HEAD_INPUTS: dict[str, HeadInput] = {"<q>": "q", "<k>": "k", "<v>": "v"}


def _normalize_name(name: object) -> str:
    if not isinstance(name, str):
        raise InputError(f'name a head by a string such as "11.10", not {name!r}: as a number, 11.10 is 11.1')
    return name.strip().lower()


class Head(NamedTuple):
    """An attention head or, if `head` is `MIXER`, a layer's linear-attention, convolution or state-space block."""

    layer: int
    head: int

    @classmethod
    def parse(cls, name: str) -> "Head":
        """Return the head named `9.6`, `a9.h6` or `a9`. Raises InputError for any other `name`."""
        match = _HEAD_PATTERN.fullmatch(_normalize_name(name))
        if not match:
            raise InputError(f'a head is named "11.10" (layer.head) or "a11.h10", not {name!r}')
        layer, *head = (int(number) for number in match.groups() if number)
        return cls(layer, head[0] if head else MIXER)

    def __str__(self) -> str:
        return f"a{self.layer}" if self.head == MIXER else f"a{self.layer}.h{self.head}"


class Mlp(NamedTuple):
    layer: int

    def __str__(self) -> str:
        return f"m{self.layer}"


Node = Head | Mlp


def parse_node(name: str) -> Node:
    """Return the head or MLP called `name`. Raises InputError if `name` has neither form."""
    if match := _MLP_PATTERN.fullmatch(_normalize_name(name)):
        return Mlp(int(match[1]))
    if not _HEAD_PATTERN.fullmatch(_normalize_name(name)):
        raise InputError(f'a node is a head, "9.6" or "a9.h6", or an MLP, "m9"; not {name!r}')
    return Head.parse(name)


def get_execution_order(node: Node) -> tuple[int, bool, Node]:
    """Return a sort key for the order in which the model computes its nodes."""
    return node.layer, isinstance(node, Mlp), node


class Receiver(NamedTuple):
    """The end of a path: a head, one input of a head, or the logits if `head` is None."""

    head: Head | None
    input: HeadInput | None = None

    @classmethod
    def parse(cls, name: str) -> "Receiver":
        """Return the receiver named `logits`, `9.9` or `a9.h9<q>`. Raises InputError for any other `name`."""
        name = _normalize_name(name)
        if name == "logits":
            return cls(None)
        head_input = _HEAD_INPUTS.get(name[-3:])
        head = name[:-3] if head_input else name
        if not _HEAD_PATTERN.fullmatch(head):
            raise InputError(f'a receiver is "logits", a head such as "9.9", or "a9.h9<q>"; not {name!r}')
        return cls(Head.parse(head), head_input)

    def __str__(self) -> str:
        return "logits" if self.head is None else f"{self.head}{f'<{self.input}>' if self.input else ''}"


def format_node_label(name: str) -> str:
    """Convert a node's `name` in tables to its label in figures."""
    return re.sub(r"^a(\d+)\.h(\d+)", r"\1.\2", name)
