"""Seconds of training at each step, from whichever times the entries carry."""

from __future__ import annotations

from dataclasses import dataclass

from trainwatch._formats.console.loop.entry import Times

_DAY = 86400.0
_LONGEST_STEP = 1e6


@dataclass
class Stopwatch:
    seconds: float = 0.0
    # Where the present launch began.
    launched: float = 0.0
    seconds_each_step: float | None = None
    # It goes by the time of day, so it also counts the time between launches.
    runs_on: bool = False
    _last: Times | None = None
    _elapsed_falls: bool = False

    def read(self, times: Times, steps_on: int, is_new_count: bool) -> float | None:
        """`is_new_count` is true at a new epoch or launch, where elapsed times may start again."""
        last, self._last = self._last or Times(times.time_of_day, elapsed=0.0), times
        before = self.seconds
        if times.time_of_day is not None and last.time_of_day is not None:
            self.runs_on = True
            # Zones and the order of day and month are unknown, so the date is left aside.
            passed = (times.time_of_day - last.time_of_day) % _DAY
            self.seconds += passed if passed < _DAY - 60 else 0.0
        elif times.elapsed is not None and not self._elapsed_falls:
            passed = times.elapsed - (last.elapsed or 0.0)
            self._elapsed_falls = passed < 0 and not is_new_count and steps_on > 0
            self.seconds += passed if passed >= 0 else times.elapsed
        elif times.each_step is not None and 0 <= times.each_step < _LONGEST_STEP:
            self.seconds += times.each_step * max(steps_on, 0)
        else:
            return None
        if steps_on > 0:
            self.seconds_each_step = (self.seconds - before) / steps_on
        return self.seconds

    def restart_bar(self) -> None:
        if self._last:
            self._last = self._last._replace(elapsed=0.0)
