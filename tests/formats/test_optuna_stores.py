"""Optuna's database and journal give a run for each trial, ranked as the study ranks them."""

import io
import math

import pytest
from tensorboardX import SummaryWriter

from trainwatch._analysis.best import Criterion
from trainwatch._model.problem import ProblemKind
from trainwatch._remote import frames
from trainwatch._remote.receiver import Receiver
from trainwatch._remote.sender import Sender
from trainwatch._reports import json_report

from support.runs import NOW, Clock, append, following, points, read, read_one, reported, write
from support.studies import Journal, Tables


@pytest.fixture(params=[Tables, Journal])
def store(request, tmp_path):
    return request.param(tmp_path)


def runs_in(store, **options):
    return read(store.path.parent, now=store.now, **options).runs


def ranking(store, **options):
    snapshot = read(store.path.parent, now=store.now, **options)
    found = json_report.report(snapshot, store.now)["ranking"]
    return found["metric"], found["direction"], [n.replace("trial_", "") for n in found["runs"]]


def test_a_trial_has_its_parameters_its_reports_and_its_value(store):
    store.study()
    store.trial({20: 0.5, 10: 0.9, 30: 0.7}, [0.6], lr=0.25, layers=3, optimizer="sgd", norm=None)
    store.trial(state="WAITING")
    [run] = runs_in(store)
    assert (run.name, run.status, run.problems) == ("trial_0", "finished", ())
    assert repr(run.config) == repr({"lr": 0.25, "layers": 3, "optimizer": "sgd", "norm": None})
    assert points(run) == {"value": ([10, 20, 30], ["0.9", "0.5", "0.7"])}
    assert (run.best.value, run.best.step, run.best.is_guess) == (0.6, 30, False)
    assert reported(run)["trial"] == {
        "study": "mlp",
        "number": 0,
        "state": "complete",
        "feasible": True,
        "objectives": [{"metric": "value", "direction": "min", "value": 0.6}],
    }


@pytest.mark.parametrize(("direction", "sign"), [("MINIMIZE", 1), ("MAXIMIZE", -1)])
def test_trials_rank_by_what_they_returned_and_the_unfinished_come_last(store, direction, sign):
    store.study(directions=[direction])
    store.trial([sign * 0.1, sign * 0.6])
    store.trial([sign * 0.01], state="PRUNED")
    store.trial([sign * 0.9, sign * 0.5])
    store.trial(state="FAIL")
    store.trial(values=[sign * 0.55])
    store.trial([sign * 0.02], state="FAIL")
    assert ranking(store) == ("value", direction[:3].lower(), ["2", "4", "0", "1", "5", "3"])


def test_the_direction_of_the_study_outranks_the_name_of_its_metric(store):
    store.study(directions=["MAXIMIZE"], metrics=["val_loss"])
    for value in (-3.0, -1.0, -2.0):
        store.trial(values=[value])
    for _ in range(4):
        store.trial(state="FAIL")
    assert ranking(store) == ("val_loss", "max", list("1203456"))


def test_a_pruned_trial_is_no_trouble_and_a_failed_one_is(store):
    store.study()
    store.trial([0.9, 0.8], state="PRUNED")
    store.trial(state="PRUNED")
    store.trial([0.9], state="FAIL")
    *pruned, failed = map(reported, runs_in(store))
    for run in pruned:
        assert (run["status"], run["alerts"]) == ("stopped", [])
        assert run["verdict"].startswith("Pruned by its study")
        assert (run["timeline"][-1]["event"], run["timeline"][-1]["message"]) == ("stop", "pruned")
    assert (failed["status"], [a["rule"] for a in failed["alerts"]]) == ("failed", ["crashed"])


def test_values_that_are_not_finite_are_kept_and_win_nothing(store):
    store.study()
    store.trial([math.nan, math.inf, -math.inf, 0.1], [math.inf])
    store.trial(values=[0.7])
    snapshot = read(store.path, now=store.now)
    assert points(snapshot.runs[0])["value"][1] == ["nan", "inf", "-inf", "0.1"]
    assert ranking(store)[2] == ["1", "0"]
    receiver = Receiver("far", 0.0, lambda *asked: (), None)
    for header, body in Sender().frames(snapshot):
        frames.write_frame(stream := io.BytesIO(), header, body)
        receiver.take(*frames.read_frame(io.BytesIO(stream.getvalue())))
    assert [run.trial for run in receiver.state.runs] == [run.trial for run in snapshot.runs]


@pytest.mark.parametrize("constraint", [("constraints", [-1, 0.5]), ("constraints:memory", 2)])
def test_a_trial_that_breaks_a_constraint_does_not_lead(store, constraint):
    store.study()
    for value, attribute in ((0.1, constraint), (0.2, ("constraints", [0.0]))):
        trial = store.trial(state="RUNNING")
        store.set_system_attribute(trial, *attribute)
        store.end(trial, "COMPLETE", [value])
    assert ranking(store)[2] == ["1", "0"]


def test_several_objectives_rank_by_the_first_unless_another_is_asked_for(store):
    store.study(directions=["MINIMIZE", "MAXIMIZE"])
    for values in ([0.2, 5.0], [0.1, 1.0], [0.3, 9.0]):
        store.trial(values=values)
    assert ranking(store) == ("values_0", "min", ["1", "0", "2"])
    assert ranking(store, best=Criterion("values_1")) == ("values_1", "max", ["2", "0", "1"])


def test_studies_with_opposite_directions_are_each_in_their_own_order(store):
    store.study("error")
    store.study("score", ["MAXIMIZE"])
    for study, value in ((0, 0.5), (1, 0.1), (0, 0.4), (1, 0.9)):
        store.trial(values=[value], study=study)
    assert ranking(store) == ("value", "min", ["error/1", "error/0", "score/1", "score/0"])


def test_a_trial_that_was_left_running_does_not_live_on_the_writes_of_others(store):
    store.study()
    store.trial([0.9], state="RUNNING")
    store.trial(state="RUNNING")
    for _ in range(15):
        store.trial([0.8, 0.7], seconds=100)
    store.trial([0.9], state="RUNNING")
    statuses = [run.status for run in runs_in(store)]
    assert statuses == ["stalled", "stalled", *["finished"] * 15, "running"]


def test_live_equals_fresh_and_an_ended_trial_is_not_built_again(store):
    pipeline = following(store.path.parent, clock=Clock(NOW + 30))
    store.study()
    assert pipeline.refresh().runs == ()
    store.trial([0.9, 0.8])
    trial = store.trial([0.7], state="RUNNING", lr=0.5)
    first = pipeline.refresh().runs[0].series["value"]
    for change in (
        lambda: store.report(trial, 1, 0.6),
        lambda: store.end(trial, "PRUNED", [0.6]),
        lambda: store.trial(values=[0.3]),
    ):
        change()
        live, fresh = pipeline.refresh().runs, runs_in(store)
        seen = [[(r.name, r.status, r.config, points(r)) for r in runs] for runs in (live, fresh)]
        assert seen[0] == seen[1]
        assert live[0].series["value"] is first


def test_a_journal_is_replayed_by_optunas_rules(tmp_path):
    journal = Journal(tmp_path)
    journal.study("gone")
    journal.trial([0.1])
    journal.write(1, study_id=0)
    journal.study("mlp")
    journal.add_study(None, "mlp", ["MAXIMIZE"], None)  # Another worker came second.
    trial = journal.trial([0.5], study=1)
    journal.report(trial, 1, 0.2)
    journal.end(trial, "FAIL", None)
    journal.write(99, anything="new")
    run = read_one(tmp_path)
    assert (run.name, run.status, run.best.direction) == ("trial_0", "finished", "min")
    assert points(run) == {"value": ([0], ["0.5"])}


@pytest.mark.parametrize(
    ("damage", "values"),
    [('{"op_code":7,"worker_id":"w","tri\n', [0.5, 0.4]), ('{"op_code":4,"work\n', [0.5])],
)
def test_no_line_goes_to_the_wrong_trial_after_damage(tmp_path, damage, values):
    journal = Journal(tmp_path)
    journal.study()
    journal.trial([0.5])
    append(journal.path, damage)
    journal.trial([0.4])
    runs = runs_in(journal)
    assert [run.best.value for run in runs] == values
    assert {problem.kind for run in runs for problem in run.problems} == {ProblemKind.SKIPPED}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_journal_as_an_editor_saves_it(tmp_path, encoding):
    journal = Journal(tmp_path)
    journal.study()
    journal.trial([0.5, 0.4])
    write(journal.path, journal.path.read_text().strip().replace("\n", "\r\n").encode(encoding))
    run = read_one(tmp_path)
    assert (run.status, run.best.value, run.problems) == ("finished", 0.4, ())


def test_a_database_from_before_optuna_3_and_one_too_old_to_read(tmp_path):
    tables = Tables(tmp_path)
    tables.study()
    tables.trial([math.nan, 0.4])
    tables.execute("ALTER TABLE trial_values DROP COLUMN value_type")
    tables.execute("ALTER TABLE trial_intermediate_values DROP COLUMN intermediate_value_type")
    assert points(read_one(tmp_path)) == {"value": ([0, 1], ["nan", "0.4"])}
    tables.execute("DROP TABLE study_directions")
    [problem] = read(tmp_path).problems
    assert "`study_directions` has no column" in problem.message


def printed(number, values, ending):
    lines = [f"Epoch {n}/3 train_loss: {v / 2} val_loss: {v}" for n, v in enumerate(values, 1)]
    if ending == "finished":
        ending = f"finished with value: {values[-1]} and parameters: {{'lr': 0.5}}."
    closing = [f"[I 2026-12-30 23:56:49,311] Trial {number} {ending}"] * bool(ending)
    return "".join(f"{line}\n" for line in lines + closing)


TRIALS = (([0.9, 0.8, 0.7], "finished"), ([0.95, 0.9], "pruned."), ([0.6, 0.5], ""))


@pytest.mark.parametrize("reports", [True, False])
def test_a_studys_console_adds_its_curves_to_the_stored_trials(store, reports):
    store.study(metrics=["error"])
    for (values, _), state in zip(TRIALS, ("COMPLETE", "PRUNED", "RUNNING"), strict=True):
        store.trial(values if reports else (), values[-1:], state=state, lr=0.5)
    text = "".join(printed(number, *trial) for number, trial in enumerate(TRIALS))
    write(store.path.with_name("study.out"), text, store.now)
    runs = runs_in(store)
    assert [(run.name, run.status, run.problems, run.resumes) for run in runs] == [
        (f"trial_{number}", status, (), ())
        for number, status in enumerate(("finished", "stopped", "running"))
    ]
    for run, (values, _) in zip(runs, TRIALS, strict=True):
        assert run.series["train_loss"].values.tolist() == [value / 2 for value in values]
        assert "value" not in run.series
        assert not reports or run.series["error"].values.tolist() == values
    assert (runs[0].best.metric, runs[0].best.value) == ("error", 0.7)
    assert ranking(store)[:2] == ("error", "min")


def test_the_console_of_another_study_keeps_its_trials(store):
    store.study()
    store.trial([0.9, 0.8, 0.1])
    store.trial([0.95, 0.9], state="PRUNED")
    text = "".join(printed(number, *trial) for number, trial in enumerate(TRIALS[:2]))
    write(store.path.with_name("study.out"), text, store.now)
    assert [len(run.sources) for run in runs_in(store)] == [1] * 4


def held_out(number):
    return [value + number / 7 for value in (0.91234567, 0.7412345, 0.7812345)]


def own_table(path, store, values, at=None):
    rows = (f"{50 * n},{2 * value},{value}\n" for n, value in enumerate(values, 1))
    write(path, "step,loss,val_loss\n" + "".join(rows), at or store.now)


@pytest.mark.parametrize("place", ["lightning_logs/version_{}/metrics.csv", "trial_{}.csv"])
@pytest.mark.parametrize("reports", [True, False])
def test_a_trial_is_one_run_with_the_log_that_has_its_values(store, place, reports):
    store.study()
    for number in range(3):
        values = held_out(number)
        store.trial(values if reports else (), [min(values)], lr=number / 10)
        own_table(store.path.parent / place.format(number), store, values)
    runs = runs_in(store)
    assert [(run.name, run.status, run.step) for run in runs] == [
        (f"trial_{number}", "finished", 150) for number in range(3)
    ]
    for number, run in enumerate(runs):
        assert run.series["val_loss"].values.tolist() == held_out(number)
        assert run.series["value"].steps.tolist() == ([50, 100, 150] if reports else [100])
        assert (run.config["lr"], run.best.step, run.problems) == (number / 10, 100, ())
    assert ranking(store)[2] == ["0", "1", "2"]


def test_a_trial_joins_events_that_keep_fewer_digits(store):
    store.study()
    store.trial(values=[held_out(0)[-1]])
    with SummaryWriter(str(store.path.parent / "tb")) as writer:
        for step, value in enumerate(held_out(0)):
            writer.add_scalar("val_loss", value, 10 * step, walltime=store.now)
    [run] = runs_in(store)
    assert (run.name, run.series["value"].last.step, run.best.step) == ("trial_0", 20, 10)


@pytest.mark.parametrize(
    ("returned", "logs"),
    [
        (0.5, {"a.csv": [0.9, 0.7, 0.5]}),
        (0.5, {"trial_0.csv": [0.9, 0.7, 0.6]}),
        (held_out(0)[1], {"trial_7.csv": held_out(0)}),
        (held_out(0)[1], {"a/log.csv": held_out(0), "b/log.csv": held_out(0)}),
    ],
    ids=["a round value", "other values", "another number", "two that fit"],
)
def test_a_trial_stays_apart_from_a_log_that_may_be_anothers(store, returned, logs):
    store.study()
    store.trial(values=[returned])
    for name, values in logs.items():
        own_table(store.path.parent / name, store, values)
    assert len(runs_in(store)) == 1 + len(logs)


def test_a_trials_own_log_chooses_its_checkpoint_and_its_study_ranks_it(store):
    store.study()
    for number, values in enumerate(([0.9, 0.1, 0.8], [0.9, 0.6, 0.5])):
        store.trial(values, values[-1:])
        own_table(store.path.parent / f"trial_{number}/log.csv", store, values)
        for step in (50, 100, 150):
            write(store.path.parent / f"trial_{number}/step_{step}.pt", bytes(5000), store.now)
    best = runs_in(store)[0].best
    assert (best.metric, best.value, best.checkpoint.path[-11:]) == ("val_loss", 0.1, "step_100.pt")
    assert ranking(store) == ("value", "min", ["1", "0"])


@pytest.mark.parametrize(("more", "later"), [([], 3600), ([0.71, 0.7, 0.69], 0)])
def test_a_training_that_repeats_a_trial_stays_a_run_of_its_own(store, more, later):
    store.study()
    store.trial(held_out(0), held_out(0)[-1:])
    own_table(store.path.parent / "final/log.csv", store, held_out(0) + more, store.now + later)
    assert sorted(run.name for run in runs_in(store)) == ["final", "trial_0"]


def test_the_score_that_a_trial_reports_chooses_its_best(store):
    store.study(directions=["MAXIMIZE"])
    store.trial([0.51, 0.93, 0.72], [0.93])
    rows = "epoch,loss,val_loss,val_acc\n1,3,0.9,0.51\n2,2,0.8,0.93\n3,1,0.7,0.72\n"
    write(store.path.parent / "trial_0.csv", rows, store.now)
    [run] = runs_in(store)
    assert (run.best.metric, run.best.step) == ("val_acc", 2)
