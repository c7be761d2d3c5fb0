"""A checkpoint is spare only with proof. Each test takes one part of that proof away."""

import json
import os
import subprocess
import sys

import pytest
from tensorboardX import SummaryWriter

from trainwatch._analysis import retention
from trainwatch._analysis.best import Criterion
from trainwatch._model.checkpoint import Integrity, Reason
from trainwatch._runs.checkpoints import needs

from support.checkpoints import VALIDATION, Outcome, ended, write_log, write_saves
from support.runs import NOW, history, jsonl, read, save, series, write

DAY = 86400


def epochs(*numbers, name="epoch_{}.pt"):
    return [name.format(number) for number in numbers]


def trainer(folder, losses=VALIDATION, seed=0, **fields):
    records = history(100 * len(losses), every=10, seed=seed)
    records += [{"step": 100 * n, "eval_loss": loss} for n, loss in enumerate(losses, 1)]
    records.sort(key=lambda record: record["step"])
    for epoch in range(1, len(losses) + 1):
        so_far = [record for record in records if record["step"] <= 100 * epoch]
        save(folder, so_far, at=ended(epoch), **fields)
    return records


def spare_steps(outcome):
    return [one.checkpoint.step for one in outcome.decisions if one.is_spare]


@pytest.mark.parametrize(
    "names",
    [
        ["epoch_{epoch}.pt"],
        ["model_epoch_{zero}.pth"],
        ["checkpoints/resnet_lr1e-4_epoch{epoch}.pt"],
        ["bs32_batch64_ep{epoch}.pt"],
        ["ckpt_{step}.pt"],
        ["epoch{epoch}_step{step}.pt"],
        ["netG_epoch_{zero}.pth", "netD_epoch_{zero}.pth"],
        ["encoder_step_{step}.pt", "decoder_step_{step}.pt"],
        ["model_{step}.pt", "ema_{step}.pt", "optimizer_{step}.pt"],
        ["model_step_{step}_rank0.pt", "model_step_{step}_rank1.pt"],
        ["step{step}-00001-of-00002.ckpt", "step{step}-00002-of-00002.ckpt"],
    ],
)
def test_a_checkpoints_files_are_chosen_and_go_together(tmp_path, names):
    write_log(tmp_path / "log.csv", steps_per_epoch=100)
    write_saves(tmp_path, *names)

    def files(*numbers):
        return [n.format(epoch=e, zero=e - 1, step=100 * e) for e in numbers for n in names]

    outcome = Outcome(tmp_path)
    assert (outcome.best, outcome.resume, outcome.spare) == (files(3), files(6), files(1, 2, 4, 5))


@pytest.mark.parametrize(
    "names",
    [
        ["checkpoint-{step}/unet/diffusion_pytorch_model.safetensors"],
        ["checkpoint-{step}/flax_model.msgpack", "checkpoint-{step}/config.json"],
        ["checkpoint-{step}/tf_model.h5"],
        ["checkpoint/step-{step}/__0_0.distcp", "checkpoint/step-{step}/.metadata"],
        ["iter_{step:07d}/mp_rank_00/model_optim_rng.pt"],
    ],
)
def test_folders_of_other_trainers_are_whole_and_older_ones_can_go(tmp_path, names):
    write_log(tmp_path / "log.csv", steps_per_epoch=100)
    write_saves(tmp_path, *names)
    outcome = Outcome(tmp_path)
    assert {one.checkpoint.integrity for one in outcome.decisions} == {Integrity.WHOLE}
    assert spare_steps(outcome) == [100, 200, 400, 500]


def test_an_unknown_layout_is_neither_incomplete_nor_resumed_from_nor_spare(tmp_path):
    write_log(tmp_path / "log.csv", steps_per_epoch=100)
    write_saves(tmp_path, "checkpoint-{step}/state.zarr")
    outcome = Outcome(tmp_path)
    assert all(one.checkpoint.complete for one in outcome.decisions)
    assert (set(outcome.reasons.values()), outcome.resume) == ({Reason.UNKNOWN_LAYOUT}, [])


class TestItIsThisRunsOwn:
    @pytest.mark.parametrize(
        ("name", "age"),
        [
            ("768-v-ema.ckpt", 0),
            ("weights/pretrained_backbone_epoch_2.pth", 0),
            ("teacher_epoch_2.pt", 365 * DAY),
            ("features_epoch_2.pt", 0),
            ("model_outputs_epoch_2.pt", 0),
            ("step_700/grid.png", 0),
            ("rng_state_1.pth", 0),
        ],
    )
    def test_what_only_resembles_a_checkpoint_is_none(self, tmp_path, name, age):
        write_log(tmp_path / "log.csv", steps_per_epoch=100)
        write_saves(tmp_path, "epoch_{epoch}.pt")
        write(tmp_path / name, bytes(40_000), at=NOW - age)
        outcome = Outcome(tmp_path)
        assert list(outcome.reasons) == epochs(1, 2, 3, 4, 5, 6)
        assert outcome.spare == epochs(1, 2, 4, 5)

    @pytest.mark.parametrize(
        ("name", "model"),
        [("masks_epoch_{epoch}.pt", None), ("forecast_step_{step}.h5", "model.keras")],
    )
    def test_a_series_that_may_be_data_stays(self, tmp_path, name, model):
        write_log(tmp_path / "log.csv", steps_per_epoch=100)
        write_saves(tmp_path, name)
        if model:
            write(tmp_path / model, bytes(900), at=NOW)
        outcome = Outcome(tmp_path)
        assert Reason.MAY_BE_DATA in outcome.reasons.values() and not outcome.spare

    def test_two_jobs_in_a_folder_are_told_apart_by_their_names(self, tmp_path):
        write_log(tmp_path / "cnn.csv")
        write_log(
            tmp_path / "vit.csv", val_loss=[1.9, 1.7, 1.5, 1.2, 1.3, 1.4], loss=[9, 8, 7, 6, 5, 4]
        )
        write_saves(tmp_path, "cnn_epoch_{epoch}.pt", "vit_epoch_{epoch}.pt")
        outcome = Outcome(tmp_path)
        assert outcome.best == ["cnn_epoch_3.pt", "vit_epoch_4.pt"]
        assert outcome.spare == [
            *epochs(1, 2, 4, 5, name="cnn_epoch_{}.pt"),
            *epochs(1, 2, 3, 5, name="vit_epoch_{}.pt"),
        ]

    @pytest.mark.parametrize("jobs", [("cnn", "vit"), ("fold0", "fold1"), ("lr0.1", "lr0.01")])
    def test_of_two_series_beside_one_log_nothing_is_spare(self, tmp_path, jobs):
        write_log(tmp_path / "log.csv")
        write_saves(tmp_path, *(f"{job}_epoch_{{epoch}}.pt" for job in jobs))
        outcome = Outcome(tmp_path)
        assert (outcome.spare, outcome.reasons[f"{jobs[0]}_epoch_1.pt"]) == (
            [],
            Reason.SEVERAL_SERIES,
        )

    def test_what_a_longer_job_left_is_neither_resumed_from_nor_spare(self, tmp_path):
        write_log(tmp_path / "log.csv")
        write_saves(tmp_path, "epoch_{epoch}.pt")
        write(tmp_path / "epoch_6.pt", bytes(40_000), at=NOW - DAY)
        outcome = Outcome(tmp_path)
        assert (outcome.resume, outcome.reasons["epoch_6.pt"]) == (
            ["epoch_5.pt"],
            Reason.EARLIER_JOB,
        )
        assert "epoch_5.pt" not in outcome.spare

    @pytest.mark.parametrize("log_time", [NOW - DAY, NOW + 1800])
    def test_files_that_were_not_written_with_the_log_stay(self, tmp_path, log_time):
        write_log(tmp_path / "log.csv", at=log_time)
        write_saves(tmp_path, "epoch_{epoch}.pt")
        assert Outcome(tmp_path).reasons["epoch_1.pt"] is Reason.TIMES_DO_NOT_FIT

    def test_a_trainer_checkpoint_with_other_losses_is_an_earlier_jobs(self, tmp_path):
        trainer(tmp_path)
        save(tmp_path, history(150, every=10, seed=1), at=ended(1) + 1)
        outcome = Outcome(tmp_path)
        assert outcome.reasons["checkpoint-150"] is Reason.EARLIER_JOB
        assert spare_steps(outcome) == [100, 200, 400, 500]

    def test_what_lies_outside_the_path_once_links_are_resolved_stays(self, tmp_path):
        write_log(tmp_path / "run" / "log.csv")
        write_saves(tmp_path / "scratch", "epoch_{epoch}.pt")
        (tmp_path / "run" / "checkpoints").symlink_to(tmp_path / "scratch")
        assert Outcome(tmp_path / "run").reasons["checkpoints/epoch_1.pt"] is Reason.OUTSIDE_PATH


class TestItsStepIsCertain:
    @pytest.mark.parametrize(
        ("name", "saved"),
        [
            ("model_{epoch}.pt", range(1, 7)),  # These may be six folds.
            ("epoch_{epoch}.pt", range(1, 6)),  # These may count from 0, with the first skipped.
            ("epoch_{epoch}.pt", range(7)),
            ("epoch{epoch}_step50.pt", range(1, 7)),
            ("step_{epoch}00000.pt", range(1, 7)),
            ("step_{epoch}0.pt", range(1, 7)),
            ("{step}.pt", range(1, 7)),  # These may be data.
        ],
    )
    def test_numbers_that_may_count_otherwise_free_nothing(self, tmp_path, name, saved):
        write_log(tmp_path / "log.csv", steps_per_epoch=100)
        write_saves(tmp_path, name, epochs=saved)
        outcome = Outcome(tmp_path)
        assert outcome.decisions and not outcome.spare

    def test_names_may_count_from_one_beside_a_log_that_counts_from_zero(self, tmp_path):
        write_log(tmp_path / "log.csv", first_epoch=0)
        write_saves(tmp_path, "epoch_{epoch}.pt")
        outcome = Outcome(tmp_path)
        assert (outcome.best, outcome.spare) == (["epoch_3.pt"], epochs(1, 2, 4, 5))

    def test_where_names_may_count_in_two_ways_the_best_of_each_stays(self, tmp_path):
        losses = [0.9] * 32
        losses[9], losses[20] = 0.5, 0.4  # These are of epochs 10 and 21.
        write_log(tmp_path / "log.csv", val_loss=losses)
        for epoch in range(5, 31, 5):
            write(tmp_path / f"epoch_{epoch}.pt", "weights", at=ended(epoch, 32))
        assert Outcome(tmp_path).spare == epochs(5, 15, 25)

    def test_the_times_of_the_records_confirm_what_a_bare_number_counts(self, tmp_path):
        write_log(
            tmp_path / "log.csv", val_loss=VALIDATION, timestamp=list(map(ended, range(1, 7)))
        )
        write_saves(tmp_path, "model_{epoch}.pt")
        assert Outcome(tmp_path).spare == epochs(1, 2, 4, 5, name="model_{}.pt")

    def test_so_do_the_scores_in_the_names(self, tmp_path):
        write_log(tmp_path / "log.csv", first_epoch=0)
        for epoch, loss in enumerate(VALIDATION, 1):
            write(tmp_path / f"model.{epoch:02d}-{loss:.2f}.keras", "weights", at=ended(epoch))
        outcome = Outcome(tmp_path)
        assert (outcome.best, spare_steps(outcome)) == (["model.03-0.50.keras"], [0, 1, 3, 4])

    def test_a_run_in_the_middle_of_an_epoch_still_frees_its_older_saves(self, tmp_path):
        records = [
            {"step": s, "epoch": (s + 99) // 100, "loss": 50 / s} for s in range(10, 641, 10)
        ]
        for epoch, loss in enumerate(VALIDATION, 1):
            records[10 * epoch - 1]["val_loss"] = loss
        write(tmp_path / "log.jsonl", jsonl(records), at=NOW + 240)
        write_saves(tmp_path, "epoch_{epoch}.pt")
        assert Outcome(tmp_path).spare == epochs(1, 2, 4, 5)

    def test_a_copied_best_is_placed_by_the_curve(self, tmp_path):
        write_log(
            tmp_path / "log.csv", val_loss=VALIDATION, timestamp=list(map(ended, range(1, 7)))
        )
        write(tmp_path / "best.pt", "weights", at=NOW + DAY)
        assert [(one.checkpoint.step, one.value) for one in Outcome(tmp_path).decisions] == [
            (3, 0.5)
        ]


class TestNoMetricWouldChooseIt:
    @pytest.mark.parametrize(
        ("metric", "spare"),
        [
            ("val_acc", [1, 4, 5]),
            ("accuracy", [1, 4, 5]),
            ("holdout_loss", [1, 2, 5]),
            ("val_wer", [1, 2, 5]),
            ("val_cindex", [1, 5]),
            ("val_score", [1, 5]),
            ("val_neg_mse", [1, 5]),
            ("val_runtime", [1, 2, 4, 5]),
            ("train_acc", [1, 2, 4, 5]),
        ],
    )
    def test_each_metric_keeps_its_end_or_both(self, tmp_path, metric, spare):
        write_log(tmp_path / "log.csv", val_loss=VALIDATION, **{metric: [5, 9, 6, 1, 7, 8]})
        write_saves(tmp_path, "epoch_{epoch}.pt")
        assert Outcome(tmp_path).spare == epochs(*spare)

    def test_a_guessed_direction_keeps_all_and_a_given_one_does_not(self, tmp_path):
        write_log(tmp_path / "log.csv", val_cindex=[5, 9, 6, 1, 7, 8])
        write_saves(tmp_path, "epoch_{epoch}.pt")
        assert Outcome(tmp_path).spare == []
        assert Outcome(tmp_path, best=Criterion("val_cindex")).spare == []
        assert Outcome(tmp_path, best=Criterion("val_cindex", "max")).spare == epochs(1, 3, 4, 5)

    def test_all_that_tie_stay(self, tmp_path):
        write_log(tmp_path / "log.csv", val_acc=[0.5, 0.9, 0.8, 0.9, 0.7, 0.6])
        write_saves(tmp_path, "epoch_{epoch}.pt")
        outcome = Outcome(tmp_path)
        assert (outcome.best, outcome.spare) == (["epoch_2.pt"], epochs(1, 3, 5))

    def test_without_an_evaluation_the_user_has_to_ask(self, tmp_path):
        write_log(tmp_path / "log.csv", loss=[6, 5, 4, 1, 2, 3])
        write_saves(tmp_path, "epoch_{epoch}.pt")
        assert Outcome(tmp_path).reasons["epoch_1.pt"] is Reason.NO_EVALUATION
        assert Outcome(tmp_path, best=Criterion("loss")).spare == epochs(1, 2, 3, 5)

    def test_saves_from_before_the_log_began_stay(self, tmp_path):
        rows = ({"step": 100 * n, "loss": 1 / n, "val_loss": n / 10} for n in (3, 4, 5, 6))
        write(tmp_path / "log.jsonl", jsonl(rows), at=NOW)
        write_saves(tmp_path, "step_{step}.pt")
        outcome = Outcome(tmp_path)
        assert (outcome.reasons["step_200.pt"], spare_steps(outcome)) == (
            Reason.UNSCORED,
            [400, 500],
        )

    def test_a_metric_that_counts_epochs_beside_steps_is_placed_or_keeps_all(self, tmp_path):
        with SummaryWriter(str(tmp_path)) as writer:
            for epoch, loss in enumerate(VALIDATION, 1):
                writer.add_scalar("loss", 1 / epoch, 100 * epoch, ended(epoch))
                writer.add_scalar("val_loss", loss, 100 * epoch, ended(epoch))
                writer.add_scalar("val_acc", epoch % 3, epoch, ended(epoch))
        os.utime(next(tmp_path.iterdir()), (NOW, NOW))
        write_saves(tmp_path, "step_{step}.pt")
        # The records' times put each epoch at its step.
        assert Outcome(tmp_path).reasons["step_200.pt"] is Reason.BEST_BY_OTHER_METRIC
        snapshot = read(tmp_path, finds_needs=True)
        [run] = snapshot.runs
        unplaced = series("val_acc", run.series["val_acc"].values)
        run = run.amended(series={**run.series, "val_acc": unplaced})
        decisions = retention.decide(snapshot._replace(runs=(run,)))
        assert decisions[1].ground.reason is Reason.STEP_UNCERTAIN
        assert not any(decision.is_spare for decision in decisions)

    def test_one_evaluation_at_each_end_scores_nothing_between(self, tmp_path):
        rows = [{"step": s, "loss": 99 / s} for s in range(10, 601, 10)]
        rows[0]["val_loss"], rows[-1]["val_loss"] = 9, 1
        write(tmp_path / "log.jsonl", jsonl(rows), at=NOW)
        write_saves(tmp_path, "step_{step}.pt")
        assert Outcome(tmp_path).reasons["step_300.pt"] is Reason.UNSCORED

    @pytest.mark.parametrize("saved", [(4, 5, 6), (1, 2, 4, 6), (1, 2, 3, 4), (1, 3, 5), (2, 4, 6)])
    def test_what_lightning_has_thinned_stays(self, tmp_path, saved):
        write_log(tmp_path / "log.csv", first_epoch=0)
        write_saves(tmp_path, "checkpoints/epoch={zero}.ckpt", epochs=saved)
        outcome = Outcome(tmp_path)
        assert Reason.THINNED in outcome.reasons.values() and not outcome.spare

    def test_so_does_what_a_loop_has_thinned_under_a_trainers_names(self, tmp_path):
        write_log(tmp_path / "log.csv", steps_per_epoch=100)
        write_saves(tmp_path, "checkpoint-{step}/model.safetensors", epochs=(1, 2, 3, 6))
        assert Outcome(tmp_path).reasons["checkpoint-200"] is Reason.THINNED

    def test_a_score_that_only_the_names_hold_keeps_its_best(self, tmp_path):
        write_log(tmp_path / "log.csv", first_epoch=0)
        for epoch, score in enumerate([0.1, 0.9, 0.2, 0.3, 0.4, 0.5]):
            write(tmp_path / f"epoch={epoch}-val_f1={score}.ckpt", "weights", at=ended(epoch + 1))
        assert spare_steps(Outcome(tmp_path)) == [0, 3, 4]


class TestALaterOneIsWhole:
    @pytest.mark.parametrize("size", [0, 400, 20_000, 38_500])
    def test_a_last_save_that_is_cut_short_leaves_the_one_before(self, tmp_path, size):
        write_log(tmp_path / "log.csv")
        write_saves(tmp_path, "epoch_{epoch}.pt")
        write(tmp_path / "epoch_6.pt", bytes(size), at=NOW)
        outcome = Outcome(tmp_path)
        assert (outcome.resume, outcome.spare) == (["epoch_5.pt"], epochs(1, 2, 4))

    def test_a_torn_last_file_beside_numbered_ones_is_not_resumed_from(self, tmp_path):
        write_log(tmp_path / "log.csv")
        write_saves(tmp_path, "epoch_{epoch}.pt")
        write(tmp_path / "last.pt", bytes(20_000), at=NOW)
        assert Outcome(tmp_path).resume == ["epoch_6.pt"]

    def test_a_model_that_has_become_smaller_is_not_torn(self, tmp_path):
        write_log(tmp_path / "log.csv")
        write_saves(tmp_path, "epoch_{epoch}.pt")
        write_saves(tmp_path, "epoch_{epoch}.pt", epochs=(4, 5, 6), size=20_000)
        outcome = Outcome(tmp_path)
        assert (outcome.resume, outcome.spare) == (["epoch_6.pt"], epochs(1, 2))

    @pytest.mark.parametrize(
        "names",
        [
            ["encoder_step_{step}.pt", "decoder_step_{step}.pt"],
            ["step-{step}/__0_0.distcp", "step-{step}/.metadata"],
            [
                "iter_{step}/mp_rank_00/model_optim_rng.pt",
                "iter_{step}/mp_rank_01/model_optim_rng.pt",
            ],
            [f"global_step_{{step}}/actor/model_world_size_2_rank_{rank}.pt" for rank in (0, 1)],
            ["model_step_{step}.pt", "optimizer_step_{step}.pt"],
            ["model_step_{step}.pt", "optimizerG_step_{step}.pt", "optimizerD_step_{step}.pt"],
            [f"checkpoint-{{step}}/{n}.bin" for n in ("model", "optimizer", "scheduler")],
        ],
    )
    def test_a_last_save_that_lacks_a_part_leaves_the_one_before(self, tmp_path, names):
        write_log(tmp_path / "log.csv", steps_per_epoch=100)
        write_saves(tmp_path, *names)
        (tmp_path / names[-1].format(step=600)).unlink()
        outcome = Outcome(tmp_path)
        assert all("500" in name for name in outcome.resume) and outcome.resume
        assert spare_steps(outcome) == [100, 200, 400]

    def test_megatrons_pointer_names_the_last_whole_save(self, tmp_path):
        write_log(tmp_path / "log.csv", steps_per_epoch=100)
        write_saves(tmp_path, "iter_{step:07d}/mp_rank_00/model_optim_rng.pt")
        write(tmp_path / "latest_checkpointed_iteration.txt", "500")
        assert Outcome(tmp_path).resume == ["iter_0000500"]

    @pytest.mark.parametrize(("shards", "total"), [("ab", 1000), ("a", 5000)])
    def test_a_shard_index_tells_of_missing_files_and_bytes(self, tmp_path, shards, total):
        saved = save(tmp_path, history(100))
        (saved / "model.safetensors").rename(saved / "a.safetensors")
        index = {
            "metadata": {"total_size": total},
            "weight_map": {n: f"{n}.safetensors" for n in shards},
        }
        write(saved / "model.safetensors.index.json", json.dumps(index))
        assert Outcome(tmp_path).resume == []

    def test_the_newest_with_an_optimizer_stays_beside_a_last_one_without(self, tmp_path):
        write_log(tmp_path / "log.csv", steps_per_epoch=100)
        write_saves(tmp_path, "step-{step}/__0_0.distcp", "step-{step}/.metadata")
        write(tmp_path / "step-600" / "__0_0.distcp", bytes(7000), at=NOW)
        outcome = Outcome(tmp_path)
        assert (outcome.resume, spare_steps(outcome)) == (["step-500"], [100, 200, 400])
        assert outcome.decisions[-1].checkpoint.complete

    def test_the_best_with_an_optimizer_stays_beside_a_better_one_without(self, tmp_path):
        trainer(tmp_path, losses=(0.9, 0.5, 0.6, 0.7, 0.4))
        (tmp_path / "checkpoint-500" / "optimizer.pt").unlink()
        outcome = Outcome(tmp_path)
        assert (outcome.best, spare_steps(outcome)) == (["checkpoint-500"], [100, 300])

    @pytest.mark.parametrize("indent", [2, None])
    def test_a_state_that_is_cut_just_after_a_record_is_no_mark(self, tmp_path, indent):
        trainer(tmp_path)
        state = tmp_path / "checkpoint-600" / "trainer_state.json"
        text = json.dumps(json.loads(state.read_text()), indent=indent)
        write(state, text[: text.rindex("},") + 1], at=NOW)
        assert Outcome(tmp_path).resume == ["checkpoint-500"]

    def test_one_whose_weights_are_gone_is_not_the_best(self, tmp_path):
        trainer(tmp_path)
        (tmp_path / "checkpoint-300" / "model.safetensors").unlink()
        outcome = Outcome(tmp_path)
        assert (outcome.best, outcome.reasons["checkpoint-300"]) == (
            ["checkpoint-400"],
            Reason.NO_WEIGHTS,
        )


class TestNothingNeedsIt:
    @pytest.fixture
    def second(self, tmp_path):
        """Returns a function that gives the reason for the second checkpoint of a Trainer run."""
        trainer(tmp_path / "sft")
        assert spare_steps(Outcome(tmp_path)) == [100, 200, 400, 500]

        def reason():
            outcome = Outcome(tmp_path)
            assert "sft/checkpoint-100" in outcome.spare
            return outcome.reasons["sft/checkpoint-200"]

        return reason

    @pytest.mark.parametrize(
        ("link", "target"),
        [
            ("production", "sft/checkpoint-200"),
            (".serving/v1/weights", "../../sft/checkpoint-200/model.safetensors"),
            ("sft/checkpoint-600/tokenizer.model", "../checkpoint-200/model.safetensors"),
        ],
    )
    def test_a_link_anywhere_beneath_the_path(self, tmp_path, second, link, target):
        (tmp_path / link).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / link).symlink_to(target)
        assert second() is Reason.LINKED

    @pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
    @pytest.mark.parametrize(
        ("name", "text"),
        [
            ("lora/adapter_config.json", '{{"base_model_name_or_path": "{}/sft/checkpoint-200"}}'),
            ("dpo/.hydra/config.yaml", "model:\r\n  path: ../../sft/checkpoint-200/\r\n"),
            ("infer.py", "model = load('sft/checkpoint-200')"),
            ("best_model.txt", "sft/checkpoint-200"),
            ("next.sbatch", "python dpo.py --model=$SCRATCH/sft/checkpoint-200/model.safetensors"),
        ],
    )
    def test_a_settings_file(self, tmp_path, second, name, text, encoding):
        write(tmp_path / name, text.format(tmp_path).encode(encoding))
        assert second() is Reason.NAMED_IN_SETTINGS

    def test_a_log_that_says_it_loaded_it(self, tmp_path, second):
        lines = ["Saved sft/checkpoint-100", "Loading weights from ../sft/checkpoint-200"]
        lines += [f"step {step} loss {1 / step:.3f}" for step in range(1, 9)]
        write(tmp_path / "dpo" / "train.log", "\n".join(lines), at=NOW)
        assert second() is Reason.NAMED_IN_SETTINGS

    def test_settings_that_name_another_runs_checkpoint_keep_only_that(self, tmp_path, second):
        trainer(tmp_path / "other", seed=1)
        write(tmp_path / "eval.yaml", "model: /workspace/other/checkpoint-200")
        assert second() is Reason.OUTSCORED

    @pytest.mark.parametrize(
        ("code", "argument"),
        [
            ("pass", "--resume=sft/checkpoint-200"),
            ("file = open(glob.glob('sft/*-200/model.*')[0])", ""),
            ("os.chdir(glob.glob('sft/*-200')[0])", ""),
            (
                "file = open(glob.glob('sft/*-200/model.*')[0]);"
                "ctypes.CDLL(None).mmap(0, 9, 1, 1, file.fileno(), 0); file.close()",
                "",
            ),
        ],
    )
    def test_a_running_process(self, tmp_path, second, code, argument):
        script = f"import ctypes, glob, os; {code}; print(flush=True); input()"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(
            [sys.executable, "-c", script, argument], cwd=tmp_path, **pipes
        ) as job:
            job.stdout.readline()
            assert second() is Reason.IN_USE
        assert second() is Reason.OUTSCORED

    @pytest.mark.parametrize("has_history", [True, False])
    def test_a_run_that_branched_from_it(self, tmp_path, second, has_history):
        shared = history(200, every=10) if has_history else []
        save(tmp_path / "branch", [*shared, *history(250, every=10, seed=1, first=210)], at=NOW)
        assert second() is Reason.BRANCH

    @pytest.mark.parametrize(
        "name",
        [
            "evals/results.json",
            "KEEP",
            "model.gguf",
            "merged/model.safetensors",
            "pytorch_model.bin",
            "README.md",
        ],
    )
    def test_a_file_of_the_users_inside_it(self, tmp_path, second, name):
        saved = tmp_path / "sft" / "checkpoint-200"
        write(saved / name, "mine", at=ended(2))
        assert second() is Reason.USERS_FILE

    def test_a_file_that_was_changed_long_after_the_save(self, tmp_path, second):
        for saved in (tmp_path / "sft").iterdir():
            write(saved / "README.md", "The trainer's", at=ended(1))
        assert second() is Reason.OUTSCORED
        later = max(NOW, os.path.getmtime(tmp_path)) + DAY
        write(tmp_path / "sft" / "checkpoint-200" / "README.md", "My notes", at=later)
        assert second() is Reason.USERS_FILE

    def test_a_search_that_stops_early_proves_nothing(self, tmp_path, second, monkeypatch):
        monkeypatch.setattr(needs, "MAX_ENTRIES", 10)
        assert Outcome(tmp_path).reasons["sft/checkpoint-200"] is Reason.SEARCH_INCOMPLETE


class TestEveryLogWasRead:
    @pytest.mark.parametrize(
        ("name", "text"),
        [
            ("val_scores.txt", "first: 0.31\nsecond: 0.92\n"),
            ("eval/results.csv", "epoch,f1\n1,0.3\n2,0.9\n3,0.5\n"),
            ("eval/epoch_2.json", '{"acc": 0.9}'),
            (
                "history.json",
                json.dumps({"val_loss": VALIDATION[::-1], "val_f1": [1, 9, 2, 3, 4, 5]}),
            ),
            ("test_results.json", json.dumps({f"epoch_{n}.pt": n % 3 for n in range(1, 7)})),
            ("fid_scores.txt", "epoch_1.pt 31\nepoch_2.pt 12\n"),
            ("runs/a/log.csv", "epoch,loss,val_f1\n1,2.0,0.3\n2,1.0,0.9\n"),
            ("metrics.jsonl", "version https://git-lfs.github.com/spec/v1\n"),
        ],
    )
    def test_scores_that_are_no_part_of_the_run_keep_everything(self, tmp_path, name, text):
        write_log(tmp_path / "log.csv")
        write_saves(tmp_path, "epoch_{epoch}.pt")
        write(tmp_path / name, text, at=NOW)
        assert Outcome(tmp_path).reasons["epoch_2.pt"] is Reason.LOG_UNREAD

    def test_a_history_with_the_runs_evaluations_adds_its_other_scores(self, tmp_path):
        write_log(tmp_path / "log.csv")
        write_saves(tmp_path, "epoch_{epoch}.pt")
        history = {"val_loss": VALIDATION, "val_f1": [1, 9, 2, 3, 4, 5]}
        write(tmp_path / "history.json", json.dumps(history), at=NOW)
        assert Outcome(tmp_path).reasons["epoch_2.pt"] is Reason.BEST_BY_OTHER_METRIC

    def test_so_does_a_log_that_was_named_and_is_not_there(self, tmp_path):
        trainer(tmp_path)
        outcome = Outcome(tmp_path, logs=(str(tmp_path / "mistyped.log"),))
        assert outcome.reasons["checkpoint-100"] is Reason.LOG_UNREAD

    @pytest.mark.parametrize("name", ["results.json", "test_scores.txt", "val_predictions.csv"])
    def test_final_results_and_predictions_do_not(self, tmp_path, name):
        write_log(tmp_path / "log.csv")
        write_saves(tmp_path, "epoch_{epoch}.pt")
        write(tmp_path / name, '{"top1": 0.9, "top5": 1, "f1": 0.8}', at=NOW)
        assert Outcome(tmp_path).spare == epochs(1, 2, 4, 5)

    @pytest.mark.parametrize(
        "line",
        [
            '{{"step": {epoch}, "epoch": {epoch}, "set": "{name}", "val_acc": {score}}}',
            '{{"epoch": {epoch}, "loss": {loss}, "set": "{name}", "val_acc": {score}}}',
            "Epoch {epoch} loss: {loss}\nEval on {name}: accuracy {score}",
        ],
    )
    def test_several_evaluations_at_a_step_prove_nothing(self, tmp_path, line):
        lines = (
            line.format(epoch=epoch, loss=9 - epoch, name=name, score=score)
            for epoch, loss in enumerate(VALIDATION, 1)
            for name, score in (("cifar", loss), ("svhn", epoch / 10 + 0.01))
        )
        text = "\n".join(dict.fromkeys("\n".join(lines).splitlines()))
        write(tmp_path / "train.log", text + "\n", at=NOW)
        write_saves(tmp_path, "epoch_{epoch}.pt")
        outcome = Outcome(tmp_path)
        assert {Reason.LOG_UNREAD, Reason.UNSCORED, Reason.GUESS} & set(outcome.reasons.values())
        assert outcome.spare == []

    @pytest.mark.parametrize(("shift", "spare"), [(0, 4), (-0.3, 0)])
    def test_nothing_is_spare_whose_name_has_another_score(self, tmp_path, shift, spare):
        write_log(tmp_path / "log.csv")
        for epoch, loss in enumerate(VALIDATION, 1):
            name = f"epoch_{epoch}-val_loss={loss + shift + shift / 50:.3f}.pt"
            write_saves(tmp_path, name, epochs=[epoch])
        assert len(Outcome(tmp_path).spare) == spare

    def test_so_does_a_damaged_row(self, tmp_path):
        log = write_log(tmp_path / "log.csv")
        write(log, log.read_text().replace("0.7\n", "0,1\n"), at=NOW)
        write_saves(tmp_path, "epoch_{epoch}.pt")
        assert Outcome(tmp_path).spare == []


class TestTheBestIsChosenOnValidationData:
    @pytest.mark.parametrize(
        "other", ["eval/train_loss", "train/loss_eval", "eval_train_loss", "test_loss"]
    )
    @pytest.mark.parametrize("metric", ["eval/val_loss", "train/val_loss", "val_error"])
    def test_whatever_else_is_evaluated(self, tmp_path, other, metric):
        write_log(tmp_path / "log.csv", **{other: [6, 5, 4, 3, 2, 1], metric: VALIDATION})
        [run] = Outcome(tmp_path).runs
        assert (run.best.metric, run.best.step) == (metric, 3)

    @pytest.mark.parametrize("steps_per_epoch", [0, 100])
    @pytest.mark.parametrize(
        ("training", "validation", "metric"),
        [
            ("train.csv", "val.csv", "loss"),
            ("log.csv", "eval_metrics.csv", "loss"),
            ("cnn_train.csv", "cnn_valid.csv", "val_loss"),
        ],
    )
    def test_from_a_second_file(self, tmp_path, training, validation, metric, steps_per_epoch):
        write_log(tmp_path / training, steps_per_epoch=steps_per_epoch, loss=[6, 5, 4, 3, 2, 1])
        rows = "".join(f"{epoch},{loss}\n" for epoch, loss in enumerate(VALIDATION, 1))
        write(tmp_path / validation, f"epoch,{metric}\n{rows}", at=NOW)
        write_saves(tmp_path, "epoch_{epoch}.pt")
        outcome = Outcome(tmp_path)
        assert [(run.best.metric, run.series["loss"].last.value) for run in outcome.runs] == [
            ("val_loss", 1)
        ]
        assert (outcome.best, outcome.spare) == (["epoch_3.pt"], epochs(1, 2, 4, 5))

    def test_but_not_from_one_that_a_longer_job_left(self, tmp_path):
        write_log(tmp_path / "train.csv", loss=[6, 5, 4])
        write_log(tmp_path / "val.csv", loss=VALIDATION, at=NOW - DAY)
        assert [run.best for run in Outcome(tmp_path).runs] == [None, None]

    def test_from_verls_nested_records(self, tmp_path):
        name = "val-core/gsm8k/acc/mean@1"
        rows = (
            {"step": 100 * n, "data": {"critic/score/mean": n / 9, name: 1 - loss}}
            for n, loss in enumerate(VALIDATION, 1)
        )
        write(tmp_path / "metrics.jsonl", jsonl(rows), at=NOW)
        [run] = Outcome(tmp_path).runs
        assert (run.training.value, run.best.metric, run.best.step) == ("reinforcement", name, 300)
