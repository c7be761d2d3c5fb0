"""Keeps secrets out of whatever is stored or shown."""

from __future__ import annotations

import re

MASK = "********"

_SECRET_NAME = re.compile(
    r"(^|_)(token|secrets?|passwords?|passwd|pwd|passphrase|credentials?|authorization|webhook"
    r"|(api|access|secret|private|license|wandb|auth)_?keys?)(_(id|url|key|value))?$"
)
# Tokenizer settings end in "token" too.
_VOCABULARY = re.compile(
    r"(^|_)(bos|eos|eot|pad|unk|sep|cls|mask|start|end|stop|image|video|audio|special|per|next"
    r"|placeholder|class|first|last)_token$|token_id$"
)
_SECRET_TEXT = re.compile(
    r"\b(hf_[A-Za-z0-9]{20,}|sk-[\w-]{20,}|gh[pousr]_[A-Za-z0-9]{20,}|AKIA[A-Z0-9]{16})"
    r"|(?<=://)[^/\s:@]{1,200}:[^/\s@]{1,200}(?=@)|(?<=Bearer )[\w.~+/=-]{8,}"
)
_ASSIGNMENT = re.compile(
    r"(?i)((?<![\w-])[\w-]{0,40}(?:token|key|secret|password|passwd))"
    r"""(['"]?\s?[=:]\s?['"]?|['"]?,?\s['"]?)([^\s'",;&)}]+)"""
)


def is_secret(name: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[^A-Za-z0-9]+", "_", name).lower().strip("_")
    return bool(_SECRET_NAME.search(words)) and not _VOCABULARY.search(words)


def mask_text(text: str) -> str:
    def mask_assignment(found: re.Match[str]) -> str:
        name, joint, value = found.groups()
        assigned = "=" in joint or ":" in joint or name.startswith("--")
        hidden = assigned and is_secret(name) and value not in ("None", "null", "True", "False")
        return name + joint + MASK if hidden else found[0]

    return _ASSIGNMENT.sub(mask_assignment, _SECRET_TEXT.sub(MASK, text))


def mask(name: str, value: object) -> object:
    """A setting's value, with whatever is secret in it replaced."""
    if isinstance(value, dict):
        return {key: mask(f"{name}.{key}", item) for key, item in value.items()}
    if is_secret(name) and value and value is not True:
        return MASK
    if isinstance(value, (list, tuple)):
        return [mask(name, item) for item in value]
    return mask_text(value) if isinstance(value, str) else value
