"""A run's settings, from the files that trainers leave them in."""

from __future__ import annotations

import math
import re
from pathlib import Path
from typing import Any

from trainwatch._formats.io import jsontext
from trainwatch._formats.io.content import decode, open_content
from trainwatch._hook.masking import mask
from trainwatch._model.log import UnreadableError

MAX_SIZE = 4 * 1024 * 1024
_MOST_VALUES = 20_000
_DEEPEST = 8
# In rising order of authority.
FILE_NAMES = ("adapter_config.json", "hparams.yaml", "args.yaml", "args.json", "training_args.bin")


class Opaque:
    """Stands for an object that cannot be shown without running its code."""


def read_settings(path: Path) -> dict[str, object]:
    with open_content(path) as content:
        if content.size > MAX_SIZE:
            raise UnreadableError(f"is over {MAX_SIZE >> 20} MiB, the limit for settings")
        data = content.whole()
    if not data.strip():
        return {}
    if path.suffix == ".bin":
        from trainwatch._formats.huggingface.training_args import plain_values

        return flatten(plain_values(data))
    if path.suffix == ".yaml":
        return flatten(_yaml(decode(data)))
    if (settings := jsontext.parse_object(data)) is None:
        raise UnreadableError("is not a JSON object")
    return flatten(settings)


def flatten(settings: object) -> dict[str, object]:
    """Plain values under dotted names, with secrets masked."""
    flat: dict[str, object] = {}
    # References can make a small file expand without end, so the walk has a budget.
    budget = iter(range(_MOST_VALUES))

    def plain(value: object, depth: int) -> object:
        if next(budget, None) is None or depth > _DEEPEST:
            return Opaque
        if isinstance(value, dict):
            pairs = ((key, plain(item, depth + 1)) for key, item in _limited(value.items(), budget))
            return {str(key): item for key, item in pairs if item is not Opaque}
        if isinstance(value, list | tuple):
            items = [plain(item, depth + 1) for item in _limited(value, budget)]
            return Opaque if any(item is Opaque for item in items) else items
        if isinstance(value, float) and not math.isfinite(value):
            return str(value)
        if isinstance(value, int) and abs(value) > 2**200:
            return Opaque
        return value if value is None or isinstance(value, int | float | str) else Opaque

    def add(name: str, value: object) -> None:
        if isinstance(value, dict):
            for key, item in value.items():
                add(f"{name}.{key}" if name else key, item)
        elif name:
            flat[name] = mask(name, value)

    add("", plain(settings, 0))
    return flat


def _limited(items: Any, budget: Any) -> Any:
    return (item for item, _ in zip(items, budget, strict=False))


def _yaml(text: str) -> object:
    import yaml

    class Loader(yaml.SafeLoader):
        def flatten_mapping(self, node: yaml.MappingNode) -> None:
            """Merge keys are dropped: they can be nested so as to expand without end."""
            node.value = [pair for pair in node.value if not pair[0].tag.endswith(":merge")]

    def tagged(loader: Loader, tag: str, node: yaml.Node) -> object:
        is_tuple = isinstance(node, yaml.SequenceNode) and tag.endswith("python/tuple")
        return loader.construct_sequence(node) if is_tuple else Opaque  # type: ignore[arg-type]

    Loader.add_multi_constructor("", tagged)
    # YAML 1.1 takes 1e-4 for a string.
    exponent = re.compile(r"^[-+]?\d+(\.\d*)?[eE][-+]?\d+$")
    Loader.add_implicit_resolver("tag:yaml.org,2002:float", exponent, list("-+0123456789"))
    try:
        return yaml.load(text, Loader)
    except Exception as error:  # PyYAML lets its constructors' own errors through
        raise UnreadableError(f"is not valid YAML: {str(error).splitlines()[0]}") from None
