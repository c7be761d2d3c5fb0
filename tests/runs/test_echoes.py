"""A console that prints a file's curves under other names, rounded, or only now and then."""

import json

import pytest

from support.runs import NOW, bar, history, loss_at, read, read_one, save, write, write_events

STEPS = range(20, 201, 20)


def logged(folder):
    rows = [{"step": n, "loss": loss_at(n), "eval_loss": loss_at(n, 5)} for n in STEPS]
    write_events(folder, rows, NOW - 180)


def printed(seed, places):
    form = "Iter[{0}] Avg training loss: {1:.{3}f}\nIter[{0}] Avg validation loss: {2:.{3}f}\n"
    return "".join(form.format(n, loss_at(n, seed), loss_at(n, seed + 5), places) for n in STEPS)


@pytest.mark.parametrize("folder", ["", "tb-logger"])
@pytest.mark.parametrize("places", [2, 4])
def test_rounded_values_under_other_names_are_the_same_run(tmp_path, folder, places):
    logged(tmp_path / folder)
    write(tmp_path / "train.log", printed(0, places), NOW)
    run = read_one(tmp_path)
    assert (len(run.series), len(run.outputs), run.problems) == (2, 1, ())


def test_another_seeds_console_stays_apart(tmp_path):
    logged(tmp_path / "tb-logger")
    write(tmp_path / "train.log", printed(1, 2), NOW)
    assert len(read(tmp_path).runs) == 2


def test_a_booster_prints_every_tenth_round_of_its_list(tmp_path):
    losses = [loss_at(n) for n in range(60)]
    write(tmp_path / "evals_result.json", json.dumps({"valid": {"logloss": losses}}), NOW)
    lines = (f"[{n}]\tvalid-logloss:{losses[n]:.5f}\n" for n in range(0, 60, 10))
    write(tmp_path / "train.log", "".join(lines), NOW)
    assert [len(curve) for curve in read_one(tmp_path).series.values()] == [60]


def test_a_console_that_counts_batches_still_gives_the_total_of_epochs(tmp_path):
    rows = "".join(f"{n},{loss_at(n)},{loss_at(n, 5)}\n" for n in range(6))
    write(tmp_path / "log.csv", "epoch,loss,val_loss\n" + rows, NOW - 200_000)
    form = "Epoch {}/6\n10/10 - 0s - 14ms/step - loss: {} - val_loss: {}\n"
    lines = (form.format(n + 1, loss_at(n), loss_at(n, 5)) for n in range(6))
    write(tmp_path / "nohup.out", "".join(lines), NOW - 200_000)
    run = read_one(tmp_path)
    assert (run.max_epochs, run.status) == (6, "finished")


@pytest.mark.parametrize("aside", ["\n\r" + " " * 45 + "\x1b[A\n", "\r" + " " * 45 + "\rSaved\n"])
def test_a_wipe_with_no_dict_does_not_shift_trainers_losses(tmp_path, aside):
    records, text = history(40), bar(0, 40)
    for record in records:
        shown = {name: value for name, value in record.items() if name != "step"}
        text += bar(record["step"], 40) + "\r" + " " * 50 + f"\r{shown}\n" + bar(record["step"], 40)
        if record["step"] == 20:
            text += aside + bar(21, 40)
    write(tmp_path / "train.log", text)
    assert read_one(tmp_path).series["loss"].steps.tolist() == list(range(5, 41, 5))
    save(tmp_path / "results", records, max_steps=40)
    assert len(read_one(tmp_path).outputs) == 1


@pytest.mark.parametrize("name", ["accuracy.csv", "eval/metrics.csv"])
def test_a_console_does_not_give_way_to_a_poorer_file(tmp_path, name):
    rows = "".join(f"{n // 20},{loss_at(n, 5)}\n" for n in STEPS)
    write(tmp_path / name, "epoch,accuracy\n" + rows, NOW)
    write(tmp_path / "train.log", printed(0, 4).replace("validation loss", "val acc"), NOW)
    [run] = (run for run in read(tmp_path).runs if run.outputs)
    assert (run.step, bool(run.roles.loss), run.best.step) == (200, True, 20)


def test_epochs_in_one_console_go_to_the_batches_in_the_other(tmp_path):
    frame = "\rEpoch {}/3:  50%|#####     | {}/20 [00:03<00:03,  5.78it/s, loss={}]"
    bars = (
        "".join(frame.format(e, n, loss_at(20 * e + n)) for n in range(1, 21)) for e in (1, 2, 3)
    )
    write(tmp_path / "slurm-1.err", "\n".join(bars) + "\n", NOW)
    lines = (f"Epoch [{n}/3] Train Loss: 0.{9 - n}1 | Val Loss: 0.{9 - n}2\n" for n in (1, 2, 3))
    write(tmp_path / "slurm-1.out", "".join(lines), NOW)
    assert read_one(tmp_path).series["Val_Loss"].steps.tolist() == [20, 40, 60]


@pytest.mark.parametrize("first", [0, 1])
def test_a_resumed_console_counts_its_epochs_as_the_first_one_does(tmp_path, first):
    def lines(steps):
        form = "Epoch: [{}][{:2}/20]\tLoss {:.4f} (0.9999)\n"
        return "".join(form.format(first + n // 20, n % 20 + 1, 2 - n / 100) for n in steps)

    write(tmp_path / "slurm-1.out", lines(range(0, 72, 5)), NOW - 500)
    write(tmp_path / "slurm-2.out", lines(range(60, 100, 5)), NOW)
    assert read_one(tmp_path).series["Loss"].steps.tolist() == list(range(1, 100, 5))
