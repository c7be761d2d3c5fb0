"""Takes printed settings and source code out of a console's lines, and keeps the settings."""

from __future__ import annotations

import copy
import re
from collections.abc import Mapping
from typing import NamedTuple

from trainwatch._formats.console.grammar.layout import Form, Layout, Listing, MetricConfidence
from trainwatch._formats.console.listings.parsing import closing_of, settings_in, value_of
from trainwatch._formats.settings import MAX_VALUES, flatten
from trainwatch._model.usual_settings import count_usual_settings

Line = tuple[str, Layout]

_MOST_HELD = 5000
_LEAST_USUAL, _LEAST_PAIRS, _LEAST_FLAGS, _MANY_PAIRS = 2, 3, 2, 8
_LEAST_STATEMENTS = 2
# The prefixes of one logger's lines differ in length by no more than a line number does.
_PREFIX_SLACK = 3
# People choose round numbers, so a fraction with this many significant digits was measured.
_DIGITS_OF_A_MEASUREMENT = 3
_UNROUNDED = re.compile(r"-?\d+\.\d{8,}")
_PAIRS_FOR_EACH_UNROUNDED = 10
_CODE = re.compile(
    r"[#@)\]}]|[\w.]+(?:\[.*\]|(?:, [\w.]+)*| ?: [\w.\[\]]+) *[-+*/]?= |[\w.]+\(|\w+=.*[,)]$"
    r"|['\"]|(?:else|try|except|finally|return|assert|yield|raise|break|continue|pass)\b"
)
_GOES_ON = re.compile(r"(dict)?[(\[{](.*[(\[{,])?")
# What Transformers prints of a model, a tokenizer or a generator says nothing of the training.
_OF_A_MODEL = re.compile(r"\wConfig $|generation parameters")


class _Pair(NamedTuple):
    # Its place among the lines that are held.
    line: int
    indent: int
    key: str
    value: str


class ListingSieve:
    """Holds back lines that may be settings, until it is clear whether they are.

    Each line comes out again in its turn. One that proved to be a setting or source code comes out
    as plain text, with only the totals that it announces:

        batch_size: 32      This is held.
        loss_margin: 0.5    So is this.
        seed: 1             So is this.
        loss: 2.3026        This was measured, so the block has ended. It names two usual settings,
                            so its three lines come out as text, and this one as it is.
    """

    def __init__(self) -> None:
        # It is replaced, and never changed. A later listing overrides an earlier one.
        self.settings: Mapping[str, object] = {}
        self._held: list[Line] = []
        # The pairs of a block, and the first value of each key at each indentation.
        self._pairs: list[_Pair] = []
        self._first_values: dict[tuple[int, str], str] = {}
        self._dump: list[str] = []
        # The brackets that are open, in a dump or in the value of the last pair.
        self._depth = 0
        self._statements = 0

    @property
    def is_open(self) -> bool:
        """Whether a listing may be under way, so that no line may be skipped."""
        return bool(self._held or self._statements)

    def fork(self) -> ListingSieve:
        twin = copy.copy(self)
        twin._held, twin._pairs, twin._dump = list(self._held), list(self._pairs), list(self._dump)
        twin._first_values = dict(self._first_values)
        return twin

    def see(self, line: str, layout: Layout) -> list[Line]:
        """Takes a line that is not blank, and returns the lines that are now decided."""
        listing = layout.listing
        if self._dump and self._continues_brackets(line, layout):
            return self._add_to_dump(line, layout, self._without_prefix(line, layout))
        if self._depth and self._pairs and self._continues_brackets(line, layout):
            self._add_to_pair(line, layout)
            return []
        if listing and listing.kind is Listing.STATEMENT:
            # A warning quotes one line of code, and indents it.
            self._statements += 1 if _indent(line, layout.text_start) > 1 else _LEAST_STATEMENTS
            return [*self.release(), _as_text(line, layout)]
        if self._statements >= _LEAST_STATEMENTS and _continues_source(line, layout):
            return [_as_text(line, layout)]
        self._statements = 0
        if self._held and not self._dump and self._continues_block(line, layout):
            self._add_to_block(line, layout)
            return []
        released = self.release(records_follow=bool(listing and listing.kind is Listing.PAIR))
        if listing is None or listing.is_sentence:
            return [*released, (line, layout)]
        if listing.kind is not Listing.NAMED_DUMP and _measures(line, layout):
            return [*released, (line, layout)]
        if listing.kind in (Listing.DUMP, Listing.NAMED_DUMP):
            return released + self._add_to_dump(line, layout, line[listing.value.start :])
        self._add_to_block(line, layout)
        return released

    def release(self, records_follow: bool = False) -> list[Line]:
        """Decides on the lines that are held, since their listing ends here."""
        if not (held := self._held):
            return []
        count = self._take_dump() if self._dump else self._take_block(records_follow)
        self._held, self._pairs, self._first_values, self._dump, self._depth = [], [], {}, [], 0
        return [*(_as_text(*line) for line in held[:count]), *held[count:]]

    def _continues_block(self, line: str, layout: Layout) -> bool:
        """Whether a line belongs to the block of pairs."""
        listing = layout.listing
        if len(self._held) >= _MOST_HELD or _measures(line, layout):
            return False
        if listing is None:
            is_item = line.startswith(("#", "- "), layout.text_start) and not layout.values
            return layout.form is Form.RULE or is_item
        if listing.key is None or listing.kind not in (Listing.PAIR, Listing.TITLE):
            return False
        indent, value = _indent(line, listing.key.start), listing.value.text(line)
        # Several ranks print the same value, and several sections have the same keys.
        is_nested = bool(self._pairs) and indent > self._pairs[0].indent
        return is_nested or self._first_values.get((indent, listing.key.text(line)), value) == value

    def _add_to_block(self, line: str, layout: Layout) -> None:
        listing = layout.listing
        if listing and listing.key and (self._held or listing.kind is Listing.PAIR):
            indent, key = _indent(line, listing.key.start), listing.key.text(line)
            value = listing.value.text(line)
            self._pairs.append(_Pair(len(self._held), indent, key, value))
            self._first_values.setdefault((indent, key), value)
            self._depth = closing_of(value, 0)[1] if _GOES_ON.fullmatch(value) else 0
        self._held.append((line, layout))

    def _add_to_pair(self, line: str, layout: Layout) -> None:
        """Takes a further line of a value, such as MMEngine's `model = dict(`."""
        text = self._without_prefix(line, layout).strip()
        end, self._depth = closing_of(text, self._depth)
        self._pairs[-1] = self._pairs[-1]._replace(value=self._pairs[-1].value + text[:end])
        self._held.append((line, layout))

    def _take_block(self, records_follow: bool) -> int:
        """Keeps the block's settings, and returns how many of its lines they take up."""
        held, count = self._held, len(self._held)
        if count < _LEAST_PAIRS:
            return 0
        # The first record may follow the settings directly.
        for index, (_, layout) in reversed(list(enumerate(held))):
            if _is_heading(layout) or (records_follow and _has_results(layout)):
                count = index
            elif not _has_results(layout):
                break
        pairs = [pair for pair in self._pairs if pair.line < count]
        usual = count_usual_settings(pair.key for pair in pairs)
        # RLlib's blocks of results name a model, workers and a learning rate too.
        measured = sum(bool(_UNROUNDED.fullmatch(pair.value)) for pair in pairs) - 1
        if not usual or count < _LEAST_PAIRS or measured * _PAIRS_FOR_EACH_UNROUNDED > len(pairs):
            return 0
        found = flatten(_values_of(pairs)).values
        first = held[0][1].listing
        has_title = first is not None and first.kind is Listing.TITLE
        if not (has_title or _are_settings(found, usual)):
            return 0
        self._keep(found)
        return count

    def _continues_brackets(self, line: str, layout: Layout) -> bool:
        """Whether a line may be within the open brackets, whose end may have been lost."""
        if self._pairs and _measures(line, layout):
            return False
        is_record = (layout.epoch or layout.step) and _has_results(layout)
        is_item = line.rstrip().endswith((",", ")", "}"))
        return len(self._held) < _MOST_HELD and not (layout.bar or (is_record and not is_item))

    def _without_prefix(self, line: str, layout: Layout) -> str:
        """Cuts off a prefix like that of the dump's first line. Any other is part of a value."""
        first, first_layout = self._held[0]
        length = len(line[: layout.text_start].rstrip())
        usual = len(first[: first_layout.text_start].rstrip())
        return line[length:] if abs(length - usual) <= _PREFIX_SLACK else line

    def _add_to_dump(self, line: str, layout: Layout, text: str) -> list[Line]:
        is_bracketed = self._dump or text.startswith(("(", "{"))
        end, self._depth = closing_of(text, self._depth) if is_bracketed else (len(text), 0)
        self._held.append((line, layout))
        self._dump.append(text[:end])
        return [] if self._depth else self.release()

    def _take_dump(self) -> int:
        """Keeps the dump's settings, and returns how many of its lines they take up."""
        line, layout = self._held[0]
        assert layout.listing is not None
        is_named = layout.listing.kind is Listing.NAMED_DUMP
        if (self._depth or not is_named) and any(_measures(*held) for held in self._held):
            return 0
        found = flatten(settings_in("".join(self._dump))).values
        if not (is_named or _are_settings(found, count_usual_settings(found))):
            return 0
        if not _OF_A_MODEL.search(line, 0, layout.listing.value.start):
            self._keep(found)
        return len(self._held)

    def _keep(self, found: Mapping[str, object]) -> None:
        if len(merged := {**self.settings, **found}) <= MAX_VALUES and merged != self.settings:
            self.settings = merged


def _values_of(pairs: list[_Pair]) -> dict[str, object]:
    """Returns the values of a block under dotted names, by its indentation as in YAML."""
    found: dict[str, object] = {}
    sections: list[tuple[int, str]] = []
    for _, indent, spaced, value in pairs:
        key = spaced.replace(" ", "_")
        sections = [section for section in sections if section[0] < indent]
        if text := value.removesuffix(","):
            found[".".join([*(name for _, name in sections), key])] = value_of(text)
        else:
            sections.append((indent, key))
    return found


def _are_settings(found: Mapping[str, object], usual: int) -> bool:
    """Whether some values are settings, given how many usual ones are among them."""
    flags = sum(value is None or isinstance(value, bool) for value in found.values())
    has_flags = flags >= _LEAST_FLAGS and len(found) >= _MANY_PAIRS
    return len(found) >= _LEAST_PAIRS and usual >= (1 if has_flags else _LEAST_USUAL)


def _continues_source(line: str, layout: Layout) -> bool:
    """Whether a line that follows source code is more of it."""
    start = layout.text_start
    is_indented = _indent(line, start) > 1
    if layout.bar or (_measures(line, layout) and "#" not in line):
        return False
    is_plain = layout.form is Form.TEXT or not (layout.epoch or layout.step or layout.cells)
    return bool(_CODE.match(line.rstrip(), start)) or (is_indented and is_plain)


def _indent(line: str, start: int) -> int:
    return start - len(line[:start].rstrip(" \t"))


def _has_results(layout: Layout) -> bool:
    return any(value.confidence >= MetricConfidence.SCORE for value in layout.values)


def _is_heading(layout: Layout) -> bool:
    return layout.form in (Form.HEADING, Form.RULE) or bool(layout.epoch or layout.step)


def _measures(line: str, layout: Layout) -> bool:
    """Whether a line has a result with more digits than anybody would choose for a setting."""
    return any(
        value.confidence >= MetricConfidence.SCORE and _is_measured(value.at.text(line).lower())
        for value in layout.values
    )


def _is_measured(number: str) -> bool:
    digits = number.partition("e")[0].replace(".", "").strip("+-0")
    return "nan" in number or ("." in number and len(digits) >= _DIGITS_OF_A_MEASUREMENT)


def _as_text(line: str, layout: Layout) -> Line:
    return line, Layout(totals=layout.totals, may_be_notice=layout.may_be_notice)
