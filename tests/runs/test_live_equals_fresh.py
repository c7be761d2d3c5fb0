"""A pipeline that has watched everything says what a fresh one says."""

import os
import random
import shutil

import pytest

from trainwatch._formats.io.failures import WRITING_SECONDS

from support.jobs import DOCUMENTS, SETUPS, Job
from support.runs import Clock, following, points, read, reported, write

# Only a watcher can time arrivals, so the limit of a silence is given.
OPTIONS = {"stall_after": 1e6}
WEIGHTS = ("model.safetensors", "optimizer.pt")
# Set LIVE_SEEDS for a longer search.
SEEDS = range(int(os.environ.get("LIVE_SEEDS", 2 * len(SETUPS))))


def described(snapshot):
    """All but what only a watcher knows: rates of arrival, and alerts that have passed."""
    runs = {}
    for run in snapshot.runs:
        fields = reported(run, 0)
        del fields["eta_seconds"], fields["steps_per_second"]
        fields["alerts"] = sorted((a.rule, a.severity, a.message) for a in run.active_alerts)
        fields |= {name: sorted(fields[name].items()) for name in ("summary", "config")}
        clock = run.clock and (run.clock.steps.tolist(), run.clock.values.tolist())
        more = {"points": points(run), "clock": clock, "resumes": run.resumes, "tail": run.tail}
        runs[run.key] = {name: repr(value) for name, value in (fields | more).items()}
    return runs, snapshot.problems


class World:
    def __init__(self, root, seed):
        self.root, self.chance, self.clock = root, random.Random(seed), Clock()
        self.pipeline = following(root, clock=self.clock, **OPTIONS)
        self.published = []
        setups = SETUPS[seed % len(SETUPS)], self.chance.choice(SETUPS)
        self.jobs = [
            Job(root / name, ways, self.chance, self.clock, self.glance)
            for name, ways in zip("ab", setups, strict=True)
        ]

    def look(self):
        snapshot = self.pipeline.refresh()
        self.published.append((snapshot, described(snapshot)))
        return snapshot

    def glance(self):
        self.clock.now += 0.01
        if self.chance.random() < 0.3:
            self.look()

    def any_file(self, of_lines=False):
        """Damage to a document leaves its last good data, which a fresh read cannot have."""
        files = sorted(path for path in self.root.rglob("*") if path.is_file())
        files = [path for path in files if not (of_lines and path.name in DOCUMENTS + WEIGHTS)]
        return self.chance.choice(files) if files else None

    def truncate(self):
        if path := self.any_file(of_lines=True):
            kept = self.chance.choice([0, self.chance.randint(0, path.stat().st_size)])
            write(path, path.read_bytes()[:kept], self.clock())

    def overwrite_with_another(self):
        if path := self.any_file(of_lines=True):
            write(path, self.any_file(of_lines=True).read_bytes(), self.clock())

    def delete_file(self):
        # A finished run outlives its last state, since Trainer itself may delete that.
        path = self.any_file()
        if path and not (path.name == DOCUMENTS[0] and b"total_flos" in path.read_bytes()):
            path.unlink()

    def delete_folder(self):
        if folders := sorted(path for path in self.root.rglob("*") if path.is_dir()):
            shutil.rmtree(self.chance.choice(folders))

    def act(self):
        job = self.chance.choice(self.jobs)
        actions = [*[job.train] * 8, job.launch, job.launch, job.finish, job.crash]
        actions += [
            self.truncate,
            self.overwrite_with_another,
            self.delete_file,
            self.delete_folder,
        ]
        self.chance.choice(actions)()


@pytest.mark.parametrize("seed", SEEDS)
def test_after_any_changes_live_equals_fresh_and_no_snapshot_has_changed(tmp_path, seed):
    world = World(tmp_path, seed)
    for _ in range(30):
        world.act()
        world.look()
        world.clock.now += WRITING_SECONDS + 1
        live, fresh = (
            described(world.look()),
            described(read(tmp_path, now=world.clock(), **OPTIONS)),
        )
        assert (list(live[0]), live[1]) == (list(fresh[0]), fresh[1])
        for key, fields in live[0].items():
            for name, value in fields.items():
                assert value == fresh[0][key][name], (key, name)
    assert any(snapshot.runs for snapshot, _ in world.published)
    assert all(described(snapshot) == then for snapshot, then in world.published)
