"""YAML as trainers dump it, read no further than is wanted. Nothing in it is run."""

from __future__ import annotations

import re
from collections import Counter
from typing import Any

import yaml
from yaml.composer import Composer

from trainwatch._model.curves import UnreadableError


class _Loader(Composer, yaml.CSafeLoader):
    """libyaml's parser is quick. Its composer is not used, since deep nesting would crash it."""

    def __init__(self, text: str, opaque: object, most_values: int) -> None:
        yaml.CSafeLoader.__init__(self, text)
        Composer.__init__(self)
        self.opaque, self.is_cut, self._most = opaque, False, most_values
        self._composed: Counter[bool] = Counter()
        self._last: Any = None

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        node = super().compose_node(parent, index)
        if index is not None:  # It is no key.
            self._composed[is_scalar := isinstance(node, yaml.ScalarNode)] += 1
            self.is_cut |= self._composed[is_scalar] > self._most
        return node

    def check_event(self, *choices: Any) -> bool:
        """Once it is cut, whatever is open ends."""
        return self.is_cut or bool(super().check_event(*choices))

    def get_event(self) -> Any:
        self._last = self._last if self.is_cut else super().get_event()
        return self._last

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        """Merge keys are dropped: they can be nested so as to expand without end."""
        node.value = [pair for pair in node.value if not pair[0].tag.endswith(":merge")]


def _tagged(loader: _Loader, tag: str, node: yaml.Node) -> object:
    if isinstance(node, yaml.SequenceNode) and tag.endswith("python/tuple"):
        return loader.construct_sequence(node)
    return loader.opaque


_Loader.add_multi_constructor("", _tagged)
# YAML 1.1 takes 1e-4 for a string.
_EXPONENT = re.compile(r"^[-+]?\d+(\.\d*)?[eE][-+]?\d+$")
_Loader.add_implicit_resolver("tag:yaml.org,2002:float", _EXPONENT, list("-+0123456789"))


def loads(text: str, opaque: object, most_values: int) -> tuple[object, bool]:
    """What it holds, with `opaque` for each Python object; and whether it was cut short."""
    try:
        loader = _Loader(text, opaque, most_values)
        return loader.get_single_data(), loader.is_cut
    except Exception as error:  # PyYAML lets its constructors' own errors through
        raise UnreadableError(f"is not valid YAML: {str(error).splitlines()[0]}") from None
