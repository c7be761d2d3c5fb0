"""Finds the named numbers in a line, and the split that each belongs to.

A split carries on to the values after it. `Val Loss: 0.5 Acc: 0.9` gives `Val_Loss` and `Val_Acc`.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import pairwise

from trainwatch._formats.console.grammar import words
from trainwatch._formats.console.grammar.layout import Field, MetricConfidence, Split, ValueAt
from trainwatch._formats.console.grammar.phrases import with_names_beside_values
from trainwatch._formats.console.grammar.slashed import find_slashed
from trainwatch._formats.dialects import NUMBER
from trainwatch._model import metrics
from trainwatch._model.metrics import MULTIPLES

_UNIT = (
    r" ?(?:%|ms|us|secs?|seconds|mins?|minutes|[KMGT]i?B|[a-zA-Z]{2,9}/s(?:ec)?|s/[a-z]{2,5})"
    r"(?![\w/])(?! ?[:=])(?! [\d.]+ *(?:$|[,|]))|[smhkKMGB](?![\w/])| s(?![\w/:=])"
)
# Examples and checkpoints are often called by a number, as `10043.jpg` is.
_FILE_SUFFIX = "jpe?g|png|bmp|tiff?|gif|wav|flac|mp[34]|avi|nii|np[yz]|pkl|pth?|ckpt|h5|txt|json"
_VALUE = re.compile(
    r"(?:(?<![\w.@/\\])|(?<=[为是])|(?:(?<=[Ll]oss)|(?<=[Aa]cc))(?=\d+\.\d\d|nan\b))"
    r"(?<![\w.]-)(?:(?<!\d:)|(?<=[A-Za-z@_]\d:)|(?<=[A-Za-z@_-]\d\d:)|(?<=@\d\.\d:))"
    rf"(?!\d+\.(?i:{_FILE_SUFFIX})\b)"
    # Of `0.51/0.62` the first is read. `0,5312` has a decimal comma, and is not read at all.
    rf"(?:\d+/\d+ ?\( *(?P<share>[\d.]+\d|\d)%\)"
    rf"|(?!\d,\d{{4}}|\d,\d\d?(?![\d,.]))(?P<number>{NUMBER})"
    r"(?:(?<=\.\d\d)/|(?<=\.\d{3})/|(?<=\.\d{4})/|(?![\d/]|[:.-]\d| days?,|-(?:shot|way|fold)))"
    rf"(?:(?P<unit>{_UNIT})|(?![A-Za-z_])|dB|(?=[A-Za-z][A-Za-z_ ]{{1,20}}[:=]))"
    rf"(?: ?\( *(?:(?P<mean>{NUMBER})(?P<mean_unit>\w)?|(?P<split>[A-Za-z]{{3,10}})"
    r"|[-+\d.,/ %]{1,30}z?|\+nanz)\))?)"
)
# Read from the number backwards: its wrapping, the sign that ties it to a name, and a unit.
_LINK = re.compile(
    r"(?: ?[(\[](?P<unit>ms|s|sec|%|[KMG]i?B|[A-Za-z]{2,9}/s[\w/]{0,9})[)\]])?[\"'*]*"
    r"(?P<sign>\s*(?:::?|[=：≈→]|-*->|=*=>)\s*|\s+(?:is|of|was)(?: ?[:=]\s*|\s+)|\s+(?:-+\s+)?"
    r"|(?<=[为是])|(?<=[Ll]oss)|(?<=[Aa]cc))"
    r"(?:(?:tensor|array|(?:np|tf)\.\w+)?[\[(\"']{1,3} *)?$"
)
_WORD = r"[^\W\d][\w/.@'^-]*(?:\([\w.,@:-]{1,14}\)| \([A-Za-z@][\w.@: -]{0,13}\))?"
_NAME = re.compile(rf"(?<![\w/.@])(?<![^|]-)(?<!\w'){_WORD}(?: (?:{_WORD}|@\d+)){{0,4}}$")
_NAME_AFTER = re.compile(rf" +((?:{_WORD} )?{_WORD}) *(?=[,;|]|$)")
_QUANTITY_BEFORE = re.compile(rf"(?<![\w/.@-])({_WORD}) ?(?::|→|-+>|[(\[])[ (\[]*$")
_LONGEST_GAP = 120
_FILLER = frozenset(
    "in at to for took of from after by with on and the is a an than so far over".split()  # noqa: SIM905
)
_NO_METRIC = re.compile(
    r"(?i)(?!.*loss)(.*(?<!per)[_/])?"
    r"(pid|cuda|rank|line|gpu|seed|device|fold|v_num|port|job|version|id|global_step)"
    r"|.*\.py|[AP]M|nan|best"
)
_LABEL = re.compile(r"(?i)(\w+_)?(class|client|worker|idx|trial)")
_OF_A_BOOSTER = re.compile(r"validation_\d+-|valid_\d+_")
_LIST_OF_LOSSES = re.compile(r"(?i)\bloss(?:es)? ?(?::|-+>?|[\[{]) *(?!nan|inf|tensor)[a-z]")
_OPENS_A_LIST = re.compile(
    r"(?i)\W*(?:\w+ ){0,2}(?:(?P<losses>losses)|accuracies)"
    r"(?:: *|:? *\{u?['\"]| +\{ +)[a-z]"
)
_AMONG_LOSSES = re.compile(r"(?i)\bloss(?:es)?: \[[a-z][^\[\]]{0,200}$")
_MORE_OF_A_LIST = re.compile(rf"\.?(?:[, ]+{NUMBER}\.?){{2}}")
_NAMES_A_LIST = re.compile(r"(?i)losses|list|hist")
# As in `[Best : Accuracy=99.5]`.
_BEST_OF = re.compile(r"(?i)[\[(]best ?: *([a-z][\w@]{0,30}) ?[=:] *$")
# In `dev-fscore (Recall=95.3, Precision=95.4)`, the split is that of all in the brackets.
_OPENS_A_GROUP = re.compile(r"[-_][A-Za-z]\w{0,20}:? \($")
_END_OF_SENTENCE = re.compile(r"(?i)(?:.{6,}|done|ended)\.")
_ONLY_A_MEAN = re.compile(r"(?i)(val_|test_)?(epoch|running)_(avg|average|mean)")
_PLAYERS = tuple(
    frozenset(frozenset((name,)) for name in names.split())
    for names in ("g gen generator", "d dis disc discriminator")
)
_MEASURED = re.compile(r"\.\d{4}")
_TIME_UNITS = ("ms", "s", "sec")
_RATE_UNITS = {"ms": "step_time", "s/it": "step_time"}


def find_values(text: str, heading: Split = Split.UNSAID) -> tuple[ValueAt, ...]:
    """Returns the values in a line whose counters have been blanked out.

    `heading` is the split of those that name none, until a word such as `Test:` sets another.
    """
    slashed, text = find_slashed(with_names_beside_values(text))
    found = {value.name: value for value in slashed}
    passed_on = ""  # A name such as `Val Loss` passes this word on to the names after it.
    latest = Split.UNSAID  # This is the last split that any value had.
    previous = ""  # This is the last name without its split, if it had one.
    end = 0
    for value in _VALUE.finditer(text):
        gap = text[end : value.start()]
        before, name, unit = _name_and_unit(gap, value)
        if value[0][-1].isalpha() and _is_only_a_word(gap, name, value):
            continue
        end = value.end()
        # In `Accuracy (Loss): 0.99 (0.03)`, the second number is no running mean.
        has_second = bool(value["mean"]) and gap.rstrip(" :=").endswith(")") and " (" in gap
        if has_second:
            name = name.partition("(")[0]
        if (said := words.last_split(_OPENS_A_GROUP.sub(" (", before))) is not Split.UNSAID:
            heading = said
            passed_on = ""
        split = suffix = words.last_split(value["split"] or "")
        name = "" if _NO_METRIC.fullmatch(name) else words.in_english(name.replace("'s ", " "))
        if words.SPLIT_WORD.fullmatch(name):
            previous = _quantity_before(before) or previous
        if previous and (words.SPLIT_WORD.fullmatch(name) or (not name and split != Split.UNSAID)):
            name = f"{name} {previous}".strip()  # as in `loss train: 1.8, val: 1.9`
        if not (name := name.strip("'") or _name_after(text, value)):
            continue
        if _is_one_of_many(name, gap, text, value) or _opens_pairs(gap, value):
            continue
        name = _spelled_out(name, unit, text[: value.start()])
        if name == "total" and not (found or unit) and _MEASURED.search(value[0]):
            name = "total_loss"  # It opens the terms of a loss, as in `total=1.2875 pose=0.3`.
        spaced = words.SPLIT_WORD.search(name)
        has_split = spaced or suffix is not Split.UNSAID
        previous = " ".join(words.SPLIT_WORD.sub("", name).split()) if has_split else ""
        name = name.replace(" @", "@").replace(" ", "_")
        if spaced:
            passed_on, split = spaced[0].replace(" ", "_"), words.split_of(spaced)
        elif suffix is Split.UNSAID and (split := words.own_split(name)) is Split.UNSAID:
            # On a line that opens with an evaluation, even an unknown metric is part of that.
            is_evaluation = bool(found) and next(iter(found.values())).split.evaluates
            is_unknown = _value(name, value, split, unit).confidence is MetricConfidence.MAYBE
            is_result = words.confidence_of(name) >= MetricConfidence.SCORE
            is_passed = is_result or (is_evaluation and is_unknown)
            if passed_on and (is_passed or name in found):
                name = f"{passed_on}_{name}"
                split = words.last_split(passed_on.replace("_", " "))
            else:
                is_second = name in found and latest.evaluates and said is Split.UNSAID
                split = latest if is_second else heading
        latest = split if split is not Split.UNSAID else latest
        name = next(n for n in _spellings(words.name_in_split(name, split)) if n not in found)
        if not _is_a_label(name, value):
            own = _value(name, value, split, unit)
            found[name] = own._replace(mean=None) if has_second or _has_other_unit(value) else own
    return _with_twins_trusted(tuple(sorted(found.values(), key=lambda value: value.at)))


def with_running_means(values: tuple[ValueAt, ...]) -> tuple[ValueAt, ...]:
    """Takes a value with a name such as `epoch mean` for the mean of the loss before it."""
    means = {
        loss: mean.at
        for loss, mean in pairwise(values)
        if loss.confidence is MetricConfidence.LOSS and _ONLY_A_MEAN.fullmatch(mean.name)
    }
    return tuple(one._replace(mean=one.mean or means.get(one)) for one in values)


def _has_other_unit(value: re.Match[str]) -> bool:
    """Whether a number in brackets has another unit than its value, as in `71% (7.0m)`."""
    return bool(value["mean_unit"]) and value["mean_unit"] != (value["unit"] or "").strip()


def _quantity_before(text: str) -> str:
    """Returns the result that ends a text, as `Acc` does before `train 0.9, val 0.8`."""
    found = _QUANTITY_BEFORE.search(text, max(len(text) - _LONGEST_GAP, 0))
    return found[1] if found and words.confidence_of(found[1]) >= MetricConfidence.SCORE else ""


def _is_one_of_many(name: str, gap: str, text: str, value: re.Match[str]) -> bool:
    """Whether a number only opens a list, as in `IoU: [0.99 0.52 0.61]` or `losses: [3, 2, 1]`.

    After a plain `loss`, the first number is kept, since Keras puts the total there.
    """
    is_listed = gap.rstrip().endswith("[") and _MORE_OF_A_LIST.match(text, value.end())
    is_score = words.confidence_of(name) in (MetricConfidence.SCORE, MetricConfidence.MAYBE)
    return bool(is_listed) and (is_score or _NAMES_A_LIST.search(name) is not None)


def _opens_pairs(gap: str, value: re.Match[str]) -> bool:
    """Whether a number is the first count in a history such as `[(0, 0.29), (1, 0.35)]`."""
    return gap.endswith("[(") and value[0].isdigit()


def _is_a_label(name: str, value: re.Match[str]) -> bool:
    """Whether a number only says which class or client a line is about."""
    return (value["number"] or "").isdigit() and _LABEL.fullmatch(name) is not None


def _spelled_out(name: str, unit: str, before: str) -> str:
    """Completes a name that leaves its quantity unsaid: `val 12s`, or `Losses: G 0.5, D 0.7`."""
    if unit in _TIME_UNITS and words.SPLIT_WORD.fullmatch(name):
        return f"{name}_time"
    if (best := _BEST_OF.search(before)) and name in best[1]:
        return f"best_{name}"
    if name.lower() == "total" and not unit and _LIST_OF_LOSSES.search(before):
        return f"{name}_loss"
    if _AMONG_LOSSES.search(before) and words.confidence_of(name) is MetricConfidence.MAYBE:
        return f"{name}_loss"
    opening = _OPENS_A_LIST.match(before)
    if opening and unit in ("", "%") and words.confidence_of(name) is MetricConfidence.MAYBE:
        return f"{name}_loss" if opening["losses"] else f"{name}_accuracy"
    return name


def _with_twins_trusted(values: tuple[ValueAt, ...]) -> tuple[ValueAt, ...]:
    """Takes an unknown metric for a result if it is given for two splits, as `train-huber` is.

    So are the `G` and the `D` of a GAN, if they stand together.
    """
    unknown = [value for value in values if value.confidence is MetricConfidence.MAYBE]
    trained = {_quantity(value) for value in unknown if value.split is Split.TRAINING}
    twins = trained & {_quantity(value) for value in unknown if value.split.evaluates}
    players = [names & set(map(_quantity, unknown)) for names in _PLAYERS]
    if all(players):
        twins = twins.union(*players)
    return tuple(
        value._replace(confidence=MetricConfidence.SCORE)
        if value in unknown and (_quantity(value) in twins or _OF_A_BOOSTER.match(value.name))
        else value
        for value in values
    )


def _quantity(value: ValueAt) -> frozenset[str]:
    named = frozenset(word for word in metrics.words_of(value.name) if not word.isdigit())
    return named - metrics.SPLIT_WORDS


def _name_after(text: str, value: re.Match[str]) -> str:
    """Returns a name that follows its value, as in `94.2% accuracy`, or an empty string."""
    found = _NAME_AFTER.match(text, value.end()) if "." in value[0] else None
    return found[1] if found and words.confidence_of(found[1]) >= MetricConfidence.SCORE else ""


def _is_only_a_word(gap: str, name: str, value: re.Match[str]) -> bool:
    """Whether a `nan` or an `inf` is prose, as in `number of nan iterations`."""
    is_spelled = (value["number"] or "")[-1:].isalpha()
    is_linked = gap.rstrip(" '\"([").endswith((":", "=", "tensor")) or gap.endswith(" is ")
    is_result = (
        words.confidence_of(name) >= MetricConfidence.SCORE
        or words.SPLIT_WORD.fullmatch(name)
        or _LIST_OF_LOSSES.search(value.string, 0, value.start())
    )
    return (
        is_spelled and not (is_linked or is_result) and metrics.kind(name) > metrics.Kind.GRAD_NORM
    )


def _spellings(name: str) -> Iterator[str]:
    """Yields `loss`, `loss_2` and so on, for a name that a line has more than once."""
    yield name
    yield from (f"{name}_{number}" for number in range(2, 10_000))


def _name_and_unit(gap: str, value: re.Match[str]) -> tuple[str, str, str]:
    """Splits the text before a value into what precedes its name, the name, and the unit."""
    unit, cut = (value["unit"] or "").strip(), max(len(gap) - _LONGEST_GAP, 0)
    link = _LINK.search(gap, cut)
    named = _NAME.search(gap, cut, link.start()) if link else None
    if not link or not named:
        # As in `| 4621 ms | 113446 tok/s`.
        return gap, _RATE_UNITS.get(unit, unit if "/" in unit else ""), unit
    parts = _after_full_stop(_joined_to_brackets(named[0]).split(" "))
    if not link["sign"].strip(" \t-") and _is_result_on_a_split(parts):
        parts = [parts[-1], *_after_filler(parts[:-2])]
    elif not link["sign"].strip(" \t-"):
        parts = _after_filler(parts)
        is_known = parts and (
            words.confidence_of(parts[-1]) is not MetricConfidence.MAYBE
            or words.SPLIT_WORD.fullmatch(parts[-1])
        )
        is_short = len([part for part in parts if part.lower() not in words.MEAN_WORDS]) <= 2
        parts = parts[-3:] if is_known or (is_short and value["number"]) else []
    elif words.confidence_of(parts[-1]) >= MetricConfidence.SCORE:
        is_sentence = len(parts) > 3 or parts[0].lower() in _FILLER or "with" in parts
        parts = _after_filler(parts) if is_sentence else parts
    name = " ".join(parts).rstrip(".")
    length = len(" ".join(parts)) + named[0].count(" (")
    return gap[: max(named.end() - length, 0)], name, unit or link["unit"] or ""


def _is_result_on_a_split(parts: list[str]) -> bool:
    """Whether some words are like `chamfer distance on val`."""
    is_on_a_split = len(parts) > 2 and parts[-2] == "on" and words.SPLIT_WORD.fullmatch(parts[-1])
    return bool(is_on_a_split) and metrics.direction(parts[-3]) is not None


def _joined_to_brackets(name: str) -> str:
    """Makes one word of `f1 (micro avg)`."""
    return re.sub(r" \([^()]*\)", lambda found: found[0][1:].replace(" ", "_"), name)


def _after_full_stop(parts: list[str]) -> list[str]:
    """Returns the words after the end of a sentence. A short word with a dot is abbreviated."""
    ends = [i for i, part in enumerate(parts[:-1]) if _END_OF_SENTENCE.fullmatch(part)]
    return parts[ends[-1] + 1 :] if ends else parts


def _after_filler(parts: list[str]) -> list[str]:
    """Returns the words after the last filler, such as `the` or `with`."""
    fillers = [index for index, part in enumerate(parts) if part.lower() in _FILLER]
    return parts[fillers[-1] + 1 :] if fillers else parts


def _value(name: str, value: re.Match[str], split: Split, unit: str) -> ValueAt:
    """Builds a value, and adjusts the confidence in its name by its unit and notation."""
    group = "number" if value["number"] else "share"
    is_fraction = not value[group].lstrip("-").replace(",", "").isdigit() or unit == "%"
    confidence = words.confidence_of(name)
    if confidence is MetricConfidence.MAYBE and (unit or not is_fraction):
        confidence = MetricConfidence.NONE
    elif confidence is MetricConfidence.MAYBE and words.SPLIT_WORD.fullmatch(name):
        confidence = MetricConfidence.SCORE  # as in `train 3.57 | val 3.60`
    if unit in _TIME_UNITS and metrics.kind(name) > metrics.Kind.TASK:
        confidence = MetricConfidence.NONE
    is_memory = "mem" in name.lower()
    at = Field(*value.span(group), 1.0 if is_memory else MULTIPLES.get(unit, 1.0))
    return ValueAt(
        name, at, split, confidence, Field(*value.span("mean")) if value["mean"] else None, unit
    )
