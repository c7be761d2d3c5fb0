"""Whatever the layout, the crash and the other files, deleting what is spare loses nothing."""

import os
import random

import pytest

from support.checkpoints import Outcome, ended, write_log
from support.runs import NOW, history, state_text, write

# Set SPARE_SEEDS for a longer search.
SEEDS = int(os.environ.get("SPARE_SEEDS", 300))
SIZE, DAY = 8000, 86400
# The files of one save, in the order in which they are written.
LAYOUTS = [
    ["epoch_{epoch}.pt"],
    ["checkpoints/model_epoch_{zero}.pth"],
    ["net_lr3e-4_epoch{epoch}.pt"],
    ["model_{zero}.pt"],
    ["ckpt_{step}.pt"],
    ["weights/epoch{zero}.pt"],
    ["checkpoints/epoch={zero}.ckpt"],
    ["netG_epoch_{zero}.pth", "netD_epoch_{zero}.pth"],
    ["encoder_step_{step}.pt", "decoder_step_{step}.pt", "optimizer_step_{step}.pt"],
    ["tower_epoch_{epoch}.pt", "probe_epoch_{epoch}.pt"],
    [
        f"checkpoint-{{step}}/{name}"
        for name in ("model.safetensors", "optimizer.pt", "trainer_state.json")
    ],
    [f"checkpoint-{{step}}/{name}" for name in ("unet/model.safetensors", "optimizer.bin")],
    [f"checkpoint/step-{{step}}/{name}" for name in ("__0_0.distcp", "__1_0.distcp", ".metadata")],
    [f"iter_{{step:07d}}/mp_rank_0{rank}/model_optim_rng.pt" for rank in range(3)],
]


class World:
    """A job's folder, and the truth about it."""

    def __init__(self, folder, seed):
        self.folder, self.chance = folder, random.Random(seed)
        chance = self.chance
        self.layout, self.epochs = chance.choice(LAYOUTS), chance.randint(3, 9)
        self.losses = chance.sample([n / 100 for n in range(50, 70)], self.epochs)
        self.accuracies = chance.sample([n / 100 for n in range(70, 90)], self.epochs)
        # Each whole save's files with their sizes, by its epoch; and the files that must stay.
        self.whole, self.needed = {}, []
        for happens in (self.earlier_job, self.train, self.crash, *self.others()):
            happens()
        self.best = [
            min(self.whole, key=lambda epoch: self.losses[epoch - 1]),
            max(self.whole, key=lambda epoch: self.accuracies[epoch - 1]),
        ]

    def save(self, epoch, at, seed=0):
        paths = [
            self.folder / name.format(epoch=epoch, zero=epoch - 1, step=100 * epoch)
            for name in self.layout
        ]
        for path in paths:
            is_state = path.name == "trainer_state.json"
            write(path, self.state(epoch, seed) if is_state else bytes(SIZE), at)
        return paths

    def state(self, epoch, seed):
        records = history(100 * epoch, every=20, seed=seed)
        scores = zip(self.losses[:epoch], self.accuracies, strict=False)
        records += [
            {"step": 100 * n, "eval_loss": loss, "eval_accuracy": accuracy}
            for n, (loss, accuracy) in enumerate(scores, 1)
        ]
        return state_text(sorted(records, key=lambda record: record["step"]))

    def earlier_job(self):
        if self.chance.random() < 0.2:
            for epoch in range(self.epochs + 1, self.epochs + self.chance.randint(2, 4)):
                self.needed += self.save(epoch, NOW - 3 * DAY + epoch, seed=1)

    def train(self):
        saved = list(range(1, self.epochs + 1))
        may_be_thinned = "/" not in self.layout[0].rpartition("}")[2] and self.epochs > 5
        if is_thinned := may_be_thinned and self.chance.random() < 0.2:
            # The trainer keeps its three best by a metric that it does not log.
            saved = self.chance.sample(saved, 3)
        self.whole = {epoch: self.save(epoch, ended(epoch, self.epochs)) for epoch in sorted(saved)}
        if is_thinned:
            self.needed += self.whole[saved[0]]
        if "trainer_state.json" not in self.layout[-1]:
            first = self.chance.choice([0, 1])
            columns = {"val_loss": self.losses, "val_acc": self.accuracies}
            write_log(self.folder / "log.csv", first, 100, **columns)

    def crash(self):
        """The last save ends at any of its files, which is cut short or was never begun."""
        if (
            self.chance.random() < 0.5
            and self.epochs in self.whole
            and len(self.whole) == self.epochs
        ):
            paths = self.whole.pop(self.epochs)
            last = self.chance.randrange(len(paths))
            for path in paths[last + 1 :]:
                path.unlink()
            # A mark is written whole or not at all.
            if paths[last].name == ".metadata" or self.chance.random() < 0.3:
                paths[last].unlink()
            else:
                share = self.chance.choice([0, 0.01, 0.3, 0.8])
                write(
                    paths[last],
                    paths[last].read_bytes()[: int(share * paths[last].stat().st_size)],
                    NOW,
                )

    def others(self):
        kinds = [self.base_model, self.data, self.pictures, self.link, self.notes, self.settings]
        return [kind for kind in kinds if self.chance.random() < 0.25]

    def base_model(self):
        name = self.chance.choice(
            ["512-base-ema.ckpt", "resnet_epoch_2.pth", "checkpoints/step_200.ckpt"]
        )
        self.needed.append(write(self.folder / name, bytes(SIZE), NOW - 400 * DAY))

    def data(self):
        name = self.chance.choice(
            ["features_epoch_{}.pt", "batch_{}.pt", "hidden_states_step_{}00.pt"]
        )
        for epoch in range(1, self.epochs + 1):
            self.needed.append(
                write(self.folder / name.format(epoch), bytes(SIZE), ended(epoch, self.epochs))
            )

    def pictures(self):
        for epoch in range(1, self.epochs + 2):
            self.needed.append(write(self.folder / f"step_{epoch}00" / "grid.png", b"", NOW))

    def any_save(self):
        """Returns one of its files, and the file or folder that the save is known by."""
        paths = self.whole[self.chance.choice(list(self.whole))]
        self.needed += paths
        inside = [p for p in (paths[0], *paths[0].parents) if p.is_relative_to(self.folder)]
        named = [path for path in inside[:-1] if any(map(str.isdigit, path.name))]
        return paths[0], named[-1]

    def link(self):
        (self.folder / "serving").mkdir()
        (self.folder / "serving" / "current").symlink_to(self.chance.choice(self.any_save()))

    def notes(self):
        if (saved := self.any_save()[1]).is_dir():
            self.needed.append(write(saved / "scores.csv", "mine", NOW))
        else:
            write(self.folder / "serve.sh", f"serve '{saved}'")

    def settings(self):
        named = self.any_save()[1].relative_to(self.folder)
        write(self.folder / "finetune" / "config.yaml", f"init_from: ../{named}\n")


def is_whole(world, epoch):
    return all(path.exists() for path in world.whole[epoch])


@pytest.mark.parametrize("first", range(0, SEEDS, 50))
def test_the_best_the_last_and_a_resumable_checkpoint_stay_whole(tmp_path, first):
    freed = 0
    for seed in range(first, first + 50):
        world = World(tmp_path / str(seed), seed)
        outcome = Outcome(world.folder)
        outcome.delete_what_is_spare()
        freed += bool(outcome.spare)
        assert all(is_whole(world, epoch) for epoch in (*world.best, max(world.whole))), seed
        assert all(path.exists() for path in world.needed), seed
        # Each save has gone entirely, or not at all.
        assert all(len({path.exists() for path in paths}) == 1 for paths in world.whole.values()), (
            seed
        )
        resumed = [world.folder / name for name in outcome.resume]
        last = world.whole[max(world.whole)]
        assert all(any(path.is_relative_to(one) for one in resumed) for path in last), seed
    # Keeping everything would pass the rest.
    assert freed >= 15
