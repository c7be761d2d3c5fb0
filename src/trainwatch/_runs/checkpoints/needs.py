"""Searches for whatever else needs a checkpoint: a link, a settings file or a running process.

It also notices a file of scores that no reader understood, since that may name another best.

The search goes through everything beneath the user's paths, hidden folders and the insides of
checkpoints too. So it is made only when someone asks what can be deleted.
"""

from __future__ import annotations

import operator
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile

from trainwatch._discovery.path_rules import is_within
from trainwatch._formats.io.content import decode, open_content
from trainwatch._formats.io.failures import GONE, READ_ERRORS
from trainwatch._model.checkpoint import Ground, Reason
from trainwatch._model.run import ObservedRun
from trainwatch._runs.checkpoints.unread_scores import unread_scores
from trainwatch._system.processes import paths_of_processes

MAX_ENTRIES = 1_000_000
_LONGEST_TEXT = 1024 * 1024
_NOT_SEARCHED = (".git", "site-packages", "node_modules", "__pycache__", "conda-meta", "lost+found")
# Settings, scripts and notes. A data set may have a million other text files.
_MAY_NAME_ONE = re.compile(
    r"(?i).*\.(ya?ml|toml|cfg|ini|gin|env|sh|sbatch|slurm|py|ipynb|md)|(Docker|Make|Model)file.*"
    r"|latest|(last_)?checkpoint|(?!tokenizer|generation).*(conf|cfg|args|param|opt|setting|best"
    r"|model|ckpt|checkpoint|ensemble|select|keep|note|readme|serv|deploy).*\.(json|txt)"
)
# A log names every checkpoint that it saves. Only these words single one out.
_SINGLES_OUT = re.compile(r"(?i)best|\bload|resum|restor|\binit")
_PATH_IN_TEXT = re.compile(r"""[^\s'"`,;()\[\]{}<>|]+""")


def find_needs(
    runs: Sequence[ObservedRun], roots: Sequence[str], logs: Sequence[str] = ()
) -> dict[str, Ground | None]:
    """For each path of each checkpoint that might be spare: what needs it, or None.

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
    search.look_for_unread_logs()
    search.look_at_processes()
    search.look_at_runs()
    # A run's folder may be a link that leads out of the user's paths.
    search.look_beneath([*roots, *(str(run.path) for run in runs if len(run.checkpoints) > 1)])
    return search.needs


class _Search:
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
        # It passes quickly over a text that names none. A backslash may stand before any `=`.
        shapes = {re.sub(r"\d+", r"\\d+", re.escape(name)) for name in self._by_name}
        self._any_name = re.compile("|".join(shapes).replace("=", r"\\?="))
        # These have a space or the like, so they are no single word of a text.
        self._odd_names = [name for name in self._by_name if not _PATH_IN_TEXT.fullmatch(name)]

    def look_for_unread_logs(self) -> None:
        taken = self._logs | {str(run.path) for run in self._runs}
        for run in self._runs:
            paths = [p for saved in run.checkpoints for p in saved.paths if p in self.needs]
            if paths and (name := unread_scores(run, taken)):
                self._hold(paths, Ground(Reason.LOG_UNREAD, name))

    def look_at_processes(self) -> None:
        for process in paths_of_processes():
            ground = Ground(Reason.IN_USE, process.title)
            for path in (process.folder, *process.open_files):
                self._hold(self._containing(path), ground)
            # A process may be at work on any run, so it has to name a checkpoint's folder too.
            named = self._named_in("\n".join(process.words), process.folder, least_alike=2)
            self._hold(named, ground)

    def look_at_runs(self) -> None:
        """Their settings, and what they printed as they loaded a checkpoint or called one best."""
        for run in self._runs:
            text = "\n".join(str(v) for v in run.config.values() if isinstance(v, str | list))
            ground = Ground(Reason.NAMED_IN_SETTINGS, f"the settings of {run.name}")
            self._hold(self._named_in(text, str(run.path)), ground)
            for path in (source.path for source in run.sources if source.traits.is_console):
                self._look_at_text(path, only_lines_with=_SINGLES_OUT)

    def look_beneath(self, roots: Sequence[str]) -> None:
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
                        waiting += self._look_at(entry)
            except GONE:
                continue
            except OSError:
                self._give_up(f"{folder} cannot be read")
                return

    def _look_at(self, entry: os.DirEntry[str]) -> list[str]:
        """Returns the folder to go on into, if it is one."""
        if entry.is_symlink():
            self._look_at_link(entry.path)
        elif entry.is_dir():
            return [] if entry.name in _NOT_SEARCHED else [entry.path]
        if _MAY_NAME_ONE.fullmatch(entry.name) and entry.path not in self._real_logs:
            self._look_at_text(entry.path)
        return []

    def _look_at_link(self, link: str) -> None:
        """A link may lead through a checkpoint, by way of another link inside it."""
        folder, name = os.path.split(os.path.join(os.path.dirname(link), os.readlink(link)))
        targets = os.path.join(os.path.realpath(folder), name), os.path.realpath(link)
        for target in targets:
            self._hold(self._containing(target), Ground(Reason.LINKED, link), unless_around=link)

    def _look_at_text(self, path: str, only_lines_with: re.Pattern[str] | None = None) -> None:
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
        self._hold(named, Ground(Reason.NAMED_IN_SETTINGS, path), unless_around=path)

    def _containing(self, real: str) -> list[str]:
        """The checkpoint that this path is, or lies in."""
        while real not in self._by_real_path and real != (above := os.path.dirname(real)):
            real = above
        return self._by_real_path.get(real, [])

    def _named_in(self, text: str, folder: str, least_alike: int = 1) -> list[str]:
        """The checkpoints whose paths stand in a text that was written in this folder."""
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
        """Of `--model=out/checkpoint-5/model.bin`, that is `out/checkpoint-5`."""
        pieces = word.split("/")
        starts = [0, *(found.end() for found in re.finditer("[=:]", pieces[0]))]
        yield from (name for at in starts if (name := pieces[0][at:]) in self._by_name)
        own = [pieces[0][starts[-1] :], *pieces[1:]]
        for index, piece in enumerate(own):
            if index and piece in self._by_name:
                yield "/".join(own[: index + 1])

    def _most_alike(self, path: str, least: int) -> list[str]:
        """A path may be relative to an unknown folder, or be another machine's.

        The checkpoints whose paths end most like it are meant, if at least so many names agree.
        """
        wanted = path.split("/")[::-1]

        def likeness(candidate: str) -> int:
            return len(list(takewhile(bool, map(operator.eq, wanted, candidate.split("/")[::-1]))))

        candidates = self._by_name[wanted[0]]
        most = max(least, *map(likeness, candidates))
        return [candidate for candidate in candidates if likeness(candidate) == most]

    def _hold(self, paths: Sequence[str], ground: Ground, unless_around: str = "") -> None:
        """A checkpoint is not needed by a link or a file that would be deleted with it."""
        for path in paths:
            if not (unless_around and path in self._containing(unless_around)):
                self.needs[path] = self.needs[path] or ground

    def _give_up(self, cause: str) -> None:
        self._hold(list(self.needs), Ground(Reason.SEARCH_INCOMPLETE, cause))
