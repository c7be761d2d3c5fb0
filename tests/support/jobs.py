"""A made-up job that logs in several ways at once, and can be launched again."""

import json
import shutil

from support import events
from support.runs import append, bar, closing, history, jsonl, save, write

TOTAL = 1000
TRACEBACK = "\nTraceback (most recent call last):\n  File 'a.py'\nValueError: a bad batch\n"
COLUMNS = ("step", "epoch", "loss", "eval_loss")
# The ways of logging that go together in one job.
SETUPS = (
    ("state", "console"),
    ("state", "callback", "settings"),
    ("state", "trainer events", "split console"),
    ("state", "stdout alone"),
    ("state", "console beside"),
    ("split console",),
    ("csv", "events beside"),
    ("csv", "jsonl", "lines"),
    ("folds",),
    ("history", "settings"),
    ("indented", "lines"),
)
DOCUMENTS = ("trainer_state.json", "history.json", "args.json")


def printed(record):
    return f"{ {name: value for name, value in record.items() if name != 'step'} }\n"


def row(record, *first):
    return ",".join([*first, *(str(record.get(name, "")) for name in COLUMNS)]) + "\n"


class Job:
    """`between` is called in the middle of writes, as a monitor may look then."""

    def __init__(self, folder, ways, chance, clock, between):
        self.folder, self.ways, self.chance = folder, ways, chance
        self.clock, self.between = clock, between
        self.records, self.launches = [], 0
        self.launch()

    @property
    def step(self):
        return self.records[-1]["step"] if self.records else 0

    def launch(self):
        resume_at = self.chance.choice([0, self.chance.randint(0, self.step)])
        self.records = [r for r in self.records if r["step"] <= resume_at and "total_flos" not in r]
        self.launches += 1
        self.seed, self.every = self.chance.randrange(30), self.chance.choice([2, 5, 10])
        self.overwriting = set(self.ways) if self.chance.random() < 0.5 else set()
        self.begun = set()

    def train(self):
        first = (self.step // self.every + 1) * self.every
        last = first + self.every * self.chance.randrange(6)
        self._log(history(last, self.every, 2 * self.every, self.seed, first))

    def finish(self):
        self.train()
        self._log([closing(self.step)])
        self.launch()

    def crash(self):
        for name in ("train.log", "job.err"):
            if (self.folder / name).exists():
                append(self.folder / name, TRACEBACK, self.clock())
        self.launch()

    def _log(self, new):
        self.records += new
        for way in self.ways:
            getattr(self, "_" + way.replace(" ", "_"))(new)
            self.begun.add(way)

    def _add(self, way, name, opening, content):
        """Appends in pieces, which end anywhere."""
        path = self.folder / name
        is_new = way not in self.begun
        if not path.exists() or (is_new and way in self.overwriting):
            write(path, "", self.clock())
            is_new = True
        data = b"".join(
            t if isinstance(t, bytes) else t.encode() for t in (opening * is_new, content)
        )
        cut = self.chance.randint(0, len(data))
        for piece in (data[:cut], data[cut:]):
            append(path, piece, self.clock())
            self.between()

    def _rewrite(self, path, text):
        write(path, text[: self.chance.randint(0, len(text))], self.clock())
        self.between()
        write(path, text, self.clock())

    def _state(self, new):
        if "total_flos" in new[-1]:
            path = self.folder / "trainer_state.json"
        else:
            path = save(self.folder, self.records, self.clock()) / "trainer_state.json"
        state = {"global_step": self.step, "log_history": self.records, "max_steps": TOTAL}
        self._rewrite(path, json.dumps(state))
        saves = sorted(self.folder.glob("checkpoint-*"), key=lambda saved: saved.stat().st_mtime_ns)
        for old in [saved for saved in saves if saved != path.parent][:-2]:
            shutil.rmtree(old)

    def _settings(self, new):
        self._rewrite(self.folder / "args.json", json.dumps({"seed": self.seed}))

    def _history(self, new):
        self._rewrite(self.folder / "history.json", json.dumps(self.records, indent=1))

    def _callback(self, new):
        time, step = self.clock(), new[0]["step"] - self.every
        start = {"trainwatch": 1, "event": "start", "step": step, "max_steps": TOTAL, "time": time}
        logs = [{"event": "log", "step": r["step"], "metrics": r, "time": time} for r in new]
        self._add("callback", "trainwatch.jsonl", jsonl([start]), jsonl(logs))

    def _transcript(self, new, with_dicts):
        erase = "\r" + " " * 50 + "\r"
        return "".join(
            bar(r["step"] - ("loss" in r), TOTAL)
            + erase
            + printed(r) * with_dicts
            + bar(r["step"], TOTAL)
            for r in new
        )

    def _console(self, new):
        self._add("console", "train.log", bar(0, TOTAL), self._transcript(new, True))

    def _console_beside(self, new):
        name = f"../{self.folder.name}.out"
        self._add("console beside", name, bar(0, TOTAL), self._transcript(new, True))

    def _split_console(self, new):
        files = [("job.out", "", "".join(map(printed, new)))]
        files += [("job.err", bar(0, TOTAL), self._transcript(new, False))]
        for file in self.chance.sample(files, 2):
            self._add("split console", *file)

    def _stdout_alone(self, new):
        self._add("stdout alone", "job.out", "", "".join(map(printed, new)))

    def _lines(self, new):
        text = "".join(f"step {r['step']}: loss {r['loss']}\n" for r in new if "loss" in r)
        self._add("lines", "train.log", "starting\n", text)

    def _csv(self, new):
        self._add("csv", "metrics.csv", ",".join(COLUMNS) + "\n", "".join(map(row, new)))

    def _folds(self, new):
        rows = "".join(row(record, str(self.launches)) for record in new)
        self._add("folds", "folds.csv", ",".join(["fold", *COLUMNS]) + "\n", rows)

    def _jsonl(self, new):
        self._add("jsonl", "log.jsonl", "", jsonl(new))

    def _indented(self, new):
        self._add("indented", "log.json", "", "".join(json.dumps(r, indent=2) + "\n" for r in new))

    def _scalars(self, new, tag_of):
        return b"".join(
            events.record(r["step"], self.clock(), tag=tag_of(name), simple_value=value)
            for r in new
            for name, value in r.items()
            if name != "step"
        )

    def _trainer_events(self, new):
        name = f"runs/Jan01_00-00-{self.launches:02}_box/events.out.tfevents.1"
        data = self._scalars(new, lambda n: n.replace("_", "/", 1) if "eval" in n else f"train/{n}")
        self._add("trainer events", name, b"", data)

    def _events_beside(self, new):
        name = f"../{self.folder.name}-tb/events.out.tfevents.{self.launches}"
        self._add("events beside", name, b"", self._scalars(new, str))
