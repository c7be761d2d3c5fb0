"""Joins the files that each hold one metric, or one split, of a run.

A framework may declare such files, as DVCLive does `plots/metrics/val/loss.tsv`. Their paths then
give the run's folder and the metrics' names. A script's own `loss.csv` and `accuracy.csv` are
joined too, if each is called after what it holds and they end at about the same step.
"""

from __future__ import annotations

import dataclasses
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

from trainwatch._formats.frameworks import PART_FILES
from trainwatch._model import metrics
from trainwatch._model.curves import only_evaluations
from trainwatch._model.inference import Certainty, Inference, Topic
from trainwatch._model.log import Log
from trainwatch._runs.matching.facts import Memo, Move
from trainwatch._runs.matching.validation_logs import is_left_over, job_words

_FAMILY = "parts"
# A file with a column of one of these names says what it holds only by its own name.
_UNNAMED = metrics.word_set("value values y val")
# These name a term of the loss or one of a job's networks, where other words name the job.
_TERMS = metrics.word_set(
    "g d gen dis disc generator discriminator actor critic policy real fake "
    "kl kld rec recon reconstruction content style"
)
_BY_CLASS = re.compile(
    r"(?i)(?<![a-z])((per|by)([-_][a-z]+)?[-_]|per)(class|label|category)(?![a-z])|class.?wise"
)
_MOST_SPLITS = 3
_SPLITS = {"learn": "train"}


def with_parts_named(logs: Sequence[Log], memo: Memo) -> tuple[list[Log], dict[str, Move]]:
    """Returns the logs, with each part as its run will show it, and hides copies and details."""
    named, least_rank = list[Log](), dict[str, int]()
    ranks: dict[Log, int] = {}
    for log in logs:
        if "train" in log.series and not log.traits.is_console:
            log = memo(_with_splits_named, log)
        if declared := _declared(log.provenance.path) if log.series else None:
            log = memo(_as_declared, log)
            ranks[log], folder = declared[1], log.provenance.folder
            least_rank[folder] = min(least_rank.get(folder, declared[1]), declared[1])
        named.append(log)
    copies = {
        log.key: Move(None, "another file of its writer's has the same, or more")
        for log, rank in ranks.items()
        if rank > least_rank[log.provenance.folder]
    }
    by_class = Move(None, "it has a row for each class in each epoch, and those make no curve")
    hidden = copies | {log.key: by_class for log in named if _is_by_class(log)}
    trained = {log.provenance.folder for log in named if log.loss and len(log.loss) > 1}
    tests = (log for log in named if log.provenance.folder in trained and _is_one_test(log))
    closing = Move(None, "it has the scores of one test, and those make no curve")
    return named, hidden | {log.key: closing for log in tests}


def is_declared_part(log: Log) -> bool:
    return _declared(log.provenance.path) is not None


def _is_by_class(log: Log) -> bool:
    has_rows_in_each_epoch = log.positional and "epoch" in log.series and log.loss is None
    if log.provenance.named or not has_rows_in_each_epoch:
        return False
    return _BY_CLASS.search(log.file_name) is not None


def _is_one_test(log: Log) -> bool:
    """Whether it is one row with no step, under names that do not say that it is a test's."""
    is_one_row = log.positional and log.step == 1 and not log.evaluation_only
    is_table = not (log.traits.is_console or log.provenance.named)
    return is_one_row and is_table and metrics.words_of(log.file_name)[:1] == ("test",)


def _with_splits_named(log: Log) -> Log:
    """Completes the columns `train` and `val` with the metric that their file is called after."""
    words = list(filter(_names_a_metric, metrics.words_of(os.path.splitext(log.file_name)[0])))
    if not words and log.series.keys() <= {"epoch", *metrics.SPLIT_WORDS} and len(log.series) > 1:
        return _with_splits_guessed(log)
    if len(words) != 1:
        return log
    word = "loss" if metrics.is_loss(words[0]) else words[0]
    full = {name: f"{name}_{word}" for name in metrics.SPLIT_WORDS}
    if not log.series.keys().isdisjoint(full.values()):
        return log
    return _renamed(log, lambda name: full.get(name, name))


def _with_splits_guessed(log: Log) -> Log:
    """Takes columns that name only their split for losses, if that of training has fallen."""
    train = log.series["train"]
    if not train.last.value < train.first.value:
        return log
    guess = Inference(
        Topic.ROLE,
        "Its curves are taken for losses",
        "they name no metric, and that of training falls",
        Certainty.GUESSED,
        "name the file after its metric, as in loss.json",
        log.provenance.path,
    )
    log = dataclasses.replace(log, inferences=(*log.inferences, guess))
    return _renamed(log, lambda name: f"{name}_loss")


@lru_cache(maxsize=16384)
def _declared(path: str) -> tuple[re.Match[str], int] | None:
    found = ((files.path.fullmatch(path), files.rank) for files in PART_FILES)
    return next(((match, rank) for match, rank in found if match), None)


def _as_declared(log: Log) -> Log:
    declared = _declared(log.provenance.path)
    assert declared
    groups = declared[0].groupdict()
    split = _SPLITS.get(groups.get("split", ""), groups.get("split"))

    def name_of(name: str) -> str:
        if "metric" in groups and len(log.series) == 1:
            return groups["metric"]
        return f"{split}_{name}" if split and not metrics.names_a_split(name) else name

    if log.provenance.named:
        return _renamed(log, name_of)
    source = log.provenance._replace(folder=groups["folder"])
    return dataclasses.replace(_as_part(_renamed(log, name_of), _FAMILY), provenance=source)


def with_namesakes_joined(logs: Sequence[Log]) -> list[Log]:
    """Makes one family of a folder's tables that are each called after their only metric."""
    by_job = defaultdict[frozenset[str], dict[Log, Log]](dict)
    terms = _terms_among(logs) if len(logs) > 1 else frozenset()
    for log in logs if len(logs) > 1 else ():
        if found := _named_after_its_metric(log, terms):
            by_job[found[0]][log] = found[1]
    parts: dict[Log, Log] = {}
    for job, named in by_job.items():
        if _are_one_run(list(named.values())):
            family = " ".join((_FAMILY, *sorted(job)))
            parts |= {log: _as_part(renamed, family) for log, renamed in named.items()}
    return [parts.get(log, log) for log in logs]


def _terms_among(logs: Sequence[Log]) -> frozenset[str]:
    """Returns the terms that files are called after. One alone, or `d` beside `c`, names a job."""
    words = {word for log in logs for word in job_words(log.file_name)}
    has_letters = any(len(word) == 1 and word.isalpha() for word in words - _TERMS)
    return _TERMS & words if len(_TERMS & words) > 1 and not has_letters else frozenset()


def _named_after_its_metric(log: Log, terms: frozenset[str]) -> tuple[frozenset[str], Log] | None:
    """Returns the other words in the file's name, and the log with its metric's full name."""
    traits = log.traits
    if (
        len(log.series) > 1 + _MOST_SPLITS
        or traits.family
        or traits.is_console
        or log.tracking
        or log.run_id
    ):
        return None
    names = [name for name in log.series if name != "epoch"]
    if len({frozenset(metrics.words_of(name)) - metrics.SPLIT_WORDS for name in names}) != 1:
        return None
    stem, own = os.path.splitext(log.file_name)[0], set(metrics.words_of(names[0]))
    in_stem = metrics.words_of(stem)
    of_metric = {word for word in in_stem if word in own or _names_a_metric(word)}
    if not of_metric or not (own <= _UNNAMED or own & of_metric):
        return None
    of_metric |= terms.intersection(in_stem)
    name = "_".join(word for word in in_stem if word in of_metric or word in metrics.SPLIT_WORDS)
    is_fuller = len(names) == 1 and (own <= _UNNAMED or own < set(metrics.words_of(name)))
    renamed = _renamed(log, lambda _: name) if is_fuller else log
    return job_words(log.file_name) - {*_pieces(of_metric)}, renamed


def _names_a_metric(word: str) -> bool:
    return metrics.kind(word) <= metrics.Kind.GRAD_NORM


def _pieces(words: set[str]) -> Iterator[str]:
    """`job_words` parts letters from digits, as in `f1`."""
    return (piece for word in words for piece in re.findall(r"[a-z]+|\d+", word))


def _are_one_run(logs: Sequence[Log]) -> bool:
    """Whether no two hold the same metric, none ends far before the others, and none is old."""
    names = [name for log in logs for name in log.series if name != "epoch"]
    ends = [log.step or 0 for log in logs]
    newest = max(logs, key=lambda log: log.written)
    if any(is_left_over(log, log.step or 0, newest) for log in logs):
        return False
    if any(log.positional for log in logs):
        fits = all(log.positional and _fits_by_position(log, max(ends)) for log in logs)
    else:
        fits = 2 * min(ends) >= max(ends)
    return len(logs) > 1 and len(set(names)) == len(names) and fits


def _fits_by_position(log: Log, longest: int) -> bool:
    """A list is as long as the longest, or else has an evaluation for every so many of those."""
    length = log.step or 0
    return longest - length <= 1 or (log.evaluation_only and 2 * length <= longest)


def _as_part(log: Log, family: str) -> Log:
    return dataclasses.replace(log, traits=log.traits._replace(family=family, is_part=True))


def _renamed(log: Log, name_of: Callable[[str], str]) -> Log:
    curves = log.curves.renamed({name: name_of(name) for name in log.series if name != "epoch"})
    launch = log.launch._replace(has_trained=not only_evaluations(curves.series))
    return dataclasses.replace(log, curves=curves, launch=launch)
