"""Finds the step and the epoch in a line.

They may be named, as in `Epoch 3/10, step 200`, or known only by their place, as in `[3][100/500]`.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from trainwatch._formats.console.grammar.layout import WHOLE, CounterAt, Field, Scope, taken

_EPOCH_WORDS = ("epoch", "epochs", "ep", "epo", "episode", "episodes", "round", "generation")
# The surest first.
_STEP_WORDS = (
    *("global step", "total timesteps", "num updates", "total step", "iter", "iteration", "step"),
    *(
        "it",
        "itr",
        "batch",
        "batch idx",
        "batch id",
        "n batch",
        "minibatch",
        "update",
        "timestep",
        "total steps",
    ),
    *("steps", "iters", "iterations", "batches", "updates", "timesteps", "global steps"),
    *("num timesteps", "timesteps so far", "tick", "itrs"),
)
# Other spellings, and other languages.
_SAME_AS = {
    **dict.fromkeys(("época", "epoca", "epoche", "époque", "эпоха", "epoka", "에폭"), "epoch"),
    **dict.fromkeys(("エポック", "轮次", "轮数", "轮", "周期"), "epoch"),
    **dict.fromkeys(("iteração", "itération", "iterazione", "iteracja", "itteration"), "iteration"),
    **dict.fromkeys(
        ("迭代", "迭代次数", "次迭代", "训练次数", "n iter", "iteración", "итерация"), "iteration"
    ),
    **dict.fromkeys(("步", "步数", "шаг", "krok", "schritt", "paso", "passo", "스텝"), "step"),
    "ステップ": "step",
    **dict.fromkeys(("episodio", "episódio"), "episode"),
    **dict.fromkeys(("批次", "批", "lote", "батч", "배치"), "batch"),
}
_SPELLINGS = {
    spelling.replace(" ", ""): _SAME_AS.get(spelling, spelling)
    for spelling in (*_EPOCH_WORDS, *_STEP_WORDS, *_SAME_AS)
}
_WORD = "|".join(
    word.replace(" ", "[ _]?")
    for word in sorted((*_EPOCH_WORDS, *_STEP_WORDS, *_SAME_AS), key=len, reverse=True)
)
# As in `3/10`, `3 of 10` or `[3 | 10]`.
_OF = rf"(?:\]?(?: ?/| {{0,3}}of| (?:completed )?out of| \|(?= \d+\])) *\[?(?P<total>{WHOLE}))?"
_NO_UNIT = r"(?!\d|\.\d|[:-]\d|e[-+]\d|%| ?(?:ms|s|secs?|seconds|min)\b(?! *[:=]))"
_NAMED = re.compile(
    r"(?i)(?:(?<![a-z\d_/.-])|(?<=\d/)|(?<=---)|(?<=\.\.)|(?<=\d-))"
    r"(?:(?:train|training|valid|time|trainer|cur|current)[_/])?"
    rf"(?P<word>{_WORD})"
    r"(?P<split>\(\w+\))?"
    r"(?: (?:no\.?|num(?:ber)?|is?)|(?<=\[epoch)\]|(?<=\[step)\]"
    r"|[_ ](?:idx?|index)|_no|_end|(?<!batch)_num)?"
    r"(?:(?:[-_.]|(?<=epoch) - )(?=\d+(?:[\s,:|/\]]|$))"
    r"|\.{0,3}[\"']?(?:[ \t:：=#\[(\"']{1,16}|(?<!\.)))"
    rf"(?P<count>{WHOLE}(?P<part>\.\d+)?)(?P<k>k\b)?{_OF}{_NO_UNIT}"
)
_SUFFIXED = re.compile(
    rf"(?i)(?<![\w./:-])(?<![:=] )(?P<count>{WHOLE})"
    rf"(?: ?/ *(?P<total>{WHOLE}) ?|-?(?:th|st|nd|rd) |-(?=epoch[ :]*[(\[]\d+/))"
    r"(?:mini[- ]?)?(?P<word>epochs?|batch(?:es)?|steps?|iter(?:ation)?s?)\b(?![ :=]+\d)"
)
_AFTER_SO_MANY = re.compile(
    rf"(?i)(?:(?<=\bafter )|(?<=第)|(?<=第 )) *(?P<count>{WHOLE}){_OF} ?(?:training |个)?"
    rf"(?P<word>{_WORD})(?![a-z])(?:\(s\))?"
    # In English a result follows, unlike in `Will evaluate after 500 steps`.
    r"(?:(?<![a-z)])|(?=.*\d\.\d))"
)
_FRACTION = rf" *(?P<count>{WHOLE}) ?/ *(?P<total>{WHOLE})"
# `fold [2/5]` counts no steps.
_BRACKETED = re.compile(
    rf"(?i:(?<!fold)(?<!fold )(?<!fold: )(?<!trial )(?<!run ))\[{_FRACTION}(?: ?\( *[\d.]+%\))? *\]"
)
_AFTER_EPOCH = re.compile(rf"[\]: ,|(-]*{_FRACTION}(?![\d./])|\]? ?\[ *(?P<alone>{WHOLE})\]")
# `[3/40] 1200: loss 0.5` or `[3/40] #1200 loss 0.5`
_THEN_A_COUNT = rf"\] +(?:#|\(?(?=[\d,]+[):,](?!\d)))(?P<inner>{WHOLE})[):,]?"
_BEFORE_A_COUNT = re.compile(rf"^[\s|]*\[{_FRACTION}(?={_THEN_A_COUNT})")
_AFTER_A_FRACTION = re.compile(_THEN_A_COUNT.replace("inner", "count"))
# `[3][100/500]`, `[1, 2000]`, `[3 100/500]`, `Train: 3 [100/500]`, `Train 0,`, and `[12]` or
# `12/50` at the start.
_UNNAMED_EPOCH = re.compile(
    rf"\[ *(?P<count>{WHOLE}){_OF}"
    # Alone on its line, `[0, 1]` is a list.
    r"(?!, \d+\]\s*$)(?=\] {0,2}\[ *\d|\], \[ *\d+/|(?:,| :) +\d+(?:/ *\d+)?\]| +\d+/\d+\])"
)
_AFTER_SPLIT = re.compile(
    rf"(?i)(?<![\w/.-])(?:train|test|val|valid)[: ] *(?P<count>\d{{1,15}})(?!,\d{{3}}){_OF}"
    # `Train: 7000, Val: 1000` gives the sizes of the splits.
    r"(?![ ,|]+(?:val\w*|dev|test)[: ]+\d+(?![\d.]))(?=,| +\[| +\|| \( *\d+%\) \[)"
)
# `[ Valid | 003/100 ]` has an epoch, and `[Valid 20/79]` may have a batch.
_SPLITS = r"(?i:train(?:ing)?|test|val|valid|validation|eval|dev)"
_EPOCH_OF_SPLIT = re.compile(rf"\[ *{_SPLITS} *\|{_FRACTION} *\]")
_STEP_OF_SPLIT = re.compile(
    rf"\[ *{_SPLITS}[ :-]{{1,3}}(?={_FRACTION} *\])"
    # `val 49 mean auc: 0.76`
    rf"|^[\s|]*{_SPLITS} +(?=\d+ +(?i:(?:mean |avg )?(?:loss|acc|auc)))"
    # `eval 200: train 1.55 | val 1.53`
    r"|^[\s|]*(?i:eval(?:uation)?|validation) +(?=\d+: +[A-Za-z].*\d\.\d)"
    r"|^[\s|]*(?i:train +(?=\d+: +loss\b))"
)
# `train: 120 @ epoch 2`
_STEP_BEFORE_EPOCH = re.compile(r"[\s|]*(?i:train(?:ing)?)[: ]+(?=\d[\d,/]* *(?:@|in|of|[,|])? *$)")
_COUNT = re.compile(rf" *(?P<count>{WHOLE}){_OF}")
_SECOND_OF_PAIR = re.compile(rf"(?:,| :|(?= +\d+/)) +(?P<count>{WHOLE}){_OF}\]")
_LEADING = re.compile(
    rf"[\s|:\]=>*-]*(?:\[ *(?=[\d,/ ]+\])|\((?=[\d ]+/)|(?=\d+ ?/ *\d+[\s:,|])|#|count ?[:=] *"
    r"|(?=\d+[ \t]+(?:[-|] )?\[?[A-Za-z]))"
    rf"(?P<count>{WHOLE}){_OF}"
)
# A loop's own variable, as in `Epoch 3, i = 120 / 500, loss = 0.5`.
_INDEX = re.compile(rf"(?<![^\s|:\],-])i ?[:=] *(?P<count>{WHOLE}){_OF}(?![\d.])")
# A line of nothing but `3/50 - 6%`, `【3/50】` or `--- 3 ---`.
_ALONE = re.compile(
    rf"[\s|]*(?:[-=*#]{{3,80}} ?(?=\d+ ?[-=*#]{{3}})|[-=*#(【 ]{{0,80}}(?=\d+ ?/))"
    rf"(?P<count>{WHOLE}){_OF}(?=(?:[-=*#)】: ]{{0,80}}| ?[-(:,] ?[\d.]{{1,8}}%\)?)\s*$)"
)
# `E3/50` or `E=3 B=200`, at the start.
_INITIALS = re.compile(
    rf"[\s|\[]*(?P<epoch>[Ee][=:]? {{0,4}}(?P<count>{WHOLE}){_OF})(?![\w.])"
    rf"(?:[\s|,]+(?P<step>[BISbis][=:]? {{0,6}}(?P<inner>{WHOLE})"
    rf"(?:/(?P<most>{WHOLE}))?)(?![\w.]))?"
)
# `Epoch and iter 3 200`, `epoch/step: 3/200`
_BOTH_NAMED = re.compile(
    r"(?i)\bepoch(?: and |/|, ?)(?:iter(?:ation)?|step|batch)[\])]?[ :=]+[\[(]?"
    r"(?P<count>\d{1,15})(?:, ?|[ /])(?P<inner>\d{1,15})(?![\d./])"
)
_UNNAMED_EPOCHS = (_UNNAMED_EPOCH, _AFTER_SPLIT, _EPOCH_OF_SPLIT, _BEFORE_A_COUNT)
# In `loss for this epoch: 0.53`, that is no count.
_RESULT_OF = re.compile(r"(?i)(?:loss|acc|accuracy) (?:of|for|in) (?:the|this) $")
# In `Num batches each epoch = 36`, the number is an amount. Before a colon it is a count.
_OF_EACH = re.compile(r"(?i) (?:per|each|every|in (?:an|one)|for one) $")
_LENGTH_OF_EPOCH = re.compile(rf"(?i)\b(?:\d|one) epoch ?= ?{WHOLE} (?:batches|steps|iter)")
_OPENS_A_TOTAL = re.compile(r"(?i)\b(?:max|total) $")
_FIRST_VALUE = re.compile(r"\d\.\d|(?i:\b(?:nan|inf)\b)")


class Counters(NamedTuple):
    """The epoch and the step of a line, and what is left of its text."""

    epoch: CounterAt | None
    step: CounterAt | None
    # The text without them, and where the first of them stood.
    rest: str
    start: int


def counter_named(name: str, count: Field, total: Field | None) -> CounterAt | None:
    """Returns the counter that a table's column or row is, if its name is a counter's."""
    found = re.fullmatch(rf"(?i)(?:(?:train|time)[/_])?({_WORD})", name)
    return CounterAt(_plain(found[1]), count, total) if found else None


def counts_epochs(counter: CounterAt) -> bool:
    return counter.word in _EPOCH_WORDS


def is_only_a_count(text: str) -> bool:
    return _ALONE.match(text) is not None


def doubt_of(step_word: str) -> int:
    """Ranks a word for steps. Of several counters, the lowest in rank is the run's step."""
    return _STEP_WORDS.index(step_word) if step_word in _STEP_WORDS else len(_STEP_WORDS)


def find_counters(text: str) -> Counters:
    """Finds a line's epoch and its likeliest step, and blanks them out of the text."""
    if (initials := _INITIALS.match(text)) and _FIRST_VALUE.search(text, initials.end()):
        return _by_initials(text, initials)
    if both := _BOTH_NAMED.search(text):
        step = CounterAt("step", Field(*both.span("inner")))
        return Counters(_counter(both, "epoch"), step, taken(text, *both.span()), both.start())
    return _find_in_words(text)


def _find_in_words(text: str) -> Counters:
    patterns = (_SUFFIXED, _AFTER_SO_MANY, _NAMED)
    found = sorted((m for pattern in patterns for m in pattern.finditer(text)), key=re.Match.start)
    # In `3-epoch (99/500)`, the word belongs to the number before it.
    taken_words = {m.start("word") for m in found if m.re is _SUFFIXED and m[0].endswith("-epoch")}
    found = [m for m in found if m.re is not _NAMED or m.start("word") not in taken_words]
    named = [(m, _counter(m, _plain(m["word"]))) for m in found if _is_counter(m)]
    epochs = [pair for pair in named if counts_epochs(pair[1])]
    steps = [pair for pair in named if not counts_epochs(pair[1])]
    if _BRACKETED.match(text.lstrip(" |")) and (first_value := _FIRST_VALUE.search(text)):
        # In `[500/900] loss 0.1, batch 16`, that is the batch's size.
        steps = [(m, c) for m, c in steps if c.word != "batch" or m.start() < first_value.start()]
    if epochs and epochs[0][1].word.startswith("episode"):
        steps = [pair for pair in steps if not pair[1].word.endswith("s")]  # an episode's length
    if not epochs and len(steps) == 2 and steps[1][1].total and not steps[0][1].total:
        outer, counter = steps[0]
        if counter.word.startswith("iter"):  # as in `iteration:1 step:100/1044`
            epochs = [(outer, counter._replace(word="epoch"))]
            steps = steps[1:]
    places = (pattern.search(text) for pattern in _UNNAMED_EPOCHS)
    if not epochs and (unnamed := next(filter(None, places), None)):
        is_named = any(match.start() <= unnamed.start("count") < match.end() for match, _ in steps)
        epochs = [] if is_named else [(unnamed, _counter(unnamed, "epoch"))]
    step = min((counter for _, counter in steps), key=lambda c: doubt_of(c.word), default=None)
    # Beside another counter, `skipped iterations: 0` is a value.
    steps = [pair for pair in steps if pair[1] is step or not pair[1].word.endswith("s")]
    rest = text
    for match, _ in (*epochs, *steps):
        rest = taken(rest, *match.span())
        if split := match.groupdict().get("split"):
            rest = rest[: match.start("split")] + split + rest[match.end("split") :]
        elif match.re in (_AFTER_SPLIT, _EPOCH_OF_SPLIT):
            rest = text[: match.start("count")] + rest[match.start("count") :]
    epoch_match, epoch = epochs[0] if epochs else (None, None)
    starts = [match.start() for match, _ in (*epochs, *steps)]
    if unworded := _unworded(rest, text, epoch_match, step is None):
        rest = taken(rest, *unworded.span())
        starts = [*starts, unworded.start()]
        word = "i" if unworded.re is _INDEX else ""
        step = step._replace(has_inner=True) if step else _counter(unworded, word)
    return Counters(epoch, step and _scoped(step, epoch), rest, min(starts, default=len(text)))


def _by_initials(text: str, found: re.Match[str]) -> Counters:
    others = _find_in_words(taken(text, *found.span()))
    step = others.step
    if found["step"] and not step:
        most = Field(*found.span("most")) if found["most"] else None
        step = CounterAt("step", Field(*found.span("inner")), most)
    return Counters(others.epoch or _counter(found, "epoch"), step, others.rest, 0)


def _unworded(
    rest: str, text: str, epoch: re.Match[str] | None, is_needed: bool
) -> re.Match[str] | None:
    """Finds a count with no name, such as `[100/500]`, or a number that opens the line."""
    if epoch and epoch.re is _BEFORE_A_COUNT:
        return _AFTER_A_FRACTION.match(text, epoch.end())
    after = None
    if epoch:
        after = _SECOND_OF_PAIR.match(text, epoch.end()) or _AFTER_EPOCH.match(rest, epoch.end())
    if after or not is_needed:
        return after or _BRACKETED.search(rest)
    before_epoch = _STEP_BEFORE_EPOCH.match(text, 0, epoch.start()) if epoch else None
    if split := before_epoch or _STEP_OF_SPLIT.search(rest):
        return _COUNT.match(rest, split.end())
    if bracketed := _BRACKETED.search(rest):
        return bracketed
    first_value = _FIRST_VALUE.search(rest)
    if first_value and (index := _INDEX.search(rest, 0, first_value.start())):
        return index
    if epoch:
        return None
    return _ALONE.match(rest) or (_LEADING.match(rest) if first_value else None)


def _is_counter(found: re.Match[str]) -> bool:
    word, has_part = found["word"].lower(), found.groupdict().get("part")
    # `epochs: 10` is a setting, and `it: 0.25` a time.
    is_setting = word == "epochs" and not found["total"] and found.re is not _AFTER_SO_MANY
    is_of_each = _OF_EACH.search(found.string, max(found.start() - 12, 0), found.start())
    if is_of_each and not found.string.startswith(":", found.end()):
        return False
    if _is_planned(found):
        return False
    if _LENGTH_OF_EPOCH.search(found.string, max(found.start() - 4, 0), found.end() + 12):
        return False
    if has_part and _RESULT_OF.search(found.string, 0, found.start()):
        return False
    return not is_setting and (not has_part or word == "epoch")


def _is_planned(found: re.Match[str]) -> bool:
    """Whether a number is that of all epochs, as in `Total Epoch: 300`, with no result after it."""
    text, start = found.string, found.start()
    is_all = found["word"].lower() == "epoch" and _OPENS_A_TOTAL.search(
        text, max(start - 7, 0), start
    )
    return bool(is_all) and not found["total"] and not _FIRST_VALUE.search(text, found.end())


def _plain(word: str) -> str:
    """Returns the listed spelling of a counter's word: `global step` for `Global_Step`."""
    # A few letters, such as a dotless i, match another's case without having it.
    return _SPELLINGS.get(re.sub("[ _]", "", word.lower()), "step")


def _counter(found: re.Match[str], word: str) -> CounterAt:
    groups = found.groupdict()
    count = Field(*found.span("alone" if groups.get("alone") else "count"))
    total = Field(*found.span("total")) if groups.get("total") else None
    return CounterAt(word, count._replace(scale=1e3 if groups.get("k") else 1.0), total)


def _scoped(step: CounterAt, epoch: CounterAt | None) -> CounterAt:
    """Guesses whether a step counts over the whole run or within an epoch."""
    if step.word.startswith(("global", "num", "total")) or (epoch and step.at < epoch.at):
        return step._replace(scope=Scope.WHOLE_RUN)
    is_inner = step.word == "" or "batch" in step.word
    return step._replace(scope=Scope.EPOCH) if is_inner else step
