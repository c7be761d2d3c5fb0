"""The lines of widely copied training scripts, with made-up numbers. Epoch 3 of 5 is the best."""

import math

import pytest

from trainwatch._analysis.best import Criterion

from support.runs import NOW, read_one, write

SCORES = (0.5113, 0.6213, 0.8013, 0.7713, 0.7513)


def run_of(folder, batch="", end="", start="", breaks_in=None, **options):
    lines = []
    for e, score in enumerate(SCORES, 1):
        for form, counts in ((start, [0]), (batch, [10, 20, 30]), (end, [30])):
            for b in counts if form else ():
                g = 30 * (e - 1) + b
                loss = math.nan if e == breaks_in else round(0.3 + 60 / (30 + g), 4)
                rises, error = round(0.5 + g / 400, 4), round(1 - score, 4)
                so_far = max(SCORES[:e])
                numbers = {"loss": loss, "rises": rises, "error": error, "so_far": so_far}
                lines.append(form.format(e=e, b=b, g=g, score=score, **numbers) + "\n")
    return read_one(write(folder / "train.log", "".join(lines), at=NOW), **options)


SCRIPTS = {
    "Flower": {"end": "INFO :  fit progress: ({e}, {error}, {{'accuracy': {score}}}, {g}.5)"},
    "llama2.c": {
        "batch": "{g} | loss {loss} | lr 5.0e-04 | 120.12ms",
        "end": "step {g}: train loss {loss}, val loss {error}",
    },
    "Tacotron 2": {
        "batch": "Train loss {g} {loss} Grad Norm {rises} 2.31s/it",
        "end": "Validation loss {g}:  {error}",
    },
    "the Keras guide": {
        "start": "Start of epoch {e}",
        "batch": "Training loss (for one batch) at step {b}: {loss}",
        "end": "Training acc over epoch: {rises}\nValidation acc: {score}",
    },
    "DeepLab": {
        "end": "[Epoch: {e}, numImages: 900]\nLoss: {loss}\n"
        "Validation:\n[Epoch: {e}, numImages: 90]\nAcc:{rises}, mIoU:{score}",
    },
    "SlowFast": {
        "batch": 'stats: {{"_type": "train_iter", "epoch": "{e}/5", "iter": "{b}/30", '
        '"loss": {loss}}}',
        "end": 'stats: {{"_type": "val_epoch", "epoch": "{e}/5", "top1_err": {error}}}',
    },
    "UniMatch": {
        "batch": "Iters: {g}, Total loss: {loss}",
        "end": "*** Evaluation *** >>>> Class [0 background] IoU: {rises}\n"
        "*** Evaluation *** >>>> MeanIoU: {score}",
    },
    "CGCNN": {
        "batch": "Epoch: [{e}][{b}/30]\tLoss {loss} ({loss})\tMAE {rises} ({rises})",
        "end": "Test: [0/9]\tLoss {loss} ({loss})\tMAE {loss} ({loss})\n * MAE {error}",
    },
    "MPRNet": {"end": "Epoch {e} Loss: {loss} PSNR: {score} Best_PSNR {so_far}"},
    "Tianshou": {
        "end": "Epoch #{e}: 3001it [00:10, 290.10it/s, loss={loss}]\n"
        "Epoch #{e}: test_reward: {score}",
    },
    "OpenPCDet": {
        "batch": "Train: {e}/5 ({e}0%) [{b}/30 ({b}%)]  Loss: {loss} ({loss})",
        "end": "val mAP: {score}",
    },
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_its_best_is_found_with_nothing_in_doubt(tmp_path, name):
    run = run_of(tmp_path, **SCRIPTS[name])
    scores = run.series[run.best.metric]
    assert (len(scores), run.best.step, run.problems) == (5, scores.steps[2], ())


@pytest.mark.parametrize("loss", ["Loss: {loss}, ", ""], ids=["OGB", "PyG"])
def test_rising_values_that_name_only_their_split_are_guessed_to_be_scores(tmp_path, loss):
    run = run_of(tmp_path, end="Epoch: {e}, " + loss + "Train: {rises}, Valid: {score}")
    assert (run.best.step, [problem.kind.value for problem in run.problems]) == (3, ["guess"])


def test_a_nan_in_place_of_a_validation_that_was_not_due_is_no_alert(tmp_path):
    errors = (1 / e if e % 5 == 1 else math.nan for e in range(1, 20))
    lines = (f"Epoch {e} loss {2 / e:.4f} val_mae {mae:.4f}\n" for e, mae in enumerate(errors, 1))
    assert read_one(write(tmp_path / "train.log", "".join(lines), at=NOW)).alerts == ()


def test_a_few_lines_of_scores_do_not_hide_the_loss_on_a_bar(tmp_path):
    bar = "Training progress:  {b}%|##  | {g}/150 [00:{b}<01:00, 50.10it/s, Loss={loss}]"
    run = run_of(tmp_path, bar, "[ITER {g}] Evaluating train: PSNR {rises}")
    assert (len(run.series["Loss"]), len(run.series["PSNR"])) == (15, 5)


def test_the_first_batch_of_an_evaluation_is_only_guessed_to_be_its_result(tmp_path):
    run = run_of(tmp_path, "Epoch: [{e}][{b}/30] Loss {loss}", "Test: [0/9] Loss {error}")
    assert ["less than half" in problem.message for problem in run.problems] == [True]


def test_a_sparse_score_with_no_split_is_guessed_to_choose_the_best(tmp_path):
    lines = ("iteration {g} : loss : {loss}", "iteration {g} : mean_dice : {score}")
    run = run_of(tmp_path, *lines)
    assert (run.best.step, [problem.hint for problem in run.problems]) == (90, ["--best mean_dice"])
    assert run_of(tmp_path, *lines, best=Criterion("mean_dice")).problems == ()


def test_a_score_beside_the_mean_loss_of_an_epoch_chooses_nothing(tmp_path):
    run = run_of(
        tmp_path, "Epoch {e} [{b}/30] loss {loss}", "Epoch {e} avg loss {loss} dice {score}"
    )
    assert run.best is None


@pytest.mark.parametrize(
    "lines",
    [
        {"start": "epoch {e}/5", "batch": "{b}/30, train_loss: {loss}"},
        {"end": "EPOCH[{e}/5] loss{loss}-|Sample:0.2|"},
        {"end": "epoch {e}, train {loss}, val {loss}"},
        {"end": "Epoch {e}, LossPi {loss}, AverageEpRet {rises}"},
        {"end": "Epoch {e} train_mae: {loss} val_mae: {loss}"},
        {"batch": "[epoch: {e}, iter: {g}] l_pix: {loss}"},
    ],
    ids=lambda lines: "".join(lines.values()),
)
def test_a_nan_is_seen_however_the_loss_is_called(tmp_path, lines):
    run = run_of(tmp_path, **lines, breaks_in=5)
    assert [alert.rule for alert in run.alerts if alert.active] == ["non_finite"]


def test_a_count_that_goes_part_of_the_way_back_from_near_its_total_resumes(tmp_path):
    lines = [f"[{step}/180] loss: {60 / step:.4f}\n" for step in (30, 60, 90, 120, 150)]
    run = read_one(write(tmp_path / "train.log", "".join(lines) + "[120/180] loss: 0.51\n", at=NOW))
    assert (run.step, run.resumes) == (120, (120,))


@pytest.mark.parametrize(
    ("line", "closing"),
    [
        (
            "[{}]\tvalid_0's auc: {}\n",
            "Early stopping, best iteration is:\n[273]\tvalid_0's auc: 0.9",
        ),
        ("{0}:\ttest: {1}\tbest: {1} (0)\ttotal: 5ms\n", "bestTest = 0.9\nbestIteration = 273"),
    ],
    ids=["LightGBM", "CatBoost"],
)
def test_a_boosters_best_may_lie_between_its_printed_iterations(tmp_path, line, closing):
    text = "".join(line.format(100 * e, score) for e, score in enumerate(SCORES, 1))
    best = read_one(write(tmp_path / "train.log", f"{text}{closing}\n", at=NOW)).best
    assert (best.step, best.value) == (273, 0.9)
