"""Each usual way to log to TensorBoard, through each usual thing that befalls a job."""

import itertools

import pytest

from support.event_jobs import BATCHES, COUNTS, PLACES, EventJob
from support.loops import validation_loss
from support.runs import read, read_one

WAYS = list(itertools.product(COUNTS, PLACES, (0, 1)))


def epochs(first, last):
    return range(first, last + 1)


# The launches of each story, and the last epoch of each run that they make.
STORIES = {
    "one launch": ([{"epochs": epochs(1, 6)}], [6]),
    "a resume": ([{"epochs": epochs(1, 4), "upto": 20}, {"epochs": epochs(4, 6)}], [6]),
    "more epochs": ([{"epochs": epochs(1, 3)}, {"epochs": epochs(4, 7)}], [7]),
    "a resume that is still behind": ([{"epochs": epochs(1, 7)}, {"epochs": epochs(3, 5)}], [5]),
    "a job for each epoch": ([{"epochs": [n]} for n in epochs(1, 6)], [6]),
    "a restart": ([{"epochs": epochs(1, 9), "seed": 1}, {"epochs": epochs(1, 5)}], [5]),
    "equal runs": ([{"epochs": epochs(1, 6), "seed": 1}, {"epochs": epochs(1, 6)}], [6, 6]),
}


def assert_has_its_evaluations(run, job, last):
    scores = run.series[run.roles.eval_loss]
    numbers = [n - 1 + job.first_epoch for n in epochs(1, last)]
    steps = [n * BATCHES for n in epochs(1, last)] if job.counts[0] == "step" else numbers
    assert scores.steps.tolist() == steps
    assert scores.values.tolist() == pytest.approx(list(map(validation_loss, epochs(1, last))))


@pytest.mark.parametrize("way", WAYS, ids=str)
def test_each_evaluation_is_of_the_last_launch_that_reached_it(tmp_path, way):
    for name, (launches, ends) in STORIES.items():
        job = EventJob(tmp_path / name, *way)
        for launch in launches:
            job.launch(**launch)
        runs = read(job.folder).runs
        assert len(runs) == len(ends), name
        assert_has_its_evaluations(runs[-1], job, ends[-1])


@pytest.mark.parametrize("way", WAYS, ids=str)
def test_a_later_score_with_no_step_replaces_no_point(tmp_path, way):
    job = EventJob(tmp_path, *way)
    job.launch(epochs(1, 6))
    job.score_again(0.25)
    run = read_one(tmp_path)
    assert_has_its_evaluations(run, job, 6)
    assert list(run.summary.values()) == [0.25]


@pytest.mark.parametrize("way", WAYS, ids=str)
@pytest.mark.parametrize(("seeds", "kinds"), [((0, 0), set()), ((0, 1), {"guess"})])
def test_files_side_by_side_that_score_otherwise_may_be_seeds(tmp_path, way, seeds, kinds):
    job = EventJob(tmp_path, *way)
    for rank, seed in enumerate(seeds):
        job.time = EventJob.time + rank
        job.launch(epochs(1, 6), seed=seed)
    assert {problem.kind.value for problem in read_one(tmp_path).problems} == kinds


@pytest.mark.parametrize("place", PLACES)
def test_a_resume_that_has_lost_its_step_is_a_guess(tmp_path, place):
    job = EventJob(tmp_path, ("step", "step"), place)
    job.launch(epochs(1, 3))
    job.launch(epochs(4, 7), steps_before=3 * BATCHES)
    assert [problem.kind.value for problem in read_one(tmp_path).problems] == ["guess"]
