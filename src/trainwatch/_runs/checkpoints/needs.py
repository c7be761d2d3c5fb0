"""This module searches for whatever needs a checkpoint: a link, a settings file or a process.

It also notices a file of scores that no reader understood, since that may name another best
checkpoint.

The search goes through everything beneath the user's paths, including hidden folders and the
insides of checkpoints. It is therefore made only when someone asks what can be deleted.
"""

from __future__ import annotations

import operator
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import takewhile

from trainwatch._discovery.path_rules import is_skipped_folder, is_within
from trainwatch._discovery.stamps import stamp_of
from trainwatch._formats.io.content import decode, open_content
from trainwatch._formats.io.failures import GONE, READ_ERRORS
from trainwatch._formats.io.folders import entries_of
from trainwatch._model import metrics
from trainwatch._model.checkpoint import Ground, Reason
from trainwatch._model.run import ObservedRun
from trainwatch._system.processes import paths_of_processes

MAX_ENTRIES = 1_000_000
_LONGEST_TEXT = 1024 * 1024
_NOT_SEARCHED = (".git", "site-packages", "node_modules", "__pycache__", "conda-meta", "lost+found")
# Only settings, scripts and notes are read, since a data set may have a million text files.
_MAY_NAME_A_CHECKPOINT = re.compile(
    r"(?i).*\.(ya?ml|toml|cfg|ini|gin|env|sh|sbatch|slurm|py|ipynb|md)|(Docker|Make|Model)file.*"
    r"|latest|(last_)?checkpoint|(?!tokenizer|generation).*(conf|cfg|args|param|opt|setting|best"
    r"|model|ckpt|checkpoint|ensemble|select|keep|note|readme|serv|deploy).*\.(json|txt)"
)
# A log names every checkpoint that it writes. Only a line with one of these words singles one out.
_SINGLES_OUT = re.compile(r"(?i)best|\bload|resum|restor|\binit")
_PATH_IN_TEXT = re.compile(r"""[^\s'"`,;()\[\]{}<>|]+""")


def find_needs(
    runs: Sequence[ObservedRun], roots: Sequence[str], logs: Sequence[str] = ()
) -> dict[str, Ground | None]:
    """Maps each path of each checkpoint that might be spare to what needs it, or to None.

    `roots` and `logs` are the paths that the user gave.
    """
    paths = [
        path
        for run in runs
        if len(run.usable_checkpoints) > 1
        for checkpoint in run.usable_checkpoints
        if not (checkpoint.doubt or checkpoint.label)
        for path in checkpoint.paths
    ]
    if not paths:
        return {}
    if missing := next((path for path in (*roots, *logs) if not os.path.exists(path)), None):
        return dict.fromkeys(paths, Ground(Reason.LOG_UNREAD, missing))
    search = _Search(paths, [os.path.realpath(root) for root in roots], runs)
    search.check_unread_logs()
    search.check_processes()
    search.check_runs()
    # A run's folder may be a link that leads out of the user's paths.
    search.check_trees([*roots, *(str(run.path) for run in runs if len(run.checkpoints) > 1)])
    return search.needs


class _Search:
    """One search. Each check fills in `needs`, and the first reason found for a path stays."""

    def __init__(
        self, paths: Sequence[str], real_roots: Sequence[str], runs: Sequence[ObservedRun]
    ) -> None:
        self._runs, self._logs = runs, {source.path for run in runs for source in run.sources}
        self._real_logs = set(map(os.path.realpath, self._logs))
        self.needs: dict[str, Ground | None] = dict.fromkeys(paths)
        self._by_real_path = defaultdict[str, list[str]](list)
        self._by_name = defaultdict[str, list[str]](list)
        for path in paths:
            real = os.path.realpath(path)
            if not any(is_within(real, root) for root in real_roots):
                self.needs[path] = Ground(Reason.OUTSIDE_PATH)
            elif os.path.islink(path):
                self.needs[path] = Ground(Reason.IS_LINK)
            else:
                self._by_real_path[real].append(path)
                self._by_name[os.path.basename(path)].append(path)
        # This quickly rules out a text that names none. A backslash may come before any `=`.
        shapes = {re.sub(r"\d+", r"\\d+", re.escape(name)) for name in self._by_name}
        self._any_name = re.compile("|".join(shapes).replace("=", r"\\?="))
        # These names have a space or the like, so they never appear as one word of a text.
        self._odd_names = [name for name in self._by_name if not _PATH_IN_TEXT.fullmatch(name)]

    def check_unread_logs(self) -> None:
        taken = self._logs | {str(run.path) for run in self._runs}
        for run in self._runs:
            paths = [
                p for checkpoint in run.checkpoints for p in checkpoint.paths if p in self.needs
            ]
            if paths and (name := _unread_scores(run, taken)):
                self._mark_needed(paths, Ground(Reason.LOG_UNREAD, name))

    def check_processes(self) -> None:
        for process in paths_of_processes():
            ground = Ground(Reason.IN_USE, process.title)
            for path in (process.folder, *process.open_files):
                self._mark_needed(self._containing(path), ground)
            # A process may be at work on any run, so it has to name a checkpoint's folder too.
            named = self._named_in("\n".join(process.words), process.folder, least_alike=2)
            self._mark_needed(named, ground)

    def check_runs(self) -> None:
        """Checks the runs' settings, and console lines that load a checkpoint or call one best."""
        for run in self._runs:
            text = "\n".join(str(v) for v in run.config.values() if isinstance(v, str | list))
            ground = Ground(Reason.NAMED_IN_SETTINGS, f"the settings of {run.name}")
            self._mark_needed(self._named_in(text, str(run.path)), ground)
            for path in (source.path for source in run.sources if source.traits.is_console):
                self._check_text(path, only_lines_with=_SINGLES_OUT)

    def check_trees(self, roots: Sequence[str]) -> None:
        """Walks the folders for links and settings. If it cannot finish, everything is needed."""
        waiting, seen, entries = sorted(map(os.path.realpath, roots)), set[str](), 0
        while waiting and self._by_real_path:
            if (folder := waiting.pop()) in seen:
                continue
            seen.add(folder)
            try:
                with os.scandir(folder) as found:
                    for entry in found:
                        if (entries := entries + 1) > MAX_ENTRIES:
                            self._give_up(f"there are over {MAX_ENTRIES:,} files")
                            return
                        waiting += self._check_entry(entry)
            except GONE:
                continue
            except OSError:
                self._give_up(f"{folder} cannot be read")
                return

    def _check_entry(self, entry: os.DirEntry[str]) -> list[str]:
        """Checks one entry of a folder. Returns its path in a list if it is a folder to walk."""
        if entry.is_symlink():
            self._check_link(entry.path)
        elif entry.is_dir():
            return [] if entry.name in _NOT_SEARCHED else [entry.path]
        if _MAY_NAME_A_CHECKPOINT.fullmatch(entry.name) and entry.path not in self._real_logs:
            self._check_text(entry.path)
        return []

    def _check_link(self, link: str) -> None:
        """Checks a link's next target and its final one, either of which may be in a checkpoint."""
        folder, name = os.path.split(os.path.join(os.path.dirname(link), os.readlink(link)))
        targets = os.path.join(os.path.realpath(folder), name), os.path.realpath(link)
        for target in targets:
            self._mark_needed(self._containing(target), Ground(Reason.LINKED, link), referrer=link)

    def _check_text(self, path: str, only_lines_with: re.Pattern[str] | None = None) -> None:
        try:
            with open_content(path) as content:
                text = decode(content.text_head(_LONGEST_TEXT))
        except READ_ERRORS:
            return
        if not self._any_name.search(text):
            return
        lines: Iterable[str] = filter(self._any_name.search, text.splitlines())
        if only_lines_with:
            lines = filter(only_lines_with.search, lines)
        named = self._named_in("\n".join(lines), os.path.dirname(path))
        self._mark_needed(named, Ground(Reason.NAMED_IN_SETTINGS, path), referrer=path)

    def _containing(self, real: str) -> list[str]:
        """Returns the paths of the checkpoint that this real path is, or lies in."""
        while real not in self._by_real_path and real != (above := os.path.dirname(real)):
            real = above
        return self._by_real_path.get(real, [])

    def _named_in(self, text: str, folder: str, least_alike: int = 1) -> list[str]:
        """Returns the checkpoints that a text names. Relative paths start from `folder`."""
        found = [path for name in self._odd_names if name in text for path in self._by_name[name]]
        for word in set(_PATH_IN_TEXT.findall(text)):
            # Hydra escapes the `=` in a name.
            for path in self._paths_ending_in_a_name(word.replace("\\=", "=")):
                joined = os.path.join(folder, os.path.expanduser(path))
                if "\0" not in joined and os.path.lexists(joined):
                    found += self._containing(os.path.realpath(joined))
                else:
                    found += self._most_alike(path, least_alike)
        return found

    def _paths_ending_in_a_name(self, word: str) -> Iterator[str]:
        """Yields `out/checkpoint-5` for a word such as `--model=out/checkpoint-5/model.bin`."""
        pieces = word.split("/")
        starts = [0, *(found.end() for found in re.finditer("[=:]", pieces[0]))]
        yield from (name for at in starts if (name := pieces[0][at:]) in self._by_name)
        own = [pieces[0][starts[-1] :], *pieces[1:]]
        for index, piece in enumerate(own):
            if index and piece in self._by_name:
                yield "/".join(own[: index + 1])

    def _most_alike(self, path: str, least: int) -> list[str]:
        """Returns the checkpoints whose paths end most like this one, in at least `least` parts.

        The path may be relative to an unknown folder, or be another machine's.
        """
        wanted = path.split("/")[::-1]

        def likeness(candidate: str) -> int:
            return len(list(takewhile(bool, map(operator.eq, wanted, candidate.split("/")[::-1]))))

        candidates = self._by_name[wanted[0]]
        most = max(least, *map(likeness, candidates))
        return [candidate for candidate in candidates if likeness(candidate) == most]

    def _mark_needed(self, paths: Sequence[str], ground: Ground, referrer: str = "") -> None:
        """Records a need, unless the referring link or file is inside the checkpoint itself."""
        for path in paths:
            if not (referrer and path in self._containing(referrer)):
                self.needs[path] = self.needs[path] or ground

    def _give_up(self, cause: str) -> None:
        self._mark_needed(list(self.needs), Ground(Reason.SEARCH_INCOMPLETE, cause))


_SCORES_DEPTH = 3
_SAMPLE_BYTES = 4096
_TRACKERS_FOLDERS = ("wandb", "mlruns", "mlartifacts")
_MAY_HOLD_SCORES = re.compile(
    r"(?i)(?!.*(pred|sample|output|generat|conf|args)).*"
    r"\.(log|out|txt|[ct]sv|jsonl?|xlsx|np[yz]|pkl|parquet)"
)
_STEP = re.compile(rb'(?i)(?:epoch|step|checkpoint|ckpt)\W{0,3}_?\d|"\d+"\s*:')
_SCORE_WORDS = frozenset(("results", "scores", "metrics", "history", "evals", "evaluations"))


def _unread_scores(run: ObservedRun, taken: Collection[str]) -> str | None:
    """Finds a file of scores that was written during the run, but that no reader understood.

    The result is relative to the run's folder. `taken` has the paths of the logs that were read,
    and of the folders of all runs.
    """
    folder = str(run.path.parent if run.path.is_file() else run.path)
    began = min(checkpoint.modified or 0.0 for checkpoint in run.usable_checkpoints)
    checkpoint_paths = {path for checkpoint in run.checkpoints for path in checkpoint.paths}
    for path in _files_beneath(folder, taken, checkpoint_paths, _SCORES_DEPTH):
        name = os.path.relpath(path, folder)
        stamp = stamp_of(path) if _is_named_like_scores(name) else None
        if (
            stamp
            and stamp.size
            and stamp.modified >= began
            and _may_compare_checkpoints(path, name)
        ):
            return name
    return None


def _files_beneath(
    folder: str, taken: Collection[str], checkpoint_paths: Collection[str], depth: int
) -> Iterator[str]:
    for entry in entries_of(folder):
        if entry.path in taken or entry.path in checkpoint_paths:
            continue
        if _MAY_HOLD_SCORES.fullmatch(entry.name):
            yield entry.path
        elif depth and entry.is_dir(follow_symlinks=False) and not _is_skipped(entry.name):
            yield from _files_beneath(entry.path, taken, checkpoint_paths, depth - 1)


def _is_skipped(folder_name: str) -> bool:
    return is_skipped_folder(folder_name) or folder_name in _TRACKERS_FOLDERS


def _is_named_like_scores(name: str) -> bool:
    has_word = not _SCORE_WORDS.isdisjoint(metrics.words_of(name))
    return has_word or metrics.is_evaluation(name) or metrics.direction(name) is not None


def _may_compare_checkpoints(path: str, name: str) -> bool:
    """Whether a file may score several checkpoints.

    A test's results, or one flat JSON object, are taken to be final unless they name several steps.
    """
    is_test = "test" in metrics.words_of(name)
    if re.search(r"\d", name) or not (is_test or name.endswith(".json")):
        return True
    try:
        with open_content(path) as content:
            start = content.text_head(_SAMPLE_BYTES)
    except READ_ERRORS:
        return True
    is_nested = b"[" in start or start.count(b"{") > 1
    return len(_STEP.findall(start)) > 2 or (is_nested and not is_test)
