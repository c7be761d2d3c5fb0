"""The many ways in which people word a counter and a result."""

import pytest

from support.runs import NOW, read_one, write

POINTS = {10: 0.93, 20: 0.82, 30: 0.71}


def curves(folder, form, encoding="utf-8", ending="\n", header=""):
    text = "".join(form.format(n=n, v=v, w=n / 100 + 0.01) + ending for n, v in POINTS.items())
    write(folder / "train.log", (header + text).encode(encoding), at=NOW)
    return {
        name: dict(zip(one.steps.tolist(), one.values.tolist(), strict=True))
        for name, one in read_one(folder).series.items()
        if name != "epoch"
    }


@pytest.mark.parametrize(
    "form",
    [
        "loss at step {n}: {v}",
        "ep{n}: loss={v}",
        "Train {n}: loss:{v}",
        "0-epoch ({n}/500): loss {v}",
        "[Epoch/iter]: [0/{n}], loss: {v}",
        "[1/4] #{n} loss: {v}",
        "loss: epoch {n}: {v}",
        "n_batch:{n},loss:{v}",
        "{n} - loss: {v}",
        "ステップ {n}: 損失={v}",
        "loss after {n} epochs: {v}",
        "loss (for one batch) at step {n}: {v}",
        "loss (epoch {n}): {v}",
        "loss at the end of epoch {n} is {v}",
        "After {n} training step(s), loss is {v}.",
        "Epoch {n} completed. loss: {v}",
        "epoch_{n} loss {v}",
        "epoch_id: {n} loss - {v}",
        "-----Epoch {n}-----\nloss: {v}",
        "Step... ({n} | loss: {v})",
        "step{n},loss{v}",
        "E{n}/50 | loss:{v}",
        "E=1 B={n}\tloss={v}",
        "fold[2/5] epoch[{n}/50] loss: {v}",
        "2026-02-03 13:24:36.939 | INFO     | __main__:train:172 - Step {n}, loss: {v}",
        "[1mstep {n}[0m [32mloss:[0m {v}",
        "i = {n}, loss = {v}",
        "[TRAIN(0,0,33)]: i: {n}, loss: {v}",
        "Epoch 1.00 / 5, i = {n} / 900, loss = {v}",
        "[{n} | 1683.24] loss={v}",
        "====>>>>[{n}] loss: {v}",
        "{n}th mini-batch, loss is {v}",
        "[Epoch {n}] OrderedDict([('loss', {v})])",
        "[epoch:{n}/1200] [loss:{v}]",
        "('epoch', {n}, 'loss', {v})",
        "epoch,{n},loss,{v}",
        "step {n} loss: {v}/1.25",
        "step {n} loss Tensor(shape=[1], dtype=float32, stop_gradient=False, [{v}])",
        "I0103 23:57:24.638650 140276464073792 writer.py:35] [{n}] loss={v}",
        "第{n}轮 损失: {v}",
        "训练次数：{n}，损失为{v}",
        "Época {n}, loss: {v}",
        "{n}/50 - 6.00%\nloss: {v}",
        "【{n}/50】\nloss: {v}",
        " -- {n} / 50 --\nloss: {v}",
        "-----{n}-----\nloss: {v}",
        "Epoch is [1/5], mini-batch is [{n}/50], loss is {v}",
        "[Epoch] {n} loss {v}",
        "batch i:{n}, loss:{v}",
        "Epoch1-train_step{n}-loss={v}",
        "eta: 1 day, 2:16:10  iter: {n}  loss: {v}",
        "step {n}, loss (100): {v}",
        "epoch: {{1/3}}, step: {{{n}/90}}, loss : {{{v}}}",
        "Epoch and iter 1 {n} loss {v}",
        "step {n}, loss (last 100 steps): {v}",
    ],
)
def test_a_loss_and_its_step(tmp_path, form):
    assert curves(tmp_path, form) == {"loss": POINTS}


@pytest.mark.parametrize(
    ("form", "names"),
    [
        ("Epoch {n} train/val loss: {v}/{w:.2f}", ["train_loss", "val_loss"]),
        ("Epoch {n} loss (train/val): {v} / {w:.2f}", ["loss_train", "loss_val"]),
        ("Epoch {n} Loss/Acc: {v}/{w:.2f}", ["Loss", "Acc"]),
        ("Epoch {n} loss (avg): {v} loss (val): {w:.2f}", ["loss(avg)", "loss(val)"]),
        ("Epoch {n} loss {v} - f1 (micro avg) {w:.2f}", ["loss", "f1(micro_avg)"]),
        ("Epoch {n} loss: {v}\nEvaluación completada. loss: {w:.2f}", ["loss", "val_loss"]),
        ("Epoch {n} loss: {v}\n验证集 - loss: {w:.2f}", ["loss", "val_loss"]),
        (
            "Epoch {n}/99\nINFO - allennlp.training.callbacks - loss   |   {v}  |   {w:.2f}",
            ["train_loss", "val_loss"],
        ),
        ("Epoch {n} trained with loss: {v}\nevaluated with loss: {w:.2f}", ["loss", "val_loss"]),
        (
            "INFO - TRAINING - step {n} loss {v}\nINFO - EVALUATING - step {n} loss {w:.2f}",
            ["loss", "val_loss"],
        ),
        ("step {n} loss {v}\naccuracy: {n}/100={w:.2f}", ["loss", "accuracy"]),
        ("Epoch {n} t_loss {v} v_loss {w:.2f}", ["t_loss", "val_loss"]),
        ("Epoch {n} loss {v} v_loss {w:.2f}", ["loss", "v_loss"]),
        ("Epoch {n} [Losses: total {v}, box {w:.2f}]", ["total_loss", "box_loss"]),
        ("Epoch {n} loss: {v}, total: {w:.2f}", ["loss", "total"]),
        ("Epoch {n} loss: {v} (train={w:.2f}s)", ["loss", "train_time"]),
        ("Epoch {n} train {v} val {w:.2f}", ["train_loss", "val_loss"]),
        ("Epoch {n} val {v} train {w:.2f}", ["val", "train"]),
        ("Epoch={n} Loss:{v}Acc:{w:.2f}", ["Loss", "Acc"]),
        ("Epoch {n} loss: {v}\nf1: {w:.2f}", ["loss", "f1"]),
        ("Epoch {n} loss: {v}\ndev-fscore (FScore={w:.2f})", ["loss", "val_FScore"]),
        ("Epoch {n} loss: {v}\nchamfer distance on val {w:.2f}", ["loss", "val_chamfer_distance"]),
        ("step: {n}, loss: [box: {v}, cls: {w:.2f}]", ["box_loss", "cls_loss"]),
        ("Epoch {n} loss: {v} mAP@0.5-95: {w:.2f}", ["loss", "mAP@0.5-95"]),
        ("Epoch {n} loss: {v} [Best : Accuracy={w:.2f}]", ["loss", "best_Accuracy"]),
        ("Epoch {n} loss: {v}\nTest-log: loss: {w:.2f}", ["loss", "test_loss"]),
        ("iter {n} | loss {v}\n  eval {n}: loss {w:.2f}", ["loss", "val_loss"]),
        (
            "Epoch {n} loss: {v}\nAccuracy of the network on the 10000 test images: {w:.2f}",
            ["loss", "test_Accuracy"],
        ),
    ],
)
def test_two_results(tmp_path, form, names):
    second = {10: 0.11, 20: 0.21, 30: 0.31}
    assert curves(tmp_path, form) == dict(zip(names, (POINTS, second), strict=True))


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("%Iter\tloss", "{n}\t{v}"),
        ("~~epoch\tloss", "~~{n}\t{v}"),
        ("step,loss", "{n}\t{v}"),
        ("INFO: step,loss,size", "INFO: {n},{v},-"),
    ],
)
def test_tables(tmp_path, header, row):
    assert curves(tmp_path, row, header=f"Starting\n{header}\n") == {"loss": POINTS}


def test_records_with_no_newline_between_them(tmp_path):
    assert curves(tmp_path, "epoch: {n}/90, loss: {v}", ending="") == {"loss": POINTS}


def test_chinese_in_gbk(tmp_path):
    assert curves(tmp_path, "当前epoch: {n} | 当前损失值: {v}", "gbk") == {"loss": POINTS}


def test_a_decimal_comma_is_read_as_a_point(tmp_path):
    write(tmp_path / "a.log", "".join(f"Epoch {e} - loss: 0,532{e}\n" for e in range(1, 6)))
    assert 0 < read_one(tmp_path).series["loss"].values[0] < 1


@pytest.mark.parametrize(
    ("evaluation", "score"),
    [
        ("ValLoss {v} Acc {w}", "val_Acc"),
        ("test_loss={v} f1={w}", "test_f1"),
        ("val_loss={v} acc={w} val_acc={w}", "acc"),
        ("val_loss={v} acc={w} train_f1={w}", "acc"),
    ],
)
def test_a_plain_score_beside_only_an_evaluations_loss(tmp_path, evaluation, score):
    assert score in curves(tmp_path, "Epoch {n} train_loss {v}\nEpoch {n} " + evaluation)


@pytest.mark.parametrize(
    ("form", "name"),
    [
        ("step {n}, loss_id: {v}", "loss_id"),
        ("Epoch {n}\nloss for this epoch: {v}", "loss_for_this_epoch"),
        ("Epoch {n}\nLoss per epoch: {v}", "Loss_per_epoch"),
    ],
)
def test_a_loss_whose_name_ends_like_something_else(tmp_path, form, name):
    assert curves(tmp_path, form) == {name: POINTS}


def test_validation_as_it_is_often_misspelled(tmp_path):
    curves(tmp_path, "Epoch {n} train_loss {v} vaild_loss {w}")
    assert read_one(tmp_path).roles.eval_loss == "vaild_loss"


@pytest.mark.parametrize("scores", ["[0.99 0.52 0.61]", "[ 0.99, 0.52, 0.61 ]"])
def test_the_first_of_a_list_of_scores_is_not_the_score(tmp_path, scores):
    found = curves(tmp_path, f"Epoch {{n}} loss: {{v}} IoU: {scores} mIoU: {{w}}")
    assert found.keys() == {"loss", "mIoU"}


def test_a_table_may_have_hours_in_a_cell(tmp_path):
    found = curves(tmp_path, "{n} │ {v} │ 1.9h", header="Starting\nEp │ loss │ ETA\n")
    assert found["loss"] == POINTS


@pytest.mark.parametrize("header", ["val: 1,015,669 rows, 1,080 positive\n", "[0, 1]\n"])
def test_the_size_of_a_split_or_a_list_of_devices_is_no_epoch(tmp_path, header):
    curves(tmp_path, "step {n} loss {v}", header=header)
    assert read_one(tmp_path).epoch is None


def test_epochs_that_are_given_in_steps_are_a_total_of_steps(tmp_path):
    curves(tmp_path, "step {n} loss {v}", header="2000 examples x 3 epochs = 375 steps\n")
    run = read_one(tmp_path)
    assert (run.max_steps, run.max_epochs) == (375, None)


def test_precision_at_one_chooses_the_best(tmp_path):
    curves(tmp_path, "Epoch {n} loss {v}\nTest: Prec@1 {v} Prec@5 {w:.2f}")
    assert read_one(tmp_path).best[:4] == ("test_Prec@1", "max", 0.93, 10)


def test_a_second_column_of_one_name_is_guessed_to_be_validation(tmp_path):
    found = curves(tmp_path, "{n} {w:.2f} {v}", header="Starting\nEpoch | Loss | Loss\n")
    assert found == {"Loss": {10: 0.11, 20: 0.21, 30: 0.31}, "val_Loss": POINTS}
    assert [problem.kind.value for problem in read_one(tmp_path).problems] == ["guess"]


def test_a_total_may_follow_a_bar(tmp_path):
    curves(tmp_path, "Epoch: [{n} | 600]\nloss: {v}")
    assert read_one(tmp_path).max_epochs == 600


def test_records_on_one_line_that_open_with_a_bracketed_count(tmp_path):
    assert curves(tmp_path, "[{n:03}] loss: {v}", ending=" ") == {"loss": POINTS}


def test_a_harmonic_mean_chooses_the_best_before_a_precision(tmp_path):
    curves(tmp_path, "Epoch {n} loss {v}\nval precision: {v}, hmean: {w:.2f}")
    assert read_one(tmp_path).best[:4] == ("val_hmean", "max", 0.31, 30)


def test_a_duration_after_a_score_is_not_its_mean(tmp_path):
    found = curves(tmp_path, "epoch {n}: loss {v}\nepoch {n} done: val accuracy 7{v}% (41.1m)")
    assert found["val_accuracy"] == {10: 70.93, 20: 70.82, 30: 70.71}


def test_a_total_that_opens_the_terms_is_the_loss(tmp_path):
    assert curves(tmp_path, "Epoch {n}: total={v}00 pose=0.1234")["total_loss"] == POINTS
