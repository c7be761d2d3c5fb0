"""A job that logs its batches in one file, and sums up its epochs in another."""

import json
from statistics import mean

import pytest

from support.runs import NOW, append, following, jsonl, loss_at, only, points, read, read_one, write

BATCHES = 40
ENDS = [40, 80, 120, 160, 200]


def losses_of(epoch, seed=0):
    return [loss_at(BATCHES * (epoch - 1) + batch + 1, seed) for batch in range(BATCHES)]


def held_out(epoch):
    return round(0.8 + abs(epoch - 3) / 50, 4)


def epoch_rows(epochs=range(1, 6), seed=0):
    return [
        {"epoch": n, "train_loss": mean(losses_of(n, seed)), "val_loss": held_out(n)}
        for n in epochs
    ]


def batch_rows(epochs=range(1, 6), every=1, seed=0):
    return [
        {"step": BATCHES * (epoch - 1) + batch, "epoch": epoch, "loss": loss}
        for epoch in epochs
        for batch, loss in enumerate(losses_of(epoch, seed), 1)
        if batch % every == 0
    ]


def csv(rows, without=()):
    names = [name for name in rows[0] if name not in without]
    lines = [names, *([row[name] for name in names] for row in rows)]
    return "".join(",".join(map(str, line)) + "\n" for line in lines)


def printed(rows):
    return "".join(" | ".join(f"{k} {round(v, 4)}" for k, v in row.items()) + "\n" for row in rows)


def as_lists(rows):
    return json.dumps({name: [row[name] for row in rows] for name in ("train_loss", "val_loss")})


BATCH_LOGS = {
    "all": ("steps.csv", csv(batch_rows())),
    "every tenth": ("batch_log.jsonl", jsonl(batch_rows(every=10))),
    "no epochs": ("loss_per_step.csv", csv(batch_rows(), without=["epoch"])),
    "epochs from 0": ("iters.csv", csv([r | {"epoch": r["epoch"] - 1} for r in batch_rows()])),
}
EPOCH_LOGS = {
    "table": ("epochs.csv", csv(epoch_rows())),
    "lists": ("history.json", as_lists(epoch_rows())),
    "console": ("train.log", printed(epoch_rows())),
    "steps": ("metrics.csv", csv([{"step": 40 * r["epoch"]} | r for r in epoch_rows()])),
}


@pytest.mark.parametrize("epochs", EPOCH_LOGS)
@pytest.mark.parametrize("batches", BATCH_LOGS)
def test_the_two_are_one_run_with_each_evaluation_at_its_epochs_end(tmp_path, batches, epochs):
    for name, text in (BATCH_LOGS[batches], EPOCH_LOGS[epochs]):
        write(tmp_path / name, text, NOW - 1000)
    run = read_one(tmp_path)
    assert run.series["val_loss"].steps.tolist() == ENDS
    assert (run.step, run.best.step, len(run.launches)) == (200, 120, 1)
    assert run.series["loss"].last.value == loss_at(200)
    assert not run.problems


def test_a_mean_with_the_batches_name_does_not_replace_them(tmp_path):
    write(tmp_path / "steps.csv", csv(batch_rows()))
    write(tmp_path / "epochs.csv", csv(epoch_rows()).replace("train_loss", "loss"))
    run = read_one(tmp_path)
    assert len(run.series["loss"]) == 200
    assert run.series["epoch_loss"].steps.tolist() == ENDS


def test_printed_batches_join_a_table_of_epochs(tmp_path):
    write(tmp_path / "train.log", printed(batch_rows(every=10)))
    write(tmp_path / "metrics.csv", csv(epoch_rows()))
    run = read_one(tmp_path)
    assert (run.step, run.best.step, len(run.outputs)) == (5, 3, 1)


def test_checkpoints_have_the_scores_of_their_epochs(tmp_path):
    write(tmp_path / "steps.csv", csv(batch_rows(every=10)))
    write(tmp_path / "epochs.csv", csv(epoch_rows()))
    for epoch in range(1, 6):
        write(tmp_path / f"epoch_{epoch}.pt", bytes(4096))
    assert [checkpoint.step for checkpoint in read_one(tmp_path).checkpoints] == ENDS


def test_they_are_one_run_from_the_first_epoch_on(tmp_path):
    monitor = following(tmp_path)
    batches = batch_rows()
    for epoch in range(1, 5):
        start = 0 if epoch == 1 else BATCHES * (epoch - 1) + 15
        append(tmp_path / "steps.jsonl", jsonl(batches[start : BATCHES * epoch + 15]))
        append(tmp_path / "epochs.jsonl", jsonl(epoch_rows([epoch])))
        run = only(monitor.refresh())
        assert run.series["val_loss"].steps.tolist() == ENDS[:epoch]
        assert points(run) == points(read_one(tmp_path))


def test_each_job_of_a_folder_gets_its_own_batches(tmp_path):
    for seed, job in enumerate(("cnn", "vit")):
        write(tmp_path / f"{job}_steps.csv", csv(batch_rows(every=10, seed=seed)))
        write(tmp_path / f"{job}_epochs.csv", csv(epoch_rows(seed=seed)))
    names = [sorted(s.path.rpartition("/")[2] for s in run.sources) for run in read(tmp_path).runs]
    assert sorted(names) == [[f"{job}_epochs.csv", f"{job}_steps.csv"] for job in ("cnn", "vit")]


@pytest.mark.parametrize(
    ("name", "rows", "age"),
    [
        ("vit_steps.csv", batch_rows(every=10, seed=1), 0),
        ("steps.csv", [row | {"loss": row["loss"] * 2} for row in batch_rows()], 0),
        ("steps.csv", batch_rows(range(1, 3)), 0),
        ("steps.csv", batch_rows(range(1, 10)), 0),
        ("steps.csv", batch_rows(every=10, seed=1), 86400),
    ],
    ids=["another name", "other losses", "far behind", "far ahead", "a day later"],
)
def test_another_jobs_batches_stay_apart(tmp_path, name, rows, age):
    write(tmp_path / name, csv(rows), NOW)
    write(tmp_path / "epochs.csv", csv(epoch_rows()), NOW - age)
    assert len(read(tmp_path).runs) == 2


def test_an_older_jobs_batches_stay_apart(tmp_path):
    write(tmp_path / "steps.csv", csv(batch_rows(every=10, seed=1)), NOW - 86400)
    write(tmp_path / "epochs.csv", csv(epoch_rows()), NOW)
    assert len(read(tmp_path).runs) == 2


def test_batches_that_wait_for_a_flush_do_not_shorten_their_epoch(tmp_path):
    write(tmp_path / "steps.csv", csv(batch_rows()[:-25]), NOW - 200_000)
    write(tmp_path / "epochs.csv", csv(epoch_rows()), NOW - 200_000)
    write(tmp_path / "config.json", '{"epochs": 5}', NOW - 200_000)
    run = read_one(tmp_path)
    assert (run.series["val_loss"].steps.tolist(), run.status) == (ENDS, "finished")


def test_a_file_of_validation_moves_with_its_epochs(tmp_path):
    write(tmp_path / "train_batch.csv", csv(batch_rows([1, 2])[:50]))
    write(tmp_path / "train.csv", csv(epoch_rows([1]), without=["val_loss"]))
    write(tmp_path / "val.csv", csv(epoch_rows([1]), without=["train_loss"]))
    assert read_one(tmp_path).best.step == 40
