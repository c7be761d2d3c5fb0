"""This module parses YAML as trainers dump it, up to a limit. It runs no code that a tag names."""

from __future__ import annotations

import re
from collections import Counter
from typing import Any

import yaml
from yaml.composer import Composer

from trainwatch._model.curves import UnreadableError


class _Loader(Composer, yaml.CSafeLoader):
    """A loader that stops after a number of values.

    It uses libyaml's fast parser with PyYAML's own composer, since deep nesting would crash
    libyaml's.
    """

    def __init__(self, text: str, opaque: object, most_values: int) -> None:
        yaml.CSafeLoader.__init__(self, text)
        Composer.__init__(self)
        self.opaque, self.is_cut, self._most = opaque, False, most_values
        self._composed: Counter[bool] = Counter()
        self._last: Any = None

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        node = super().compose_node(parent, index)
        if index is not None:  # Keys are not counted. Scalars and containers are counted apart.
            is_scalar = isinstance(node, yaml.ScalarNode)
            self._composed[is_scalar] += 1
            self.is_cut |= self._composed[is_scalar] > self._most
        return node

    def check_event(self, *choices: Any) -> bool:
        """Once the limit is reached, says yes to every question, so that each open node ends."""
        return self.is_cut or bool(super().check_event(*choices))

    def get_event(self) -> Any:
        if not self.is_cut:
            self._last = super().get_event()
        return self._last

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        """Drops merge keys, since they can be nested so as to expand without end."""
        node.value = [pair for pair in node.value if not pair[0].tag.endswith(":merge")]


def _tagged(loader: _Loader, tag: str, node: yaml.Node) -> object:
    """Constructs a node with an unknown tag: a list for a tuple, and otherwise the stand-in."""
    if isinstance(node, yaml.SequenceNode) and tag.endswith("python/tuple"):
        return loader.construct_sequence(node)
    return loader.opaque


_Loader.add_multi_constructor("", _tagged)
# YAML 1.1 takes 1e-4 for a string.
_EXPONENT = re.compile(r"^[-+]?\d+(\.\d*)?[eE][-+]?\d+$")
_Loader.add_implicit_resolver("tag:yaml.org,2002:float", _EXPONENT, list("-+0123456789"))


def loads(text: str, opaque: object, most_values: int) -> tuple[object, bool]:
    """Returns the document, with `opaque` for each Python object, and whether it was cut short."""
    try:
        loader = _Loader(text, opaque, most_values)
        return loader.get_single_data(), loader.is_cut
    except Exception as error:  # PyYAML lets its constructors' own errors through
        raise UnreadableError(f"is not valid YAML: {str(error).splitlines()[0]}") from None
