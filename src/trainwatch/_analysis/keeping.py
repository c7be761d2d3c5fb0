"""Which checkpoints must stay, and which could go. Nothing here, or anywhere, deletes one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from trainwatch._analysis import advisor
from trainwatch._model.run import Checkpoint, Run


class Fate(NamedTuple):
    run: Run
    checkpoint: Checkpoint
    value: float | None
    rank: int | None
    keep: bool
    reason: str

    @property
    def place(self) -> str:
        return self.run.located(self.checkpoint.path)


def best_saved(run: Run) -> Checkpoint | None:
    """The best of those that are whole and on disk."""
    best = run.best
    if best and best.checkpoint in run.usable_checkpoints:
        return best.checkpoint
    return advisor.best_on_disk(run, best) if best else None


def fates_of(runs: Sequence[Run]) -> list[Fate]:
    """Runs in one folder list the same checkpoints. One is spare only if it is so for all."""
    fates = [fate for run in runs for fate in _fates(run)]
    kept = {fate.place for fate in fates if fate.keep}
    kept |= {run.located(str(folder)) for run in runs for folder in (run.path, *run.path.parents)}
    return [
        fate._replace(keep=True, reason="another run needs it")
        if not fate.keep and fate.place in kept
        else fate
        for fate in fates
    ]


def total_bytes(fates: Sequence[Fate], only_spare: bool = False) -> int:
    return sum(
        {f.place: f.checkpoint.bytes or 0 for f in fates if not (only_spare and f.keep)}.values()
    )


def _fates(run: Run) -> list[Fate]:
    if not run.checkpoints:
        return []
    advice, best, resumed = (
        advisor.advise(run, run.best),
        best_saved(run),
        advisor.to_resume_from(run),
    )
    recorded, fates, beside = run.recorded_best, [], _beside_the_best(run)
    other = advisor.second_opinion(run, run.best) if run.best else None
    histories = [source.path for source in run.sources if source.traits.only_at_saves]
    usable = set(run.usable_checkpoints)
    for row in advice.rows:
        saved = row.checkpoint
        is_whole = saved in usable
        reasons = {
            "best": saved == best,
            "being written": row.state == "being written",
            "last good": "last good" in row.notes,
            "latest resumable": saved == resumed,
            # It loads that one as it ends.
            "the trainer's best": is_whole and recorded is not None and recorded.step == saved.step,
            f"named {saved.label}": is_whole and bool(saved.label),
            "latest": is_whole and not run.failure and saved == run.usable_checkpoints[-1],
            "only history": any(path.startswith(f"{saved.path}/") for path in histories),
            "an earlier job's": saved.stale,
            "newer than the log": is_whole and saved.step > (run.step or 0),
            "next to the best step": saved in beside and row.value is None,
            f"best by {other and other.metric}": is_whole
            and bool(other and other.checkpoint == saved),
            saved.hold: bool(saved.hold),
        }
        reason = next((reason for reason, holds in reasons.items() if holds), None)
        if not saved.exists:
            fates.append(Fate(run, saved, row.value, row.rank, False, row.state))
        else:
            fates.append(
                Fate(run, saved, row.value, row.rank, bool(reason), reason or _why_spare(run, row))
            )
    return fates


def _beside_the_best(run: Run) -> list[Checkpoint]:
    """Where the best step has no save, one on either side may beat all that have a score."""
    saves = run.usable_checkpoints
    if run.best is None or run.best.checkpoint in saves:
        return []
    before = sum(saved.step < run.best.step for saved in saves)
    return saves[max(before - 1, 0) : before + 1]


def _why_spare(run: Run, row: advisor.Row) -> str:
    if not row.checkpoint.complete:
        return "incomplete"
    if run.failure and row.checkpoint.step >= run.failure.step:
        return f"after the {run.failure.what}"
    return "older, and not the best" if row.rank else "older, with no score"
