"""Frames back to runs, named for their host and on this machine's clock."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from trainwatch._model.checkpoint import Ground
from trainwatch._model.column import Column
from trainwatch._model.curves import CLOCK, MAX_METRICS
from trainwatch._model.inference import FileNote
from trainwatch._model.problem import Problem
from trainwatch._model.run import Gpu, ObservedRun
from trainwatch._model.samples import (
    SampleItem,
    SampleKind,
    SampleRef,
    SampleTrack,
    in_order,
    track_of,
)
from trainwatch._model.series import NO_STEP
from trainwatch._remote.frames import StreamError
from trainwatch._remote.shapes import FIELD_TYPES, POINT_BYTES, SAMPLES, checked

MAX_RUNS, MAX_POINTS = 10_000, 200_000_000
# Given a run's key on its host, a step, and a track's kind and name.
FetchSamples = Callable[[str, int, str], Sequence[SampleItem]]


class RemoteState(NamedTuple):
    runs: tuple[ObservedRun, ...] = ()
    problems: tuple[Problem, ...] = ()
    complete: bool = False
    gpus: tuple[Gpu, ...] = ()
    free: Mapping[int | None, int] = MappingProxyType({})
    needs: Mapping[str, Ground | None] = MappingProxyType({})
    files: tuple[FileNote, ...] = ()


class _RemoteRun:
    def __init__(self, key: str, fetch: FetchSamples) -> None:
        self.key, self.fetch = key, partial(fetch, key)
        self.fields: dict[str, Any] = {}
        self.tracks: dict[str, SampleTrack] = {}
        self.columns: list[Column] = []
        self.run: ObservedRun | None = None


class Receiver:
    def __init__(self, host: str, skew: float, fetch: FetchSamples) -> None:
        """`skew` is what to add to the far side's times."""
        self.state = RemoteState()
        self._host, self._skew, self._fetch = host, skew, fetch
        self._runs: dict[int, _RemoteRun] = {}

    def take(self, header: Mapping[str, Any], body: bytes) -> bool:
        """Returns whether `state` has changed."""
        try:
            if header["is"] == "run":
                self._take_fields(header)
            elif header["is"] == "points":
                self._take_points(self._runs[header["run"]], header["of"], body)
            elif header["is"] == "whole":
                self._take_whole(header)
                return True
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
            raise StreamError(f"a frame is malformed: {error!r}"[:200]) from None
        return False

    def _take_fields(self, header: Mapping[str, Any]) -> None:
        if "key" in header and len(self._runs) < MAX_RUNS:
            self._runs[checked(header["run"], int)] = _RemoteRun(
                checked(header["key"], str), self._fetch
            )
        elif "key" in header:
            raise StreamError(f"it has over {MAX_RUNS:,} runs, the limit")
        remote, changes = self._runs[header["run"]], dict[str, Any]()
        for name, value in header.get("set", {}).items():
            changes[name] = checked(value, _type_of(name))
        for name, (kept, added) in header.get("extend", {}).items():
            changes[name] = remote.fields[name][:kept] + checked(added, _type_of(name))
        remote.run, remote.fields = None, remote.fields | changes
        for name in header.get("drop", ()):
            del remote.fields[name], remote.tracks[name]
        for name in (name for name in changes if name.startswith(SAMPLES)):
            kind, _, own = (key := name.removeprefix(SAMPLES)).partition(":")
            places = [SampleRef(step, remote.fetch, step, key) for step in changes[name]]
            remote.tracks[name] = track_of(own, checked(kind, SampleKind), [places[0], *places[1:]])
        if "series" in header:
            held = {column.name: column for column in remote.columns}
            names = checked(header["series"], list[str])[: 2 * MAX_METRICS + 1]
            remote.columns = [held.get(name) or Column(name) for name in names]

    def _take_points(self, remote: _RemoteRun, entries: object, body: bytes) -> None:
        at, remote.run = 0, None
        for place, kept, count in checked(entries, list[tuple[int, int, int]]):
            column = remote.columns[place]
            if not 0 <= kept <= column.size or count < 0:
                raise ValueError("points that were never sent are kept")
            if kept < column.size:
                column.drop_from(column.series().point(kept).step)
            steps = np.frombuffer(body, "<i8", count, at)
            if (np.diff(steps, prepend=column.last_step) <= 0).any() or (
                np.abs(steps) > -NO_STEP
            ).any():
                raise ValueError("steps do not rise")
            column.extend(steps, np.frombuffer(body, "<f8", count, at + count * POINT_BYTES // 2))
            at += count * POINT_BYTES
        if (
            len(body) > 65536
            and sum(c.size for r in self._runs.values() for c in r.columns) > MAX_POINTS
        ):
            raise StreamError(f"it has over {MAX_POINTS:,} points, the limit")

    def _take_whole(self, header: Mapping[str, Any]) -> None:
        for number in header.get("gone", ()):
            del self._runs[number]
        for remote in self._runs.values():
            remote.run = remote.run or self._built(remote)
        state = self.state._replace(
            runs=tuple(remote.run for remote in self._runs.values() if remote.run)
        )
        if "problems" in header:
            problems = checked(header["problems"], list[Problem])
            state = state._replace(
                problems=tuple(p._replace(path=self._named(p.path)) for p in problems)
            )
        if "files" in header:
            files = checked(header["files"], list[FileNote])
            state = state._replace(files=tuple(n._replace(path=self._named(n.path)) for n in files))
        if "free" in header:
            free = checked(header["free"], list[tuple[int | None, float]])
            state = state._replace(free={device: int(count) for device, count in free})
        if "needs" in header:
            needs = checked(header["needs"], list[tuple[str, Ground | None]])
            state = state._replace(needs={self._named(path): need for path, need in needs})
        if "gpus" in header:
            state = state._replace(gpus=checked(header["gpus"], tuple[Gpu, ...]))
        self.state = state._replace(complete=bool(header.get("complete", state.complete)))

    def _named(self, text: str) -> str:
        return f"{self._host}:{text}"

    def _built(self, remote: _RemoteRun) -> ObservedRun:
        fields = {name: remote.fields[name] for name in FIELD_TYPES}
        series = {column.name: column.series() for column in remote.columns if column.size}
        clock, timing, job, moved = (
            series.pop(CLOCK, None),
            fields["timing"],
            fields["job"],
            self._moved,
        )
        fields |= {
            "name": self._named(fields["name"]),
            "path": Path(fields["path"]),
            "aliases": tuple(map(self._named, fields["aliases"])),
            "timing": timing._replace(updated=moved(timing.updated), ends=moved(timing.ends)),
            "job": job and job._replace(ends=moved(job.ends), holds_us=False),
            "launches": tuple(
                n._replace(began=moved(n.began), ended=moved(n.ended)) for n in fields["launches"]
            ),
        }
        samples = in_order(remote.tracks.values())
        return ObservedRun(
            self._named(remote.key),
            series=series,
            clock=clock,
            samples=samples,
            host=self._host,
            **fields,
        )

    def _moved(self, time: float | None) -> float | None:
        return None if time is None else time + self._skew


def _type_of(name: str) -> Any:
    return tuple[int, ...] if name.startswith(SAMPLES) else FIELD_TYPES[name]
