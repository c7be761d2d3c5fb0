"""What a secret looks like, in a setting and in a line of text."""

from __future__ import annotations

import re
from functools import lru_cache

MASK = "********"

_SECRET_NAME = re.compile(
    r"(^|_)(token|secrets?|passwords?|passwd|pwd|passphrase|credentials?|authorization|webhook"
    r"|cookie|(api|access|secret|private|license|wandb|auth)_?keys?)(_(id|url|key|value))?$"
    r"|(amz|goog)_signature$|(pg|db)pass(word)?$|apitoken$|authtoken$"
)
# After another word these name a secret too, unless that word says otherwise.
_QUALIFIED_NAME = re.compile(r"[a-z0-9]_(key|pass|pw|auth|pat)$")
_HARMLESS_NAME = re.compile(
    r"(^|_)(bos|eos|eot|pad|unk|sep|cls|mask|start|end|stop|image|video|audio|special|per|next"
    r"|placeholder|class|first|last)_token$|token_id$"
    r"|(^|_)(text|label|prompt|input|output|target|source|response|answer|question|content|image"
    r"|video|audio|caption|messages?|chosen|rejected|data|dataset|column|field|metric|monitor|loss"
    r"|reward|fn|sort|group|cache|state|dict|model|ckpt|checkpoint|obs|action|stage|cond|public"
    r"|missing|unexpected|primary|query|id|index|feature|score|split|system|template|rng|barrier)_key$"
    r"|(^|_)(forward|backward|first|second|single|one|two|multi|low|high|band|per)_pass$"
)

_WORD = r"""[^\s'"`<>]"""
_SECRET_TEXTS = tuple(
    re.compile(pattern)
    # The first group of each is kept, and the rest of the match is masked.
    for pattern in (
        r"()\b(?:hf_[A-Za-z0-9]{20,}|sk-[\w-]{20,}|gh[pousr]_[A-Za-z0-9]{20,}|A[KS]IA[A-Z0-9]{16}"
        r"|(?:github_pat_|glpat-|wandb_v1_|xox[abps]-|AIza)[\w-]{20,}|eyJ[\w-]{8,}\.eyJ[\w.-]{8,})",
        # Before a URL's host: a password, which may hold any sign; or a token alone.
        rf"""(://)(?!git@)(?:[^\s'"/:@]{{0,200}}:{_WORD}{{1,500}}|[^\s'"/]{{1,500}})(?=@[\w\[])""",
        # Whoever has the URL of a webhook can post to it.
        r"(https?://(?:[\w.-]{0,80}(?:hooks?\.|hc-ping\.|ntfy\.|ifttt\.)[\w.:-]{1,80}/"
        rf"|api\.telegram\.org/bot|{_WORD}{{1,200}}?/(?:web)?hooks?/(?![\w-]*\.(?:py|html|md)\b))"
        rf"|\b(?:slack|discord|tgram|ntfys?|pover|pbul|gotifys?|msteams)://){_WORD}+",
        r"""([?&](?i:sig|signature|key|code|auth)=)[^\s'"&]+""",
        r"""((?i:authorization)['"]?\s*[:=]\s*['"]?(?i:basic|bearer|token|digest|bot|key) )\S+?"""
        r"""(?=['"\s]|$)""",
        r"(Bearer )[\w.~+/=-]{8,}",
        rf"""(\bwandb login (?:--host[ =]\S+ |--[\w-]+ )*['"]?)(?!-|(?:to|and|or)\b){_WORD}+""",
        rf"""(\blogin\(key=['"]|\b(?:sshpass|login)\b[^|;&]{{0,200}}? -p ?['"]?){_WORD}+""",
        rf"""((?:^|\s)(?:-[uU] ?|--(?:proxy-)?user[ =])['"]?[\w.@-]{{0,200}}:)(?!/){_WORD}+""",
    )
)
_NAME = re.compile(
    r"(?<![\w-])(?i:(?:api|access|secret|private|license) (?=key))?[\w-]{2,60}(?![\w-])"
)
_ASSIGNED = re.compile(
    r"""(?P<joint>['"]?(?:\s*(?:[-=]>|[=:|│┃║]|\.{2,})\s*|,?\s+))"""
    r"""(?:(?P<quote>['"])(?P<quoted>.{0,4000}?)(?:(?P=quote)|$)"""
    r"""|(?P<bare>[^\s'"|│┃║{\[]\S{0,4000}?)(?=[,;&][\w-]+=|[,;)}\]'"]*(?:[\s|│┃║]|$)))"""
)
_NO_SECRET = re.compile(
    r"None|null|[Tt]rue|[Ff]alse|\*+|\d+\.\d+|--.*|(?i:basic|bearer|token|digest|bot|key)|"
)
# Any name of a secret has one of these in it, and few lines do.
_HINT = re.compile(r"(?i)token|secret|pass|pw|key|credential|auth|webhook|cookie|signature|_pat")
_WORDS_OF_CONTEXT = 4


@lru_cache(maxsize=4096)
def is_secret(name: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[^A-Za-z0-9]+", "_", name).lower().strip("_")
    named_so = _SECRET_NAME.search(words) or _QUALIFIED_NAME.search(words)
    return bool(named_so) and not _HARMLESS_NAME.search(words)


def mask_text(text: str) -> str:
    for pattern in _SECRET_TEXTS:
        text = pattern.sub(lambda found: found[1] + MASK, text)
    pieces, used = [], 0
    for name in _NAME.finditer(text) if _HINT.search(text) else ():
        found = _ASSIGNED.match(text, name.end()) if is_secret(name[0]) else None
        if found and name.start() >= used:
            start, end = found.span("bare" if found["bare"] else "quoted")
            if _is_assigned(name[0], found["joint"]) and not _NO_SECRET.fullmatch(text[start:end]):
                pieces += [text[used:start], MASK]
                used = end
    return "".join(pieces) + text[used:]


def _is_assigned(name: str, joint: str) -> bool:
    """A bare space joins only a flag to its value. Otherwise this is a sentence."""
    in_columns = "_" in name and (len(joint) > 1 or "\t" in joint) and not joint.startswith(",")
    return bool(joint.strip("'\", \t")) or name.startswith("--") or in_columns


def mask(name: str, value: object) -> object:
    """A setting's value, with whatever is secret in it replaced."""
    if isinstance(value, dict):
        # As in a list of environment variables.
        labelled = {"value": value["name"]} if isinstance(value.get("name"), str) else {}
        return {key: mask(labelled.get(key, f"{name}.{key}"), item) for key, item in value.items()}
    if is_secret(name) and value and value is not True:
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
    if re.fullmatch(r"[\w.-]*[._-][\w.-]*", before) and is_secret(before):
        return not _NO_SECRET.fullmatch(item)
    masked_alone = mask_text(item)
    return masked_alone == item and not mask_text(" ".join(map(str, words))).endswith(item)
