"""Parses a line's shape into its layout.

A progress bar and a logger's prefix are taken out first. What remains is tried as a rule, as part
of a table, and then as counters with values. Each stage blanks out what it has read, so every
offset stays valid for the original line.
"""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Sequence

from trainwatch._formats.console.grammar import counters, listings, tables, words
from trainwatch._formats.console.grammar.bars import CURSOR_UP, FoundBar, find_bar
from trainwatch._formats.console.grammar.evaluation_sets import (
    with_initials_as_splits,
    with_last_set_held_out,
    with_scores_of_its_loss,
)
from trainwatch._formats.console.grammar.layout import (
    CounterAt,
    CountFromZero,
    Field,
    Form,
    LastOfCount,
    Layout,
    MetricConfidence,
    Scope,
    Split,
    ValueAt,
    taken,
)
from trainwatch._formats.console.grammar.lists import named_lists, with_bare_items
from trainwatch._formats.console.grammar.metadata import (
    find_ending,
    find_last_word,
    find_times,
    find_totals,
    split_prefix,
)
from trainwatch._formats.console.grammar.phrases import without_packing
from trainwatch._formats.console.grammar.remarks import (
    announces_a_best,
    announces_a_save,
    best_in,
    remark_in,
    tells_of_a_change,
)
from trainwatch._formats.console.grammar.unread import find_unread
from trainwatch._formats.console.grammar.values import find_values, with_running_means
from trainwatch._formats.dialects import LineDialect

# Longer lines are data or settings.
_LONGEST_WITH_VALUES = 16_384
_SHORTEST_ERASURE = 9
_RULE = re.compile(r"[\s|+=_*#~─━═┼├┤┌┐└┘┬┴-]+")
_NON_FINITE = re.compile(r"(?i)(?<![a-z])(nan|inf)(?![a-z])")
_TRAINING_LABEL = re.compile(
    r"(?i)(steps?|train(ing)?( steps| progress)?|epochs?|iter\w*|batch\w*|episodes?)?"
)
_NAMED_IN_BARS = ("step", "global step", "total step", "iter", "iteration", "num updates")
_HEADING_WORDS = 5
_WORDS_BEFORE_HEADING = 3
_WORD = re.compile(r"[^\W\d_]{2,}")
_CLOSING_GROUPS = {"finish": Form.FINISH, "early_stop": Form.EARLY_STOP}
_OPENING_COUNTER = re.compile(
    r"(?i)\[?(?:(?:train(?:ing)?|global)[ _])?"
    r"(?:epoch|ep|step|iter|itr|iteration|episode|batch|round|train(?=[ :]+\d+ ))[ :=\[]{1,3}(?=\d)"
    r"|\[\d+\] (?=[a-z])"
)
# Nobody chooses a setting with this many decimals, unless among many others.
_MEASURED, _MOST_FLAGS = re.compile(r"\.\d{3}"), 4
_ENDS_A_RECORD = re.compile(r"(?i)(?:\d\.\d+(?:e[-+]\d+)?|nan)[%s]?[ ,]*$")
# `MeanSquaredError: 0.3` is a metric, and `KeyError: 3` or `ValueError: 0.3` is none.
_EXCEPTION = re.compile(
    r"[\s|]*(?:[\w.]{0,100}(?:Key|Value|Index|Assertion|Runtime|Type)Error: "
    r"|[\w.]{1,100}(?:Error|Exception): (?! *-?\d*\.\d| *nan))"
)
# This holds for the whole line, wherever it stands.
_SPLIT_FIELD = re.compile(
    r"(?i)\b(?:split|phase|mode|stage|set|_type)['\"]?[=:] ?['\"]?(\w+?)(?:_epoch|_iter)?\b"
)
# The scores on such a line are not the model's.
_OF_ONE_CLASS = re.compile(
    r"(?i)(?!.*loss)\W*(?:(?:test|e?val\w*)\W{1,20})?class[ _:#\[]{0,3}\d+\b"
)
# A mark on a record, or a run's name with its settings, as in `Best (lr=0.1) | Episode 100`.
_TAG_OF_A_RECORD = re.compile(
    r"(?i)\s*[\[(*]+ ?new best!? ?[\])*]+|[\s|]*best ?\([^()]*=[^()]*\) *\|"
)
_ESTIMATE = re.compile(r"(?i)\bestimated .*")


def layout_of(text: str, dialects: Sequence[LineDialect]) -> Layout:
    """Parses one line, whose digits are zeros except within names."""
    text = text.rstrip("\r\n")
    if not text.strip(f" \t{CURSOR_UP}"):
        # Blanks that end by going up a line wipe a nested bar as it closes, and no print follows.
        erases = text.count(" ") >= _SHORTEST_ERASURE and not text.endswith(f" {CURSOR_UP}")
        return Layout(Form.ERASURE if erases else Form.BLANK)
    if records := _glued_records(text):
        return Layout(records_at=records)
    if len(text) > _LONGEST_WITH_VALUES:
        return _of_long_line(text)
    bar = find_bar(text)
    own = bar.words if bar else text
    message, time_of_day, date, rank = split_prefix(own)
    layout = _of_bar(bar, message, dialects) if bar else _of_message(own, message, dialects)
    is_counted = layout.epoch or (layout.step and layout.step.at != rank)
    if rank and not is_counted and not own[: rank.start].strip():
        rank = None  # `12: loss 0.5` may count steps, and then each line must be kept.
    is_glued = bar and text[bar.end :].strip(f" {CURSOR_UP}")
    start = listings.text_start(own, message)
    is_record = bar or layout.cells or (layout.step and layout.step.total)
    unread = None if bar or _OF_ONE_CLASS.match(message) else find_unread(message, layout)
    best = None if bar or (layout.losses and layout.step) else best_in(message)
    has_dict = "{'" in own and not bar
    if (unread or best or has_dict) and _known(text, dialects):
        unread, best, has_dict = None, None, False  # A dialect has said which numbers matter.
    last_word = None if is_record or layout.epoch else find_last_word(message)
    if date and time_of_day and not (last_word or layout.values):
        # What `echo done $(date)` prints looks like a logger's prefix, with no message after it.
        last_word = find_last_word(taken(own, date.start, time_of_day[1]))
    return dataclasses.replace(
        layout,
        rank=rank,
        last_word=last_word,
        text_start=start,
        listing=None if is_record else listings.find_listing(text, start, layout),
        times=find_times(message, layout.values, time_of_day, date),
        glued_at=bar.end if bar and is_glued else 0,
        unread=unread,
        best=best,
        announces_best=not (best or is_record) and announces_a_best(message),
        announces_save=not bar and announces_a_save(message),
        awaited=None if bar or layout.values else _awaited(message),
        has_dict=has_dict,
        has_list=not bar and any(named_lists(message)),
        has_non_finite=_NON_FINITE.search(message) is not None,
    )


def _awaited(message: str) -> ValueAt | None:
    """Returns the result whose name and sign end a line."""
    if not message.rstrip().endswith((":", "=")) or words.REMARK.search(message):
        return None
    values = find_values(counters.find_counters(message).rest + " 0.0")
    is_result = values and values[-1].confidence >= MetricConfidence.SCORE
    return values[-1] if is_result and values[-1].at.start > len(message) else None


def _glued_records(text: str) -> tuple[int, ...]:
    """Returns where each record begins, if a line has several that open with the same counter."""
    opening = _OPENING_COUNTER.match(text)
    if not opening or "%|" in text:
        return ()
    records = text.split(opening[0])[1:-1]
    if not records or not all(_ENDS_A_RECORD.search(record[-40:]) for record in records):
        return ()
    return tuple(found.start() for found in re.finditer(re.escape(opening[0]), text))


def _of_long_line(text: str) -> Layout:
    """Parses only the start of a line that is too long to be a record."""
    head = text[:_LONGEST_WITH_VALUES]
    if bar := find_bar(head):
        return Layout(bar=bar.bar, glued_at=bar.end)
    start = listings.text_start(head, split_prefix(head).message)
    listing = listings.find_listing(text, start, Layout())
    has_list = any(named_lists(text))
    return Layout(has_dict="{'" in text, has_list=has_list, text_start=start, listing=listing)


def _of_bar(found: FoundBar, message: str, dialects: Sequence[LineDialect]) -> Layout:
    """Parses the words around a bar, and judges whether the bar may count training."""
    before = message[: found.start]
    label = " ".join(_WORD.findall(before)).lower()
    if cells := tables.find_cells(before):
        step = CounterAt("bar", found.bar.done, found.bar.total, Scope.EPOCH)
        return Layout(Form.CELLS, step=step, cells=cells, bar=found.bar._replace(shows_means=True))
    if columns := tables.find_columns(before):
        return Layout(
            Form.COLUMN_NAMES, columns=columns, bar=found.bar._replace(may_be_training=False)
        )
    layout, _, rest = _counted_values(message, _known(message, dialects))
    layout = dataclasses.replace(layout, values=with_running_means(layout.values))
    split = words.last_split(rest[: found.start])
    has_results = any(
        v.confidence >= MetricConfidence.SCORE and not v.split.evaluates for v in layout.values
    )
    is_named_so = layout.epoch or (_TRAINING_LABEL.fullmatch(label) and not found.counts_bytes)
    trains = bool(has_results or is_named_so) and not split.evaluates
    scope = Scope.WHOLE_RUN if label.endswith("steps") else Scope.UNSURE
    if found.bar.shows_means or (layout.epoch and not layout.step):
        scope = Scope.EPOCH
    if layout.epoch and layout.epoch.total and found.bar.may_wrap and label == "epoch":
        # Lightning's Rich bar counts four epochs from `Epoch 0/3` to `Epoch 3/3`.
        at, total = CountFromZero(*layout.epoch.at), LastOfCount(*layout.epoch.total)
        epoch = layout.epoch._replace(at=at, total=total)
        layout = dataclasses.replace(layout, epoch=epoch)
    elif layout.epoch and "v_num" in message:  # Its tqdm bar counts from 0 too.
        epoch = layout.epoch._replace(at=CountFromZero(*layout.epoch.at))
        layout = dataclasses.replace(layout, epoch=epoch)
    bar = found.bar._replace(may_be_training=trains, says_training=split is Split.TRAINING)
    step = CounterAt("bar", bar.done, bar.total, scope)
    if layout.step and layout.step.word == "global_step":  # A dialect has said so.
        return dataclasses.replace(layout, bar=bar)
    if label in ("epoch", "epochs") and not layout.epoch:
        return dataclasses.replace(layout, epoch=step._replace(word="epoch"), step=None, bar=bar)
    named = layout.step if layout.step and layout.step.word in _NAMED_IN_BARS else None
    return dataclasses.replace(layout, step=step, named_step=named, split=split, bar=bar)


def _of_message(text: str, message: str, dialects: Sequence[LineDialect]) -> Layout:
    """Parses a line with no bar. `message` is `text` with its prefix blanked out."""
    if _RULE.fullmatch(message):
        return Layout(Form.RULE)
    if _EXCEPTION.match(message) or _OF_ONE_CLASS.match(message):
        return Layout()
    known = _known(text, dialects)
    totals = find_totals(taken(message, *known.span()) if known else message)
    if known and known.lastgroup in _CLOSING_GROUPS:
        return Layout(_CLOSING_GROUPS[known.lastgroup], totals=totals)
    if not (known or counters.is_only_a_count(message)) and (row := _of_table(text, message)):
        is_setting = row.form is Form.PAIR_ROW and not row.step
        return dataclasses.replace(row, totals=totals) if is_setting else row
    layout, start, rest = _counted_values(message, known)
    if layout.epoch and layout.step:
        # In `epoch 3, total_steps 5000`, that is the count so far.
        totals = tuple((unit, at) for unit, at in totals if at != layout.step.at)
    results = [value for value in layout.values if value.confidence >= MetricConfidence.SCORE]
    first = min(start, results[0].at.start if results else len(rest))
    # A whole record may have a mark before it, as in `[NEW BEST] Epoch 3: train_loss=0.5`.
    is_record = (layout.epoch or layout.step) and any(not v.split.evaluates for v in results)
    mark = _TAG_OF_A_RECORD.match(rest) if is_record else None
    after_mark = mark.end() if mark else 0
    is_remark = words.REMARK.search(rest, after_mark, first) or _lists_settings(message, results)
    # `Early stopping at epoch 9, best loss 0.5` ends training, whatever it goes on to say.
    sums_up = is_remark or not results or (start < len(rest) and find_ending(message[:first]))
    if sums_up and (ending := find_ending(message)):
        return Layout(ending, totals=totals)
    remark = remark_in(message, layout)
    is_only_remark = remark and (not results or tells_of_a_change(message, results[0]))
    if is_remark or is_only_remark or (totals and not results and not layout.epoch):
        is_counted = results and (layout.epoch or layout.step) and not remark
        return Layout(totals=totals, remark=remark, mention=results[0].at if is_counted else None)
    if not (layout.epoch or layout.step) and _is_prose(rest, layout.values):
        return Layout(totals=totals)
    is_short = len(_WORD.findall(_ESTIMATE.sub("", rest))) <= _HEADING_WORDS
    leads = len(_WORD.findall(rest, 0, start)) <= _WORDS_BEFORE_HEADING
    has_counter = (layout.epoch or layout.step) and leads
    if results or (layout.values and (has_counter or not (layout.epoch or layout.step))):
        values = with_scores_of_its_loss(layout.values)
        return dataclasses.replace(layout, values=values, totals=() if results else totals)
    if is_short and (has_counter or layout.split is not Split.UNSAID):
        return dataclasses.replace(layout, form=Form.HEADING, values=())
    return Layout(totals=totals)


def _lists_settings(message: str, results: Sequence[ValueAt]) -> bool:
    """Whether a line has several flags. A few may stand beside a result, as `best=None` does."""
    flags = len(words.FLAG.findall(message))
    is_measured = any(_MEASURED.search(value.at.text(message)) for value in results)
    return flags > (_MOST_FLAGS if is_measured else 1)


def _is_prose(text: str, values: Sequence[ValueAt]) -> bool:
    """Whether a line is a sentence that has a whole number, as in `Set FULL_ERROR=1 to see...`."""
    if not values or not all(value.at.text(text).isdigit() and not value.unit for value in values):
        return False
    named = sum(len(_WORD.findall(value.name)) for value in values)
    return len(_WORD.findall(text)) - named > _HEADING_WORDS


def _of_table(text: str, message: str) -> Layout | None:
    """Parses a line as a table's row or header, if it is one."""
    if row := tables.as_pair_row(text, message):
        return row
    if cells := tables.find_cells(message):
        return Layout(Form.CELLS, cells=cells)
    if not (columns := tables.find_columns(message)):
        return None
    return Layout(Form.COLUMN_NAMES, columns=columns, column_spans=tables.spans_of_cells(message))


def _known(text: str, dialects: Sequence[LineDialect]) -> re.Match[str] | None:
    """Returns the match of the first dialect that fits the line."""
    return next(filter(None, (dialect.pattern.search(text) for dialect in dialects)), None)


def _counted_values(message: str, known: re.Match[str] | None) -> tuple[Layout, int, str]:
    """Reads counters and values, beginning with those that a dialect has matched.

    It returns the layout, where the first counter stood, and the text without its counters.
    """
    declared: dict[str, Field] = {}
    message = without_packing(with_bare_items(message))
    if known:
        declared = {n: Field(*known.span(n)) for n, at in known.groupdict().items() if at}
        declared = {name: at for name, at in declared.items() if name not in _CLOSING_GROUPS}
        message = taken(message, *known.span())
    epoch, step, rest, start = counters.find_counters(message)
    if "epoch" in declared:
        last = declared.pop("last_epoch", None)
        epochs = LastOfCount(*last) if last else declared.pop("epochs", None)
        epoch = CounterAt("epoch", declared.pop("epoch"), epochs)
        start = 0
    for name, scope in (("step", Scope.UNSURE), ("global_step", Scope.WHOLE_RUN)):
        if name in declared:
            total = declared.pop("steps", None)
            step = CounterAt(name, declared.pop(name), total, scope)
            start = 0
    field = _SPLIT_FIELD.search(rest)
    heading = words.last_split(field[1]) if field else Split.UNSAID
    heading = Split.VALIDATION if declared.pop("validation", None) else heading
    if known and declared.pop("name", None):
        declared = {group.replace("NAME", known["name"]): at for group, at in declared.items()}
    own = (ValueAt(n, at, words.own_split(n), words.confidence_of(n)) for n, at in declared.items())
    values = with_initials_as_splits(with_last_set_held_out((*own, *find_values(rest, heading))))
    split = words.last_split(rest[: values[0].at.start] if values else rest)
    return Layout(Form.VALUES, epoch, step, values, split), start, rest
