"""Being a good guest of Slurm's, with a stand-in for `squeue`. `tests/cluster` has the real one."""

import os

import pytest

from trainwatch._system import slurm
from trainwatch._system.batch_scripts import script_of

from support.runs import NOW, Clock, closing, following, history, only, write, write_state


def row(folder, state="RUNNING", left="1-02:03:04", **fields):
    told = dict.fromkeys(slurm._FIELDS.split(), "(null)") | {"JobArrayID": "7", "JobID": "7"}
    told |= {
        "State": state,
        "TimeLeft": left,
        "WorkDir": str(folder),
        "StartTime": f"{NOW - 99:.0f}",
    }
    told |= {"Command": f"{folder}/job.sh", "EndTime": f"{NOW:.0f}", **fields}
    return "".join(f"{value}\x1f" for value in told.values()) + "\n"


@pytest.fixture
def squeue(tmp_path, monkeypatch):
    """Gives a function that sets what it does, and returns a file with a line for each call."""
    monkeypatch.setattr(slurm, "PROGRAM", "squeue")
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    write(tmp_path / "job.sh", "python train.py --output_dir out")
    write_state(tmp_path / "out", history(50), at=NOW)

    def answering(text="", then=""):
        answer, calls = write(tmp_path / "answer", text), tmp_path / "calls"
        write(
            tmp_path / "bin" / "squeue", f"#!/bin/sh\necho >> {calls}; cat {answer}; {then}"
        ).chmod(0o755)
        return calls

    return answering


def answered(pipeline):
    pipeline.refresh()
    assert pipeline.index.scheduler.answered.wait(30)
    return pipeline.refresh()


@pytest.mark.parametrize(
    ("state", "status"),
    {
        "RUNNING": "running",
        "PENDING": "queued",
        "REQUEUE_HOLD": "queued",
        "SUSPENDED": "queued",
        "PREEMPTED": "stopped",
        "COMPLETED": "stopped",
        "NODE_FAIL": "failed",
        "OUT_OF_MEMORY": "failed",
    }.items(),
)
def test_the_schedulers_word_decides_the_status(squeue, tmp_path, state, status):
    calls, pipeline = (
        squeue(row(tmp_path, state)),
        following(tmp_path / "out", clock=Clock(NOW + 1)),
    )
    run = only(answered(pipeline))
    assert (run.status, run.job.state) == (status, state.lower())
    assert run.job.seconds_left(NOW + 1) == (93_784 if state == "RUNNING" else None)
    for _ in range(5):
        pipeline.refresh()
    assert calls.read_text() == "\n"


@pytest.mark.parametrize(
    ("does", "noted"),
    [
        ("exec sleep 30", "gave no answer within 0.2 s"),
        ("echo Unable to contact slurm controller >&2; exit 1", "Unable to contact"),
        ("echo fatal: Could not establish a configuration source >&2; exit 1", None),
    ],
)
def test_a_slow_or_absent_controller_costs_a_note(squeue, tmp_path, monkeypatch, does, noted):
    monkeypatch.setattr(slurm, "TIMEOUT_SECONDS", 0.2 if "sleep" in does else 30)
    squeue(then=does)
    snapshot = answered(following(tmp_path / "out"))
    assert (only(snapshot).status, snapshot.is_whole) == ("running", True)
    assert [noted in problem.message for problem in snapshot.problems] == [True] * bool(noted)


def test_nothing_is_asked_about_a_run_that_has_finished(squeue, tmp_path):
    calls = squeue()
    write_state(tmp_path / "out", [*history(50), closing(50)], at=NOW)
    assert answered(following(tmp_path / "out")).is_whole and not calls.exists()


@pytest.mark.parametrize(
    ("text", "folders", "goes_on"),
    [
        (
            "export D=a/$SLURM_JOB_ID\ncd sub\nsrun python t.py \\\n --output_dir=${D}",
            ["sub/a/7"],
            False,
        ),
        ("# --output_dir no\n#SBATCH --requeue\npython t.py output_dir=${1:-b}", ["b"], False),
        ("python t.py --output_dir $(touch ran)/$UNKNOWN 'unclosed", [], False),
        ("trap 'scontrol requeue $SLURM_JOB_ID' USR1", [], True),
        ("#SBATCH --signal=B:USR1@90", [], True),
    ],
)
def test_a_batch_script_is_read_as_text(squeue, tmp_path, text, folders, goes_on):
    squeue(row(tmp_path))
    write(tmp_path / "job.sh", text)
    [job] = slurm.query()
    assert script_of(job) == (tuple(f"{tmp_path}/{name}" for name in folders), goes_on)
    assert job.logs == (f"{tmp_path}/slurm-7.out",)


@pytest.mark.parametrize(
    ("pattern", "name"),
    [
        ("(null)", "slurm-7_13.out"),
        ("%x-%4a-%b.%r.log", "sft-0013-3.2.log"),
        ("%u/100%%-%j", "me/100%-7"),
        ("kept\\%j", "kept%j"),
    ],
)
def test_a_logs_pattern_is_filled_in_as_sbatch_does(squeue, tmp_path, pattern, name):
    task = {"ArrayJobID": "7", "ArrayTaskID": "13", "RestartCnt": "2"}
    squeue(row(tmp_path, STDOUT=pattern, Name="sft", UserName="me", **task))
    assert [job.logs for job in slurm.query()] == [(f"{tmp_path}/{name}",)]
