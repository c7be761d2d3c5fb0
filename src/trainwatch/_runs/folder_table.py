"""The run folders, and in which of them each source's logs are filed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from trainwatch._formats.source import ReadContext
from trainwatch._model.log import Log
from trainwatch._model.run import ObservedRun
from trainwatch._runs.run_folder import RunFolder
from trainwatch._runs.tracked_source import FollowedSource


class FolderTable:
    def __init__(self, context: ReadContext, stall_after: float | None) -> None:
        self._context, self._stall_after = context, stall_after
        self.by_path: dict[str, RunFolder] = {}
        # Folders to rebuild, and whether their checkpoints and settings may have changed.
        self.stale: dict[str, bool] = {}
        # Each source's folders.
        self.filed_in: dict[str, list[str]] = {}

    def runs(self) -> Iterator[ObservedRun]:
        return (run for folder in self.by_path.values() for run in folder.runs)

    def file(
        self, source: FollowedSource, placed: Iterable[tuple[str, Log]], owner: str | None
    ) -> list[str]:
        """Each log in its folder, and the source's problems with them. Returns those with news."""
        logs: defaultdict[str, list[Log]] = defaultdict(list)
        for path, log in placed:
            logs[path].append(log)
        troubled = [owner or source.folder] if source.problems else []
        if source.problems and logs and any(log.tracking for log in source.logs):
            troubled = list(logs)
        paths, news = dict.fromkeys([*logs, *troubled]), []
        self.withdraw(source.key, paths)
        for path in paths:
            if path not in self.by_path:
                self.by_path[path] = RunFolder(path, self._context, self._stall_after)
            problems = source.problems if path in troubled else ()
            if self.by_path[path].take(source.key, logs[path], problems):
                self.mark_stale(
                    path, on_disk=any(log.traits.only_at_checkpoints for log in logs[path])
                )
                news.append(path)
        if paths:
            self.filed_in[source.key] = list(paths)
        return news

    def withdraw(self, source_key: str, keeping: Collection[str] = ()) -> list[str]:
        paths = [path for path in self.filed_in.pop(source_key, []) if path not in keeping]
        for path in paths:
            self.by_path[path].withdraw(source_key)
            self.mark_stale(path, on_disk=True)
        return paths

    def mark_stale(self, path: str, on_disk: bool) -> None:
        if path in self.by_path:
            self.stale[path] = on_disk or self.stale.get(path, False)

    def rebuild(self, path: str) -> None:
        folder = self.by_path[path]
        folder.rebuild(self.stale.pop(path))
        if not folder.source_keys:
            del self.by_path[path]
