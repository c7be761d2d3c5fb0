"""What a sweep's user prints, exports and sets as defaults."""

import json
import math
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from support.checkpoints import write_log, write_saves
from support.runs import closing, command, history, save, write, write_state
from support.terminal import TRAINWATCH, Terminal, has_chart

FIXTURES = Path(__file__).parents[1] / "fixtures"
SCORES = {120: 0.9, 240: 0.5, 360: 0.6, 500: 0.62}


def scored(*losses):
    """A training loss at each tenth step, and these evaluations at each hundredth."""
    records = history(100 * len(losses), every=10)
    records += [{"step": 100 * n, "eval_loss": loss} for n, loss in enumerate(losses, 1)]
    return sorted(records, key=lambda record: record["step"])


def save_each(folder, records, **fields):
    for step in range(100, records[-1]["step"] + 1, 100):
        save(folder, [record for record in records if record["step"] <= step], **fields)


def printed(folder, which):
    done = command(folder, "--print", which)
    return done.returncode, [os.path.relpath(line, folder) for line in done.stdout.splitlines()]


def reasons(folder):
    [run] = json.loads(command(folder, "--json").stdout)["runs"]
    return {saved["step"]: (saved["keep"], saved["reason"]) for saved in run["checkpoints"]}


def test_the_best_the_latest_and_one_being_written_stay(tmp_path):
    save_each(tmp_path, scored(0.9, 0.5, 0.51, 0.52))
    write(tmp_path / "checkpoint-500" / "model.safetensors", "half")
    assert reasons(tmp_path) == {
        100: (False, "older, and not the best"),
        200: (True, "best"),
        300: (False, "older, and not the best"),
        400: (True, "latest resumable"),
        500: (True, "being written"),
    }
    assert [printed(tmp_path, which) for which in ("best", "resume", "spare")] == [
        (0, ["checkpoint-200"]),
        (0, ["checkpoint-400"]),
        (0, ["checkpoint-100", "checkpoint-300"]),
    ]
    assert "2 of them" in " ".join(command(tmp_path).stdout.split())


def test_a_ruined_save_is_never_resumed_from_and_stays_only_for_its_history(tmp_path):
    records = scored(0.5, 0.6, math.nan, math.nan)
    save_each(
        tmp_path,
        [r | {"loss": math.nan} if r["step"] > 250 and "loss" in r else r for r in records],
    )
    assert reasons(tmp_path) == {
        100: (True, "best"),
        200: (True, "last good"),
        300: (False, "after the NaN"),
        400: (True, "only history"),
    }
    assert printed(tmp_path, "resume") == (0, ["checkpoint-200"])
    for step in (100, 200):
        shutil.rmtree(tmp_path / f"checkpoint-{step}")
    assert printed(tmp_path, "resume") == printed(tmp_path, "best") == (2, [])


def test_a_run_whose_losses_both_rose_is_resumed_from_before_that(tmp_path):
    levels = (2.6, 2.3, 2.65, 2.95, 2.9, 2.85, 2.85, 2.85)
    records = [{"step": s, "loss": levels[(s - 1) // 100]} for s in range(20, 801, 20)]
    records += [{"step": 100 * n, "eval_loss": loss} for n, loss in enumerate(levels, 1)]
    save_each(tmp_path, sorted(records, key=lambda record: record["step"]))
    assert printed(tmp_path, "resume") == (0, ["checkpoint-200"])
    assert reasons(tmp_path)[800] == (True, "latest")


def test_the_trainers_own_best_stays_whatever_else_is_asked_for(tmp_path):
    records = scored(0.5, 0.6, 0.7)
    save_each(tmp_path, records, best_metric=0.5, best_model_checkpoint="out/checkpoint-100")
    assert (
        command(tmp_path, "--print", "spare", "--best", "loss").stdout
        == f"{tmp_path}/checkpoint-200\n"
    )


def test_an_incomplete_best_is_not_printed(tmp_path):
    save_each(tmp_path, scored(0.9))
    write_state(tmp_path, scored(0.9, 0.1))
    write(tmp_path / "checkpoint-200" / "model.safetensors", "half")
    assert printed(tmp_path, "best") == (0, ["checkpoint-100"])


def test_saves_with_no_score_stay_beside_a_best_that_was_not_saved(tmp_path):
    records = [*history(500, every=10), *({"step": s, "eval_loss": v} for s, v in SCORES.items())]
    save_each(tmp_path, sorted(records, key=lambda record: record["step"]))
    assert printed(tmp_path, "spare") == (0, ["checkpoint-400"])
    assert reasons(tmp_path)[100] == (True, "has no score")


def test_the_best_by_another_metric_stays_and_a_mistyped_one_prints_nothing(tmp_path):
    accuracy = {100: 0.1, 200: 0.9, 300: 0.5}
    records = scored(0.9, 0.6, 0.5)
    save_each(
        tmp_path,
        [r | {"eval_accuracy": accuracy[r["step"]]} if "eval_loss" in r else r for r in records],
    )
    assert reasons(tmp_path)[200] == (True, "best by eval_accuracy")
    done = command(tmp_path, "--print", "spare", "--best", "eval_acuracy")
    assert (done.returncode, done.stdout, "eval_acuracy" in done.stderr) == (2, "", True)


def test_what_a_link_or_another_run_needs_is_not_spare(tmp_path):
    save_each(tmp_path, scored(0.9, 0.8, 0.7, 0.6, 0.5))
    (tmp_path / "production").symlink_to("checkpoint-100")
    (tmp_path / "model.safetensors").symlink_to("checkpoint-200/model.safetensors")
    save_each(tmp_path / "checkpoint-300" / "tuned", scored(0.4))
    assert printed(tmp_path, "spare") == (0, ["checkpoint-400"])
    assert printed(tmp_path / "checkpoint-500", "spare") == (0, [])


@pytest.mark.parametrize("name", ["model.safetensors", "optimizer.pt"])
def test_a_save_that_is_cut_short_is_neither_named_nor_spare(tmp_path, name):
    save_each(tmp_path, scored(0.9, 0.8, 0.7))
    os.truncate(tmp_path / "checkpoint-300" / name, 500)
    assert [printed(tmp_path, which)[1] for which in ("best", "resume", "spare")] == [
        ["checkpoint-200"],
        ["checkpoint-200"],
        ["checkpoint-100"],
    ]


def test_the_list_the_report_and_the_live_screen_agree(tmp_path):
    write_log(tmp_path / "log.csv")
    write_saves(tmp_path, "netG_epoch_{epoch}.pth", "netD_epoch_{epoch}.pth")
    (tmp_path / "serving").symlink_to("netG_epoch_2.pth")
    spare = [f"net{net}_epoch_{epoch}.pth" for epoch in (1, 4, 5) for net in "GD"]
    assert printed(tmp_path, "spare") == (0, spare)
    assert printed(tmp_path, "best") == (0, ["netG_epoch_3.pth", "netD_epoch_3.pth"])
    [run] = json.loads(command(tmp_path, "--json").stdout)["runs"]
    assert [Path(one["path"]).name for one in run["checkpoints"] if not one["keep"]] == spare
    with Terminal([TRAINWATCH, tmp_path], (100, 30)) as terminal:
        terminal.wait_for(has_chart)
        terminal.type("4D")
        terminal.wait_for("3 of them, 240 kB, can go")
        assert re.search(r"netG_epoch_2.pth \+1 .* keep +a link leads to it", terminal.text)
        (tmp_path / "serving").unlink()
        terminal.wait_for("4 of them")


def test_where_nothing_is_proved_nothing_is_listed_and_stderr_says_why(tmp_path):
    save_each(tmp_path, history(300, every=10))
    done = command(tmp_path, "--print", "spare")
    assert (done.returncode, done.stdout) == (0, "")
    assert "2 checkpoints stay (no evaluation)" in done.stderr and "--best loss" in done.stderr


def test_the_best_on_disk_comes_first(tmp_path):
    for name, losses in (("a", (0.1, 0.9)), ("b", (0.6, 0.5))):
        save_each(tmp_path / name, records := scored(*losses))
        write_state(tmp_path / name, [*records, closing(200)], max_steps=200)
    shutil.rmtree(tmp_path / "a" / "checkpoint-100")
    assert printed(tmp_path, "best") == (0, ["b/checkpoint-200", "a/checkpoint-200"])


def test_a_live_run_that_has_passed_a_finished_leader_is_said_to(tmp_path):
    write_state(tmp_path / "short", [*scored(0.9, 0.6), closing(200)], max_steps=200)
    write_state(tmp_path / "long", scored(1.0, 0.8, 0.5), max_steps=900)
    said = " ".join(command(tmp_path, "--once").stdout.split())
    assert "short leads long: 0.6 against 0.8 at step 200. long has since done better: 0.5." in said


def test_a_seed_that_failed_is_named_beside_its_groups_mean(sweep):
    broken = [*scored(1), {"step": 200, "loss": math.nan, "eval_loss": math.nan}, closing(200)]
    write_state(sweep / "lr0.1_seed3", broken, max_steps=200)
    said = " ".join(command(sweep, "--once").stdout.split())
    assert re.search(r"Of learning_rate=0.1 note=, 1 of 3 seeds failed", said), said


def test_a_path_with_a_line_break_is_not_given_to_a_script(tmp_path):
    save_each(tmp_path / "a\nb", scored(0.9, 0.5))
    done = command(tmp_path, "--print", "spare")
    assert (done.stdout, "line break" in done.stderr) == ("", True)


@pytest.fixture
def sweep(tmp_path):
    for rate, loss in ((0.1, 0.9), (0.01, 0.5)):
        for seed in (1, 2):
            folder = tmp_path / "sweep" / f"lr{rate}_seed{seed}"
            save_each(folder, records := scored(1, loss + seed / 100))
            write_state(folder, [*records, closing(200)], max_steps=200)
            settings = {
                "learning_rate": rate,
                "seed": seed,
                "note": "$x^$ <b>|[a](b)" * (rate < 0.1),
            }
            # Trainer's `save_state` leaves no settings beside the closing state.
            write(folder / "checkpoint-200" / "args.json", json.dumps(settings))
    return tmp_path / "sweep"


def test_the_ranking_and_the_groups_are_in_the_report(sweep):
    report = json.loads(command(sweep, "--json", "--group-by", "learning_rate").stdout)
    names = ["lr0.01_seed1", "lr0.01_seed2", "lr0.1_seed1", "lr0.1_seed2"]
    by = {"metric": "eval_loss", "direction": "min", "x": "step", "note": None}
    assert report["ranking"] == {**by, "runs": names}
    first = {"name": "learning_rate=0.01", "runs": names[:2], "step": 200}
    assert report["groups"][0] == first | {
        "x": 200,
        "mean": pytest.approx(0.515),
        "std": pytest.approx(0.01 / 2**0.5),
    }
    assert printed(sweep, "best")[1] == [f"{name}/checkpoint-200" for name in names]
    assert json.loads(command(sweep, "--json", "--group-by", "none").stdout)["groups"] == []


def test_the_brief_report_is_under_a_kilobyte_a_run(sweep):
    limits = [word for n in range(9) for word in ("--alert", f"loss > 0.0{n}")]
    text = command(sweep, "--json", "--brief", *limits).stdout
    runs = json.loads(text)["runs"]
    assert len(text.encode()) < 1000 * len(runs) == 4000
    assert runs[0].keys() >= {"host", "verdict", "steps_per_second", "data_age_seconds", "best"}
    assert (runs[0]["alerts"][0]["rule"], "metrics" in runs[0]) == ("threshold", False)


def test_the_leaderboard_as_markdown(sweep, tmp_path):
    assert command(sweep, "--export", tmp_path / "a.md").returncode == 0
    _, groups, _, runs, lead = (
        part.splitlines() for part in (tmp_path / "a.md").read_text().split("\n\n")
    )
    assert "| n=2 |" in groups[2] and "| 0.515 ± 0.007 |" in groups[2]
    assert runs[0].startswith("| run | learning_rate | seed | note |") and len(runs) == 6
    assert runs[2].startswith(r"| lr0.01_seed1 | 0.01 | 1 | \$x^\$ \<b\>\|\[a\](b) |")
    assert "| ⚑ finished | 200 | 100% | 0.51 | 0.51 |" in runs[2]
    assert lead == ["lr0.01_seed1 leads lr0.01_seed2: 0.51 against 0.52 by their best."]


@pytest.mark.parametrize(
    ("suffix", "start"), [("png", b"\x89PNG"), ("svg", b"<?xml"), ("pdf", b"%PDF")]
)
def test_a_figure(sweep, tmp_path, suffix, start):
    done = command(sweep, "--export", target := tmp_path / f"a.{suffix}")
    assert (done.returncode, target.read_bytes().startswith(start)) == (0, True)
    if suffix == "png":
        # The panels leave no wide gap between them.
        inked = np.flatnonzero(np.asarray(Image.open(target).convert("L"))[:500].min(axis=0) < 255)
        assert np.diff(inked).max() < 150
        colours = {colour[:3] for _, colour in Image.open(target).getcolors(1 << 20)}
        assert {(0x00, 0x72, 0xB2), (0xD5, 0x5E, 0x00)} <= colours and (
            0,
            0x9E,
            0x73,
        ) not in colours


def test_without_matplotlib_the_extra_is_named(sweep, tmp_path):
    script = (
        "import sys; sys.modules['matplotlib'] = None; from trainwatch._cli import main; main()"
    )
    words = [sys.executable, "-c", script, sweep, "--export", tmp_path / "a.png"]
    done = subprocess.run(words, capture_output=True, text=True)
    assert (done.returncode, ".[plot]" in done.stderr, (tmp_path / "a.png").exists()) == (
        2,
        True,
        False,
    )


@pytest.fixture
def defaults(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    write_state(tmp_path / "run", [*history(50), {"step": 55, "loss": math.nan}, closing(55)])
    return tmp_path / "config" / "trainwatch" / "config.toml"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_defaults_of_version_1(defaults, tmp_path, monkeypatch, encoding):
    monkeypatch.chdir(tmp_path)
    write(
        defaults, (FIXTURES / "config-v1.toml").read_text().replace("\n", "\r\n").encode(encoding)
    )

    def rules(*flags):
        return {
            a["rule"]
            for a in json.loads(command("run", "--json", *flags).stdout)["runs"][0]["alerts"]
        }

    assert (rules(), rules("--mute", "threshold")) == ({"threshold"}, {"non_finite"})
    assert command("run", "--check", "--mute", "threshold,non_finite").returncode == 0
    assert not (tmp_path / "told.json").exists()
    assert command("run", "--follow").returncode == 1
    assert json.loads((tmp_path / "told.json").read_text())["rule"] == "threshold"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('ascii = true\nmute = ["nans"]', "line 2: mute: no rule is called 'nans'"),
        ("\n\nnotfy = 'a'", "line 3: notfy: is no setting; did you mean notify?"),
        ("stall_after = 'soon'", "line 1: stall_after: 'soon' is not a duration"),
        ("ascii = true\nalert = loss > 2\n", "line 2"),
        ("mute = [", "line 1"),
        ("# a\n[alerts]\nmute = 'a'", "line 2: alerts: is no setting"),
        ("ascii = 'yes'", "line 1: ascii: must be true or false"),
        ("version = 2", "line 1: version: this release reads version 1"),
    ],
)
def test_a_mistake_in_the_defaults_is_named_with_its_line(defaults, tmp_path, text, said):
    write(defaults, text)
    done = command(tmp_path / "run", "--once")
    assert (
        done.returncode,
        done.stderr.startswith(f"trainwatch: {defaults}: "),
        said in done.stderr,
    ) == (2, True, True)


def test_defaults_are_never_taken_from_a_runs_or_a_projects_folder(defaults, tmp_path, monkeypatch):
    for folder in (".", "run", "trainwatch", "here/trainwatch", ".config/trainwatch"):
        write(tmp_path / folder / "config.toml", "on-alert = 'touch ran'")
    monkeypatch.setenv("XDG_CONFIG_HOME", "here")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert command("run", "--follow", cwd=tmp_path).returncode == 1
    assert not (tmp_path / "ran").exists()


def test_the_best_run_is_printed_first_whatever_it_calls_its_reward(tmp_path):
    for name, column, reward in (("a", "reward", 5), ("b", "rollout/ep_rew_mean", 9)):
        rows = "".join(f"{100 * n},{reward + n / 10}\n" for n in range(1, 7))
        write(tmp_path / name / "log.csv", f"step,{column}\n{rows}")
        write_saves(tmp_path / name, "step_{step}.pt")
    assert printed(tmp_path, "best") == (0, ["b/step_600.pt", "a/step_600.pt"])
