"""Gives steps to a console log without a bar, from what the run's other sources know."""

from __future__ import annotations

from collections.abc import Sequence

from trainwatch._formats.console.reader import ConsoleReader
from trainwatch._formats.console.step_finder import Pace
from trainwatch._runs.sources import Context, FileSource


def share_pace(sources: Sequence[FileSource], context: Context) -> None:
    for source in sources:
        reader = source.reader
        if isinstance(reader, ConsoleReader) and reader.pace is None:
            unplaced = source.log.by_trainer and source.log.positional
            if unplaced and (found := _pace_of([s for s in sources if s is not source])):
                reader.follow_pace(found)
                arrived = source.arrived
                source.update(context)
                source.arrived = arrived


def _pace_of(sources: Sequence[FileSource]) -> Pace | None:
    for source in sources:
        epochs = source.log.series("epoch")
        if epochs and not source.log.positional and 1e-9 < epochs.last.value < 1e9:
            loss = source.log.loss()
            interval = int(loss.steps[-1] - loss.steps[-2]) if loss and len(loss) > 1 else None
            return Pace(epochs.last.step / epochs.last.value, interval)
    readers = (source.reader for source in sources if not source.log.names)
    bars = (reader for reader in readers if isinstance(reader, ConsoleReader) and reader.redraws)
    return next((Pace(None, None, reader.redraws) for reader in bars), None)
