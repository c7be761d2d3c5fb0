"""Refuses the output of `trainwatch --json`, whose list of runs would pass for a history."""

from __future__ import annotations

import re
from collections.abc import Sequence

from trainwatch._formats.io.content import Content
from trainwatch._formats.io.reader import NotALogError, Reader, Sample
from trainwatch._model.log import Log

_OPENING = re.compile(rb'\s*\{\s*"(schema"\s*:\s*\d+\s*,\s*"runs|problems)"\s*:\s*\[')


class OwnReportReader(Reader):
    """Recognises a report, so that no later reader takes it."""

    format = "report"
    label = "trainwatch report"

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        return _OPENING.match(sample.head) is not None and b'"runs"' in sample.head

    def read(self, content: Content) -> Sequence[Log]:
        raise NotALogError("is a report by trainwatch, which holds no curves; --export writes them")
