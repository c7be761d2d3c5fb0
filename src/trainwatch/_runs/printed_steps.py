"""Gives steps to a log of printed records, from what the run's other logs know now."""

from __future__ import annotations

from collections.abc import Sequence

from trainwatch._model.log import Log, Pace


def with_steps(logs: Sequence[Log], log_interval: int | None) -> list[Log]:
    placed = []
    for log in logs:
        if unplaced := log.printout.unplaced:
            pace = _pace_of([other for other in logs if other is not log]) or Pace()
            log = unplaced.placed(
                log, pace._replace(logging_steps=pace.logging_steps or log_interval)
            )
        placed.append(log)
    return placed


def _pace_of(logs: Sequence[Log]) -> Pace | None:
    """A bar knows each step exactly. Epochs only tell about where a record belongs."""
    newest_first = sorted(logs, key=lambda log: -log.written)
    for log in newest_first:
        if not log.series and log.printout.redraws:
            return Pace(redraws=log.printout.redraws)
    for log in newest_first:
        if not log.positional and (epochs := log.series.get("epoch")):
            # A new pace means placing all over again, so its point moves only as the log doubles.
            step, epoch = epochs.point(2 ** (len(epochs).bit_length() - 1) - 1)
            if step > 0 and 1e-9 < epoch < 1e9:
                loss = log.loss
                interval = int(loss.steps[-1] - loss.steps[-2]) if loss and len(loss) > 1 else None
                return Pace(step / epoch, interval)
    return None
