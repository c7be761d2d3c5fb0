"""What a secret looks like, in a setting and in a line of text."""

from __future__ import annotations

import re
from functools import lru_cache

MASK = "********"

_SECRET_NAME = re.compile(
    r"(^|_)(token|secrets?|passwords?|passwd|pwd|passphrase|credentials?|authorization|webhook"
    r"|cookie|(api|access|secret|private|license|auth)_?keys?"
    r"|(openai|anthropic|claude|gemini|cohere|mistral|groq|azure|aws|gcp|hf|hub|wandb|comet|neptune"
    r"|kaggle|github|slack|db|database|redis|mysql|mongo|postgres|pg|smtp|mail|ftp|ssh|proxy|admin"
    r"|user|root)_?(key|pass|pw|auth|pat))(_(id|url|key|value|read|write|prod|dev|\d+))?$"
    r"|(amz|goog)_signature$|pgpassword$|apitoken$|authtoken$"
)
# Whatever is nested under one of these is a secret.
_HOLDS_SECRETS = re.compile(r"(?i)(^|\.)(secrets|credentials|passwords|api_?keys)\.")
# Tokenizer settings end in "token" too.
_VOCABULARY = re.compile(
    r"(^|_)(bos|eos|eot|pad|unk|sep|cls|mask|start|end|stop|image|video|audio|special|per|next"
    r"|placeholder|class|first|last)_token$|token_id$"
)
# These more often name a column or a sweep over the data, so the value decides.
_DOUBTFUL_NAME = re.compile(r"[a-z0-9]_(key|pass|pw|auth|pat)$")
_LOOKS_RANDOM = re.compile(
    r"(?=.*[A-Za-z])(?=.*\d.*[A-Za-z]|.*\d{3}|.*[a-z][A-Z].*[A-Z])[^\s/.]{6,}"
)

_WORD = r"""[^\s'"`<>]"""
_SECRET_TEXTS = tuple(
    re.compile(pattern)
    # The first group of each is kept, and the rest of the match is masked.
    for pattern in (
        r"()\b(?:hf_[A-Za-z0-9]{20,}|sk-[\w-]{20,}|gh[pousr]_[A-Za-z0-9]{20,}|A[KS]IA[A-Z0-9]{16}"
        r"|(?:github_pat_|glpat-|wandb_v1_|xox[abps]-|AIza)[\w-]{20,}|eyJ[\w-]{8,}\.eyJ[\w.-]{8,})",
        # Before a URL's host: a password, which may hold any sign; or a token alone.
        r"(?<!abfss)(?<!wasbs)(://)(?!git@|(?:localhost|[\w-]+\.[\w.-]+):\d+/)"
        rf"""(?:[^\s'"/:@]{{0,200}}:{_WORD}{{1,500}}|[^\s'"/]{{1,500}})(?=@[\w\[])""",
        # Whoever has the URL of a webhook can post to it.
        r"(https?://(?:[\w.-]{0,80}(?:hooks?\.|hc-ping\.|ntfy\.|ifttt\.)[\w.:-]{1,80}/"
        rf"|api\.telegram\.org/bot|{_WORD}{{1,200}}?/(?:web)?hooks?/(?![\w-]*\.(?:py|html|md)\b))"
        rf"|\b(?:slack|discord|tgram|ntfys?|pover|pbul|gotifys?|msteams)://){_WORD}+",
        r"""([?&](?i:sig|signature|key|code|auth)=)[^\s'"&]+""",
        r"""((?i:authorization)['"]?\s*[:=]\s*['"]?(?i:basic|bearer|token|digest|bot|key) )\S+?"""
        r"""(?=['"\s]|$)""",
        r"(Bearer )[\w.~+/=-]{8,}",
        r"""(\bwandb login (?:--host[ =]\S+ |--[\w-]+ )*['"]?)"""
        rf"(?!-|(?:to|and|or|with|failed|first|again)\b){_WORD}+",
        r"""(\blogin\(key=['"]|\b(?:sshpass|(?:docker|podman) login)\b[^|;&]{0,200}? -p ?['"]?)"""
        rf"{_WORD}+",
        r"""((?:^|\s)(?:-[a-zA-Z]{0,3}u ?|-U ?|--(?:proxy-)?user[ =])['"]?[\w.@-]{0,200}:)"""
        rf"(?!/){_WORD}+",
    )
)
_NAME = re.compile(
    r"(?<![\w-])(?i:(?:api|access|secret|private|license) (?=key))?[\w-]{2,60}(?![\w-])"
)
_ASSIGNED = re.compile(
    r"""(?P<joint>(?:\\?['"])?(?:\s*(?:[-=]>|[=:|│┃║]|\.{2,})\s*|,\s*|\s+))"""
    r"""(?:(?P<quote>\\?['"])(?P<quoted>.{0,4000}?)(?:(?P=quote)|$)|\[(?P<listed>[^\]]{0,4000})"""
    r"""|(?P<bare>[^\s'"|│┃║{]\S{0,4000}?)(?=[,;&][\w-]+=|[,;)}\]'"]*(?:[\s|│┃║]|$)))"""
)
_NO_SECRET = re.compile(
    r"None|null|[Tt]rue|[Ff]alse|\*+|\d+\.\d+|--.*|(?i:basic|bearer|token|digest|bot|key)|"
)
# Any name of a secret has one of these in it, and few lines do.
_HINT = re.compile(r"(?i)token|secret|pass|pw|key|credential|auth|webhook|cookie|signature|_pat")
_WORDS_OF_CONTEXT = 4


@lru_cache(maxsize=4096)
def _names_secret(name: str) -> bool | None:
    """None if the name alone does not tell."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[^A-Za-z0-9]+", "_", name).lower().strip("_")
    if _VOCABULARY.search(words) or name == "PWD":
        return False
    if _SECRET_NAME.search(words) or _HOLDS_SECRETS.search(name):
        return True
    return None if _DOUBTFUL_NAME.search(words) else False


def _is_secret(name: str, value: object) -> bool:
    named_so = _names_secret(name)
    if named_so is None:
        return isinstance(value, str) and _LOOKS_RANDOM.fullmatch(value[:500]) is not None
    return named_so and bool(value) and value is not True


def mask_text(text: str, is_prose: bool = False) -> str:
    """In prose and code, such as a model writes, a secret's name alone proves nothing."""
    for pattern in _SECRET_TEXTS:
        text = pattern.sub(lambda found: found[1] + MASK, text)
    pieces, used = [], 0
    for name in _NAME.finditer(text) if _HINT.search(text) else ():
        found = None if _names_secret(name[0]) is False else _ASSIGNED.match(text, name.end())
        if found and name.start() >= used:
            start, end = max(map(found.span, ("bare", "quoted", "listed")))
            may_be_one = not is_prose or _LOOKS_RANDOM.fullmatch(text[start:end][:500])
            if may_be_one and _is_assigned_secret(name[0], found["joint"], text[start:end]):
                pieces += [text[used:start], MASK]
                used = end
    return "".join(pieces) + text[used:]


def _is_assigned_secret(name: str, joint: str, value: str) -> bool:
    if _NO_SECRET.fullmatch(value) or not _is_secret(name, value):
        return False
    in_columns = "_" in name and joint.isspace() and joint != " "
    # After no more than a space or a comma, the name may be a word of a sentence.
    is_joined = bool(joint.strip("\\'\", \t")) or name.startswith("--") or in_columns
    return is_joined or (not name.isalpha() and _LOOKS_RANDOM.fullmatch(value) is not None)


def mask(name: str, value: object) -> object:
    """A setting's value, with whatever is secret in it replaced."""
    if isinstance(value, dict):
        # As in a list of environment variables.
        labelled = {"value": value["name"]} if isinstance(value.get("name"), str) else {}
        return {key: mask(labelled.get(key, f"{name}.{key}"), item) for key, item in value.items()}
    if _is_secret(name, value):
        return MASK
    if isinstance(value, (list, tuple)):
        return [
            MASK if _is_secret_argument(value, index) else mask(name, item)
            for index, item in enumerate(value)
        ]
    return mask_text(value) if isinstance(value, str) else value


def _is_secret_argument(items: list[object] | tuple[object, ...], index: int) -> bool:
    """In a command line that is kept as a list, the words before it tell."""
    words = items[max(index - _WORDS_OF_CONTEXT, 0) : index + 1]
    if not index or not isinstance(words[-2], str) or not isinstance(words[-1], (str, int)):
        return False
    before, item = words[-2], str(words[-1])
    if re.fullmatch(r"[\w.-]*[._-][\w.-]*", before) and _is_secret(before, item):
        return not _NO_SECRET.fullmatch(item)
    masked_alone = mask_text(item)
    return masked_alone == item and not mask_text(" ".join(map(str, words))).endswith(item)
