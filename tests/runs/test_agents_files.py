"""The files that Stable-Baselines3 writes beside its logger's: episodes and evaluations."""

import io

import numpy as np
import pytest

from support.checkpoints import Outcome
from support.runs import NOW, following, only, points, read, read_one, write

STEPS, RETURNS = [200, 400, 600], [[10.0, 20.0], [90.0, 110.0], [40.0, 60.0]]


def write_episodes(path, *lengths, at=NOW):
    rows = (f"{length}.0,{length},{second}.5\n" for second, length in enumerate(lengths))
    return write(path, '#{"t_start": 1.0, "env_id": "CartPole-v1"}\nr,l,t\n' + "".join(rows), at=at)


def archive(**arrays):
    np.savez(data := io.BytesIO(), **arrays)
    return data.getvalue()


def write_evaluations(folder):
    return write(folder / "evaluations.npz", archive(timesteps=STEPS, results=RETURNS), at=NOW)


def test_the_episodes_of_all_environments_are_one_run_at_the_agents_steps(tmp_path):
    write_episodes(tmp_path / "0.monitor.csv", 20, 30, 40)
    write_episodes(tmp_path / "1.monitor.csv", 30, 20, 10)
    steps, rewards = points(read_one(tmp_path))["episode_reward"]
    assert (steps, rewards) == ([40, 60, 100, 120, 180], ["20.0", "30.0", "25.0", "10.0", "40.0"])


def test_an_environment_that_an_earlier_job_left_is_not_counted(tmp_path):
    write_episodes(tmp_path / "0.monitor.csv", 20, 30, 40)
    write_episodes(tmp_path / "1.monitor.csv", 30, 20, 10)
    write_episodes(tmp_path / "2.monitor.csv", 11, 12, 13, at=NOW - 5000)
    assert sorted(run.step for run in read(tmp_path).runs) == [36, 180]


def test_the_evaluations_choose_the_best_beside_the_episodes(tmp_path):
    write_episodes(tmp_path / "0.monitor.csv", 100, 200, 290)
    write_evaluations(tmp_path)
    write(tmp_path / "best_model.zip", bytes(40_000), at=NOW - 9)
    outcome = Outcome(tmp_path)
    [run] = outcome.runs
    assert (run.best.step, run.best.value, outcome.best) == (400, 100.0, ["best_model.zip"])
    assert len(run.series["episode_reward"]) == 3


def test_episodes_that_lie_apart_join_the_logger_that_kept_step(tmp_path):
    write_episodes(tmp_path / "logs" / "monitor.csv", 100, 200, 290)
    for step in STEPS:
        saved = tmp_path / "logs" / "checkpoints" / f"rl_model_{step}_steps.zip"
        write(saved, bytes(40_000), at=NOW - 600 + step)
    rows = "200,100\n400,150\n600,196.7\n"
    header = "time/total_timesteps,rollout/ep_rew_mean\n"
    write(tmp_path / "tb" / "PPO_1" / "progress.csv", header + rows, at=NOW)
    checkpoints = read_one(tmp_path).checkpoints
    assert [(one.step, one.doubt is not None) for one in checkpoints] == [(n, True) for n in STEPS]


def test_episodes_do_not_join_a_logger_with_other_rewards(tmp_path):
    write_episodes(tmp_path / "dqn" / "run1" / "monitor.csv", 100, 200, 290)
    table = "time/total_timesteps,rollout/ep_rew_mean\n200,11\n400,22\n600,33\n"
    write(tmp_path / "ppo" / "run1" / "progress.csv", table, at=NOW)
    assert len(read(tmp_path).runs) == 2


def test_files_that_are_numbered_by_seed_stay_apart(tmp_path):
    write_episodes(tmp_path / "42.monitor.csv", 20, 30, 40)
    write_episodes(tmp_path / "123.monitor.csv", 30, 20, 10)
    assert sorted(run.step for run in read(tmp_path).runs) == [60, 90]


def test_a_half_written_archive_loses_nothing(tmp_path):
    path, monitor = write_evaluations(tmp_path), following(tmp_path)
    before = points(only(monitor.refresh()))
    write(path, path.read_bytes()[:100], at=NOW + 1)
    assert points(only(monitor.refresh())) == before


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize("results", ["a pickle", [1.0, 2.0, 3.0], None])
def test_an_archive_of_other_things_is_no_run_and_is_never_unpickled(tmp_path, results):
    trap = np.array([[Trap(tmp_path / "ran")]] * 3, object)
    arrays = {"results": trap if results == "a pickle" else results} if results else {}
    write(tmp_path / "evaluations.npz", archive(timesteps=STEPS, **arrays), at=NOW)
    assert (read(tmp_path).runs, (tmp_path / "ran").exists()) == ((), False)


def test_evaluations_in_a_sibling_folder_join_the_logger_that_has_them(tmp_path):
    write_evaluations(tmp_path / "ppo_exp_01")
    for name, shift in (("PPO_1", 0), ("PPO_2", 7)):
        means = (np.mean(returns) + shift for returns in RETURNS)
        rows = "".join(f"{step},5,{mean}\n" for step, mean in zip(STEPS, means, strict=True))
        header = "time/total_timesteps,rollout/ep_rew_mean,eval/mean_reward\n"
        write(tmp_path / name / "progress.csv", header + rows, at=NOW - 9000)
    assert [(run.name, len(run.sources)) for run in read(tmp_path).runs] == [
        ("PPO_1", 2),
        ("PPO_2", 1),
    ]


def test_episodes_with_the_loggers_mean_join_it_whatever_their_file_times(tmp_path):
    write_episodes(tmp_path / "monitor.csv", 100, 200, 300)
    write_episodes(tmp_path / "eval_monitor.csv", 7, 8, 9)
    table = "time/total_timesteps,rollout/ep_rew_mean\n100,100\n300,150\n600,200\n"
    write(tmp_path / "PPO_1" / "progress.csv", table, at=NOW - 9000)
    assert read_one(tmp_path).step == 600


def test_a_folder_of_best_models_is_of_the_run_that_it_is_named_after(tmp_path):
    for name in ("dqn", "ppo"):
        write_evaluations(tmp_path / "logs" / name)
        write(tmp_path / "models" / f"{name}_best" / "best_model.zip", bytes(40_000), at=NOW - 9)
    assert Outcome(tmp_path).best == [f"models/{n}_best/best_model.zip" for n in ("dqn", "ppo")]


def test_the_examples_layout_is_one_run_with_all_its_checkpoints(tmp_path):
    write_episodes(tmp_path / "logs" / "monitor.csv", 100, 200, 290)
    write_evaluations(tmp_path / "logs" / "results")
    write(tmp_path / "logs/best_model/best_model.zip", bytes(40_000), at=NOW - 9)
    write(tmp_path / "logs/checkpoints/ppo_600_steps.zip", bytes(40_000), at=NOW)
    rows = "200,100,15\n400,150,100\n600,196.7,50\n"
    header = "time/total_timesteps,rollout/ep_rew_mean,eval/mean_reward\n"
    write(tmp_path / "tb" / "PPO_1" / "progress.csv", header + rows, at=NOW)
    outcome = Outcome(tmp_path)
    assert (len(outcome.runs), len(outcome.reasons)) == (1, 2)
    assert outcome.best == ["logs/best_model/best_model.zip"]
