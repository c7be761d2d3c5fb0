"""Reads the text between two starts: what it calls the next, and where the last one ends."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise, takewhile

from trainwatch._formats.console.grammar.layout import Form, Layout, MetricConfidence, ValueAt
from trainwatch._formats.console.grammar.shapes import AS_ZEROS, Grammar, without_escapes
from trainwatch._formats.console.grammar.words import SPLIT_WORD
from trainwatch._formats.crashes import CrashWatch

# Each of these words numbers the rounds of a loop. They are in the order in which a name has them.
LOOP_WORDS = (
    *("trial", "experiment", "run", "repeat", "repetition", "seed"),
    *("subject", "task", "split", "fold", "stage", "phase"),
)
_LABEL = re.compile(
    # `Fold 2: 0.91` sums up what is over.
    # `Train/Dev split: 840/209` gives sizes.
    r"(?i)(?<![\w/.-])(?!(?:(?<=dev )|(?<=val )|(?<=test )|(?<=train ))split)"
    rf"(?:(?:random|manual|cur|current|cv|k)[_-]?)?({'|'.join(LOOP_WORDS)})"
    r"(?:[ _]?(?:no\.?|number|num|id|idx|index|n°))?[\s:=#\[('\"_]{0,6}(\d{1,9})"
    r"(?![\w-]|[.:]\d|: +\d+\.\d+%?(?:\s*$|\n))"
    r"|(?<![\w.])(\d{1,3})(?:st|nd|rd|th)[ -](fold|run|trial|split)\b"
)
# `Best fold for the final evaluation: Fold 3` names one that is over.
_OF_THE_BEST = re.compile(rf"(?i)\bbest (?:{'|'.join(LOOP_WORDS)})\b[^\d\n]{{0,60}}\d+")
# What is trained, or on what: `model: vgg16`, or `Training ResNet18`.
_SUBJECT = re.compile(
    r"(?<![\w/.-])(?:(?i:(model|arch|architecture|backbone|dataset|algorithm)"
    r"(?:[ _](?:name|type))?)['\"]? ?[:=] ?['\"]?"
    r"|(?i:training(?: with| on| for)?(?: the)?(?: model)?):? (?=\S+?[A-Z\d]))"
    r"(?!\S*\d{4})([A-Za-z][\w+-]{1,29})(?![\w/\\(=+-]|\.\w)"
)
_TAG = re.compile(r"\[?([A-Za-z][\w+-]{1,29})\]?[ :|-]*(?i:\[?(?:epoch|ep|step|iter|episode))\b")
_PHASE = re.compile(
    rb"(?i)(?<![\w/\\.-])(warm.?up|pre.?train(ing)?|tuning|fine.?tun(e|ing)|unfreez(e|ing)|phase|stage)"
    rb"(?![\w/\\=-]|\.\w|:\s*(true|false|none))"
)
_CLOSING = re.compile(
    rb"(?i)\b(final|finished|done|completed?|total time|best\b.*\d|test\w*\b.*\d\.\d"
    rb"|did not meet early)"
)
_LOADING = re.compile(rb"(?i)\b(load|read|build|creat|prepar|initiali[sz])ing\b")
_BARE_DONE = re.compile(rb"(?i)\b(done|finished|completed?)\W*$")
_LETTERS = re.compile(rb"[A-Za-z\x80-\xff]{2}")
_ENDINGS = (Form.FINISH, Form.EARLY_STOP, Form.RECAP)
_LINES_SEARCHED = 400


def text_of(lines: Sequence[bytes]) -> str:
    """Joins the beginnings of some lines, with no escapes."""
    return without_escapes(b"\n".join(line[:2000] for line in lines)).decode(errors="replace")


def labels_in(lines: Sequence[bytes]) -> dict[str, int]:
    """Returns the last number that these lines give to each word such as `fold`."""
    found = _LABEL.finditer(_OF_THE_BEST.sub("", text_of(lines)))
    return {(label[1] or label[4]).lower(): int(label[2] or label[3]) for label in found}


def subjects_in(lines: Sequence[bytes]) -> dict[str, str]:
    """Returns the names that these lines give to what is trained, under words such as `model`."""
    found = _SUBJECT.findall(text_of(lines))
    return {word.lower() or "model": name for word, name in found}


def tag_of(line: bytes, grammar: Grammar) -> str | None:
    """Returns the word that stands before an entry's counter, as in `[LSTM] Epoch 3`."""
    text, layout = next(grammar.lines(line), ("", Layout()))
    found = _TAG.match(text, layout.text_start)
    return found[1] if found and not SPLIT_WORD.fullmatch(found[1]) else None


def names_a_phase(lines: Sequence[bytes]) -> bool:
    return any(_PHASE.search(line[:200]) for line in lines)


def shape_of(line: bytes) -> bytes:
    """Returns a line's wording, which is the same whatever its numbers are."""
    return re.sub(rb"[0 .-]+", b"0", without_escapes(line[:200]).strip().translate(AS_ZEROS))


class Interlude:
    """The lines after one start's last entry, and before the first entry of the next.

    `head` has the lines before the first entry of the earlier start, and `body` some of those among
    its entries. A line that is like one of the head, and like none of the body, opens a run:

        Fold 1                  head
        Epoch 1 loss 0.9        body
        Epoch 2 loss 0.8        body
        Test accuracy 0.91      This closes the earlier run.
        Fold 2                  This opens the next.
    """

    def __init__(
        self, lines: list[bytes], head: list[bytes], body: list[bytes], grammar: Grammar
    ) -> None:
        self.lines = lines
        self._head = head
        self._usual = set(map(shape_of, body))
        self._grammar = grammar

    def cut(self) -> int:
        """Returns how many of the lines belong to the earlier run."""
        least = self._end_of_notices() or len(list(takewhile(self._is_side_value, self.lines)))
        places: dict[bytes, int] = {}
        for index in reversed(range(least, len(self.lines))):
            places[shape_of(self.lines[index])] = index
        for line in self._head[:_LINES_SEARCHED]:
            shape = shape_of(line)
            is_own = shape in places and shape not in self._usual and _LETTERS.search(shape)
            # The head may begin with the last words of the run before it.
            is_left_over = _CLOSING.search(line[:200]) and not labels_in([line])
            if is_own and not (is_left_over or self._has_results(line)):
                return self._after_scoring(places[shape])
        results = [at for at in range(least, len(self.lines)) if self._has_results(self.lines[at])]
        # If the earlier run printed a result before training, a line like it is the next run's.
        early = Counter(map(shape_of, filter(self._has_results, self._head[-_LINES_SEARCHED:])))
        for at in reversed(results):
            if not early[shape := shape_of(self.lines[at])]:
                return at + 1
            early[shape] -= 1
        return least

    def closes(self) -> bool:
        """Whether the earlier start printed a last word, such as the result of a test."""
        lines = self.novel_lines(self.cut())
        return any(_CLOSING.search(line[:200]) for line in _without_loading(lines))

    def closes_before_crash(self) -> bool:
        """Whether it did so before any sign of trouble, which is then another command's.

        A job that fails may print its best so far on the way out, so that does not count.
        """
        calm = takewhile(self._is_no_notice, self.novel_lines())
        return any(_CLOSING.search(line[:200]) and b"so far" not in line for line in calm)

    def has_novel_results(self) -> bool:
        """Whether the earlier start ends with a kind of result that it had not printed before."""
        return any(map(self._has_results, self.novel_lines(self.cut())))

    def changed_subject(self) -> str | None:
        """Returns the next start's name for its model or its data, if that is another."""
        old, new = subjects_in(self._head), subjects_in(self.lines)
        return next((name for word, name in new.items() if old.get(word, name) != name), None)

    def says_is_done(self, word: str) -> bool:
        """Whether a line closes a part by its label, as `Phase 2 done` does."""
        lines = self.lines[:_LINES_SEARCHED]
        return any(_CLOSING.search(line[:200]) and word in labels_in([line]) for line in lines)

    def novel_lines(self, count: int = _LINES_SEARCHED) -> list[bytes]:
        """Returns those of the first lines that are unlike any that the earlier start printed."""
        known = self._usual.union(map(shape_of, self._head))
        return [line for line in self.lines[:count] if shape_of(line) not in known]

    def can_open(self, first_entry: bytes) -> bool:
        """Whether the next run can be read by itself. A table's row needs its header."""
        if all(layout.form is not Form.CELLS for layout in self._layouts(first_entry)):
            return True
        lines = (*self.lines[self.cut() :], first_entry)
        return any(one.form is Form.COLUMN_NAMES for line in lines for one in self._layouts(line))

    def _after_scoring(self, opening: int) -> int:
        """Passes over a script that opens as training does, and only scores the earlier run."""
        shapes = list(map(shape_of, self.lines[opening : opening + _LINES_SEARCHED]))
        if shapes[0] not in shapes[1:]:
            return opening
        again = opening + shapes.index(shapes[0], 1)
        known = self._usual.union(map(shape_of, self._head))
        novel = (line for line in self.lines[opening:again] if shape_of(line) not in known)
        return again if any(map(self._has_results, novel)) else opening

    def _end_of_notices(self) -> int:
        """Returns how many lines it takes to tell how the earlier run ended."""
        watch, end = CrashWatch(), 0
        for index, raw in enumerate(self.lines[:_LINES_SEARCHED]):
            for line, layout in self._grammar.lines(raw):
                before, was_in_traceback = watch.found, watch.in_traceback
                if layout.may_be_notice or was_in_traceback:
                    watch.see(line)
                if watch.found != before or (watch.found and was_in_traceback):
                    end = index + 1
                elif layout.form in _ENDINGS and not end:
                    end = min(index + 1 + (layout.form is Form.RECAP), len(self.lines))
        return end

    def _has_results(self, line: bytes) -> bool:
        return any(
            (layout.has_dict and b"'epoch'" in line)
            or any(_is_measured(value, text) for value in layout.values)
            for text, layout in self._grammar.lines(line[-2000:])
        )

    def _is_side_value(self, line: bytes) -> bool:
        """Whether it is a usual line of the earlier start's, with only unknown metrics."""
        return shape_of(line) in self._usual and any(
            one.values
            and not (one.epoch or one.step)
            and all(value.confidence is MetricConfidence.MAYBE for value in one.values)
            for one in self._layouts(line)
        )

    def _is_no_notice(self, line: bytes) -> bool:
        return not any(layout.may_be_notice for layout in self._layouts(line))

    def _layouts(self, line: bytes) -> list[Layout]:
        return [layout for _, layout in self._grammar.lines(line[-2000:])]


def _without_loading(lines: Sequence[bytes]) -> Iterator[bytes]:
    """Leaves out each `done` that only answers a line such as `Loading the datasets...`."""
    for before, line in pairwise((b"", *lines)):
        if not (_LOADING.search(before[:200]) and _BARE_DONE.search(line[:200])):
            yield line


def _is_measured(value: ValueAt, line: str) -> bool:
    """Whether a value is a result. A loss that is printed as a whole number is a setting."""
    is_whole_loss = value.confidence is MetricConfidence.LOSS and value.at.text(line).isdigit()
    return value.confidence >= MetricConfidence.SCORE and not is_whole_loss
