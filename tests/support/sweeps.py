"""A finished sweep, put back to how it stood at an earlier moment."""

import dataclasses
import json
import shutil

from trainwatch._alerts.rules.sweep import SweepWatch
from trainwatch._analysis.groups import groups_of
from trainwatch._analysis.ranking import ranked, ranking_metric_for
from trainwatch._model.series import Series

from support.runs import NOW, state_text, write


def caught(sweep, folder, step_of):
    """`step_of` gives each run's step from its name, or None for one that has finished."""
    for run in sorted(sweep.iterdir()):
        state, step = json.loads((run / "trainer_state.json").read_text()), step_of(run.name)
        records = [
            r
            for r in state["log_history"]
            if step is None or (r["step"] <= step and "train_loss" not in r)
        ]
        text = state_text(records, state["max_steps"])
        write(folder / run.name / "trainer_state.json", text, at=NOW)
        shutil.copy(next(run.glob("checkpoint-*/training_args.bin")), folder / run.name)
    return folder


def winners(runs):
    """The best run, and all the seeds of the best group."""
    by = ranking_metric_for(runs)
    return {
        run.name for groups in ((), groups_of(runs)) for run in ranked(runs, by, groups)[0].runs
    }


def until_step(run, step):
    counts = {name: series.count_before(step + 1) for name, series in run.series.items()}
    series = {
        n: Series(n, s.steps[:c], s.values[:c]) for n, s in run.series.items() if (c := counts[n])
    }
    return dataclasses.replace(run, series=series, step=step, status="running")


def named_behind(runs):
    """The first step at which each is named: with all abreast, or with all the others finished."""
    named = {}
    for step in runs[0].series[runs[0].objective].steps[::-1].tolist():
        cut = [until_step(run, step) for run in runs]
        fields = [cut, *([*runs[:at], cut[at], *runs[at + 1 :]] for at in range(len(runs)))]
        keys = {key for field in fields for key in SweepWatch(None).trailing(field)}
        named |= {run.name: step for run in runs if run.key in keys}
    return named
