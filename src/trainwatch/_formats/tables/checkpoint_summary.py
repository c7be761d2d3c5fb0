"""Reads a list of checkpoints with their training losses, which is written when training ends."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from trainwatch._formats.fields import number, tabulate, whole_number
from trainwatch._formats.ingest import Ingest
from trainwatch._formats.io import jsontext
from trainwatch._formats.io.content import Content
from trainwatch._formats.io.reader import Reader, Sample
from trainwatch._formats.tables.record_list import incomplete
from trainwatch._model.checkpoint import Checkpoint
from trainwatch._model.curves import UnreadableError
from trainwatch._model.launch_span import Ending
from trainwatch._model.log import Log
from trainwatch._model.run import RecordedBest
from trainwatch._model.traits import Traits

_TRAITS = Traits(only_at_checkpoints=True, scores_checkpoints=True)


class CheckpointSummaryReader(Reader):
    """Reads a JSON object whose `all_losses` has an entry for each checkpoint."""

    format = "checkpoint_summary"
    label = "checkpoint summary"

    @classmethod
    def recognises(cls, sample: Sample) -> bool:
        head = sample.head
        listed = head.lstrip().startswith(b"{") and b'"all_losses"' in head
        return listed and (b'"checkpoint"' in head or b'"best_checkpoint"' in head)

    def read(self, content: Content) -> Sequence[Log]:
        summary = jsontext.parse_object(content.text.whole().rstrip(b"\0"))
        if summary is None:
            raise incomplete()
        if not isinstance(listed := summary.get("all_losses"), list):
            raise UnreadableError("is not a checkpoint summary: all_losses is no list")
        entries = [entry for entry in listed if isinstance(entry, dict)]
        counted = all(whole_number(entry.get("global_step")) is not None for entry in entries)
        steps = (whole_number(e.get("global_step" if counted else "epoch")) for e in entries)
        by_step = {step: e for step, e in zip(steps, entries, strict=True) if step is not None}
        by_step = dict(sorted(by_step.items()))
        ingest = Ingest(self.dialects.of_a_known_trainer())
        ingest.add(tabulate([{**entry, "global_step": step} for step, entry in by_step.items()]))
        if len(by_step) < len(listed):
            reason = "an entry of all_losses has no epoch of its own"
            ingest.skips.add(reason, len(listed) - len(by_step))
        log = ingest.log(_TRAITS)
        recorded = None
        checkpoints = tuple(
            Checkpoint(entry["checkpoint"], step, number(entry.get("epoch")))
            for step, entry in by_step.items()
            if isinstance(entry.get("checkpoint"), str)
        )
        epoch, path = number(summary.get("best_epoch")), summary.get("best_checkpoint")
        best = next((s for s, e in by_step.items() if number(e.get("epoch")) == epoch), None)
        if epoch is not None:
            value = number(summary.get("best_loss"))
            path = path if isinstance(path, str) else None
            recorded = RecordedBest(value, best, path, log.step or 0, "loss")
        return [
            dataclasses.replace(
                log, ending=Ending(finished=True), checkpoints=checkpoints, recorded_best=recorded
            )
        ]
