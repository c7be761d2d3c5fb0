"""Fuzzes each parser with atheris: `python tests/fuzz.py [SECONDS [TARGET...]]`.

An input is read in two parts, as a growing file, and then judged and reported. Anything but a
clean result or a named problem is a finding, and is saved under .bench/fuzz.
"""

import contextlib
import io
import json
import math
import random
import re
import shutil
import struct
import subprocess
import sys
import tempfile
import warnings
import zipfile
from pathlib import Path

import atheris
import numpy as np

with atheris.instrument_imports(include=["trainwatch"], enable_loader_override=False):
    from trainwatch._formats import registry
    from trainwatch._formats.pane.stitching import Stitcher
    from trainwatch._formats.stream.replays import seam_of
    from trainwatch._formats.stream.spool import Spool
    from trainwatch._formats.stream.wrapping import Unwrapper
    from trainwatch._formats.tensorboard import wire
    from trainwatch._model.corrections import Corrections, Project
    from trainwatch._model.output import PageRequest, Search
    from trainwatch._reports import json_report
    from trainwatch._reports.explanation import explained
    from trainwatch._reports.summary import summary
    from trainwatch._system import jobs
    from trainwatch._tui.sample_panes import PaneSize, pane_of

    from support import runs, studies, trackers

HERE = Path(__file__).parent
RECORDS = [*runs.history(40, evaluate_every=20), {"step": 45, "loss": math.nan}, runs.closing(45)]
SWIFT = {
    "loss": 1,
    "global_step/max_steps": "1/7",
    "elapsed_time": "1m 2s",
    "mode": "val",
    "time": 2e9,
}
ALIKE = [{"step": step, "loss": 1} for step in range(80)]
LISTED = [{"epoch": e, "loss": 1 / e, "checkpoint": "a", "global_step": e} for e in (1, 2)]
CRASH = "\nTraceback (most recent call last):\n  x\nError: y\n***** Running training *****\n"
SCALAR = b"\x09" + struct.pack("<d", 2e9) + b"\x10\x05\x2a\x0d\x0a\x0b\x0a\x04loss\x15\0\0\0\x3f"
TENSOR = SCALAR[:11] + b"\x2a\x12\x0a\x10\x0a\x04loss\x42\x08\x08\x01\x2a\x04\0\0\0\x3f"


def as_events(data):
    """Framed, since a fuzzer cannot guess checksums. Repeats reach the template path."""

    def framed(payload):
        parts = (struct.pack("<Q", len(payload)), payload)
        return b"".join(p + struct.pack("<I", wire.masked_checksum(p)) for p in parts)

    *payloads, raw = data.split(b"|")
    return b"".join(framed(payload) * 26 for payload in [SCALAR, *payloads[:8]]) + raw


def as_arguments(data):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("a/data.pkl", data)
    return buffer.getvalue()


def as_stitched(data):
    """Captures of a pane, with a form feed between each two."""
    stitcher = Stitcher()
    for capture in data.decode(errors="replace").split("\f"):
        stitcher.take(capture.split("\n"))
    return bytes(stitcher.text)


def as_streamed(data):
    """What a client prints, without its prefixes. Its halves are also joined as a replay."""
    earlier, later = Spool(), Spool()
    earlier.append(data[: len(data) // 2])
    later.append(data[len(data) // 3 :])
    seam_of(earlier.text, later.text, True)
    unwrapper = Unwrapper()
    return unwrapper.feed(data) + unwrapper.close()


def as_past_pane(data):
    """The lines of an idle pane, in which the last job is searched for."""
    registry.last_training_in_pane(data.decode(errors="replace").splitlines())
    return data


def as_wandb(data):
    *payloads, raw = data.split(b"|")
    return trackers.wandb_bytes(payloads) + raw


def as_database(schema, fill):
    """An input's first part goes into the rows, and its second over the file's last bytes."""

    def content_of(data):
        text, _, raw = data.partition(b"|")
        path = Path(tempfile.mkdtemp(dir=SCRATCH), "a.db")
        with trackers.database(
            path, "PRAGMA page_size = 512; PRAGMA synchronous = 0;" + schema
        ) as link:
            fill(link, text.splitlines())
            link.commit()
        content = path.read_bytes()
        shutil.rmtree(path.parent)
        return content[: len(content) - len(raw)] + raw

    return content_of


def fill_trackio(link, lines):
    link.execute("INSERT INTO configs VALUES (1, 'a', 'a', ?, '')", [b"".join(lines[:1])])
    link.executemany(
        "INSERT INTO metrics VALUES (NULL, 'a', '2026-01-01', 'a', ?, ?)", enumerate(lines)
    )


def fill_mlflow(link, lines):
    def typed(word):
        with contextlib.suppress(ValueError):
            return float(word) if b"." in word else max(min(int(word), 2**62), -(2**62))
        return word.decode(errors="replace")

    trackers.mlflow_run(link, "a")
    rows = ([*map(typed, line.split()), None, None, None, None][:4] for line in lines)
    link.executemany("INSERT OR IGNORE INTO metrics VALUES (?, ?, ?, 'a', ?, 0)", rows)


def archive_of_evaluations():
    np.savez(data := io.BytesIO(), timesteps=[5, 10], results=[[1.0, 2.0], [3.0, 4.0]])
    return data.getvalue()


def captures(lines):
    return "\f".join("\n".join([*lines[n : n + 6], runs.bar(5 * n + 30, 90)[1:]]) for n in (0, 2))


def journal_text():
    journal = studies.Journal(Path(SCRATCH))
    journal.study()
    journal.trial([0.9, 0.5], lr=0.1)
    journal.trial([0.8], state="PRUNED", lr=0.2)
    return journal.path.read_text()


def real_pickle():
    with zipfile.ZipFile(HERE / "fixtures" / "training_args.bin") as archive:
        return archive.read("training_args/data.pkl")


SCRATCH = tempfile.mkdtemp()
MEDIA = {
    "loss": 1,
    "h": {"_type": "histogram", "bins": [0, 1, 2], "values": [1, 2]},
    "i": {"_type": "image-file", "path": "a.png"},
    "t": {"_type": "trackio.table", "_value": [{"prompt": "a", "reward": 1}]},
    "completion": ["a", "b"],
    "a": {"b": "NaN"},
}
WANDB = [
    trackers.wandb_start(config={"logging_steps": 5, "output_dir": "out"}),
    *trackers.as_trainer_reports(RECORDS[-4:]),
    trackers.wandb_stats(runs.NOW, {"cpu": 1}),
    trackers.wandb_row(50, MEDIA),
    trackers.wandb_exit(1),
    b"",
]

PRINTED = {
    "output_type": "stream",
    "name": "stdout",
    "text": ["step 1 loss 2\n", "step 2 loss 1\n"],
}
TABLE = "<table><tr><th>epoch</th><th>loss</th></tr><tr><td>1</td><td>0.5</td></tr></table>"
SHOWN = {"output_type": "display_data", "data": {"text/html": [TABLE]}, "metadata": {}}
CELL = {"cell_type": "code", "source": [], "execution_count": 1, "outputs": [PRINTED, SHOWN]}

METRICS = [{"best_value": "Min", "name": "RMSE"}]
CATBOOST = {
    "meta": {"learn_metrics": METRICS, "learn_sets": ["learn"], "iteration_count": 9},
    "iterations": [{"learn": [1 / n], "iteration": n, "passed_time": n} for n in (1, 2, 3)],
}

# The file's name, what turns an input into its content, and the first inputs.
UNKNOWN_LINES = "".join(f"#{n}/9 >> 0.{n}5 {7 * n}\n" for n in range(1, 6))
CORRECTIONS = Corrections(
    patterns=(r"#(?P<step>\S+)/(?P<steps>\S+) >> (?P<loss>\S+) (?P<seen>\S+)",),
    roles=(("step", "seen"), ("eval_loss", "held")),
)
TARGETS = {
    "state": (
        "trainer_state.json",
        bytes,
        [runs.state_text(RECORDS, best_metric=1.0, epoch=1), runs.state_text(ALIKE)],
    ),
    "summary": ("a.json", bytes, [json.dumps({"best_epoch": 1, "all_losses": LISTED})]),
    "history": ("a.json", bytes, [json.dumps(RECORDS), '{"h": {"loss": [1, 2], "acc": {"0": 1}}}']),
    "results": (
        "a.json",
        bytes,
        [
            '{"config": {"lr": 1}, "a": {"loss": [2, 1]}, "b": {"loss": [3, 1], "per_class": [1]}}',
            '{"columns": ["step", "loss"], "data": [[1, 2], [2, 1]]}',
            '[{"lr": 1, "seed": 1, "loss": 2}, {"lr": 2, "seed": 2, "loss": 1}]',
        ],
    ),
    "lists": (
        "loss.txt",
        bytes,
        ["{'loss': [2, 1], 'val acc': [tensor(1.), nan]}", "6\n5\n4\n3\n2\n1\n", "1 2\n" * 6],
    ),
    "scores": (
        "evals.csv",
        bytes,
        ["checkpoint,step,task,acc\nout/checkpoint-5,5,arc,0.5\n,2,,1\n"],
    ),
    "npz": ("evaluations.npz", bytes, [archive_of_evaluations()]),
    "lm_eval": (
        "a.json",
        bytes,
        ['{"results": {"t": {"acc,none": 0.5}}, "config": {"model_args": "pretrained=a/step5"}}'],
    ),
    "keyed": ("a.json", bytes, ['{"epoch_1": {"loss": 2, "fold": 1}, "epoch_2": {"loss": "1%"}}']),
    "sequence": ("a.json", bytes, ["".join(json.dumps(r, indent=1) + "\n" for r in RECORDS)]),
    "labelled": (
        "a.csv",
        bytes,
        [
            'fold,seed,epoch,loss,t,prompt\n0,1,2/3,tensor(2.),9ms,"a\nb"\n0,1,1/3,1%,1s,c\n'
            "1,2,1/3,1,2m 3s,d\n1,2,Mean,1,,\n"
        ],
    ),
    "jsonl": (
        "a.jsonl",
        bytes,
        [
            runs.jsonl(RECORDS),
            runs.jsonl([SWIFT, SWIFT]),
            runs.jsonl(ALIKE),
            runs.jsonl([*ALIKE[:3], MEDIA | {"step": 9}]),
        ],
    ),
    "callback": ("trainwatch.jsonl", bytes, [(HERE / "fixtures/trainwatch-v1.jsonl").read_text()]),
    "csv": (
        "a.csv",
        bytes,
        ["epoch,step,loss\n0,1,2.5\n0,2,\n", 'x\nEpoch;Loss;time\n1;"1,5";9\n'],
    ),
    "console": (
        "a.log",
        bytes,
        [
            runs.console(RECORDS, 50) + CRASH + "Num Epochs = 3\n",
            "step 1/9: loss 2\n",
            "Namespace(lr=0.1)\n"
            + "".join(f"Fold {n}\nEpoch 1/2 loss 2\nEpoch 2/2 loss 1\n" for n in (1, 2)),
            "Trial 0 finished with value: 0.5 and parameters: {'a': 1}.\n" * 2,
            f"wandb login a\napi_key : 'b'\nx://a:b@c\n{CRASH}",
        ],
    ),
    "loop": ("a.log", bytes, [log.read_bytes() for log in HERE.glob("fixtures/consoles/*")]),
    "streak": ("a.log", bytes, ["".join(f"epoch 1 step {n} loss 0.{n}\n" for n in range(1, 60))]),
    "refused": ("a.log", bytes, [UNKNOWN_LINES]),
    "corrected": ("a.log", bytes, [UNKNOWN_LINES + "step 3 seen=9 held=0.5\n"]),
    "corrected_table": ("a.csv", bytes, ["step,seen,loss,held\n1,5,2.5,\n2,9,2.0,1.5\n"]),
    "pane": (
        "a.log",
        as_stitched,
        [
            captures([str({k: v for k, v in r.items() if k != "step"}) for r in RECORDS]),
            captures([f"epoch 1 step {r['step']} loss {r.get('loss')}" for r in RECORDS]),
        ],
    ),
    "events": (
        "events",
        as_events,
        [b"|".join([SCALAR, TENSOR, b"\x10\x01\x3a\x02\x08\x01", b""])],
    ),
    "wandb": ("run-a.wandb", as_wandb, [b"|".join(WANDB)]),
    "trackio": (
        "a.db",
        as_database(trackers.TRACKIO, fill_trackio),
        [runs.jsonl([*RECORDS, MEDIA])],
    ),
    "mlflow": (
        "a.db",
        as_database(trackers.MLFLOW, fill_mlflow),
        ["loss 1.5 1000 1\nloss 0.5 2000 2\nacc 0.1 2000 0\nsystem/cpu 1.0 1500 0\n|"],
    ),
    "mlruns": (
        f"mlruns/0/{'0' * 32}/metrics/loss",
        bytes,
        ["1000 1.5 1\n2000 nan 2\n900 2 0 a b\n"],
    ),
    "journal": ("study.log", bytes, [journal_text()]),
    "notebook": ("a.ipynb", bytes, [json.dumps({"cells": [CELL], "nbformat": 4}, indent=1)]),
    "stream": ("a.log", as_streamed, ["[pod/a/b] 2026-01-01T00:00:00.5Z step 1 loss 2\n" * 6]),
    "catboost": ("catboost_training.json", bytes, [json.dumps(CATBOOST, indent=0)]),
    "sacred": (
        "run.json",
        bytes,
        ['{"experiment": {"base_dir": "."}, "status": "FAILED", "fail_trace": ["a"]}'],
    ),
    "past_pane": ("a.log", as_past_pane, ["$ python train.py\nstep 1 loss 2\nstep 2 loss 1\n$ "]),
    "text_settings": ("args.txt", bytes, ["Namespace(a=1, b=[2, {'c': <d>}])", "--a 1", "a: 1"]),
    "pickle": ("training_args.bin", as_arguments, [real_pickle()]),
    "yaml": (
        "args.yaml",
        bytes,
        ["epochs: 3\nlr: 1e-3\na: &x [1, {b: !!python/tuple [2]}]\nc: *x\n"],
    ),
}


ODD = b"""
NaN Infinity -Infinity 1e308 -1e308 5e-324 0 -1 0.5 1e15 9007199254740991 -9007199254740991
99999999999999999999999 null true [] {} [1] "" "x" "1/0" "nan" {"a":1} 1e999 2000000000
""".split()


def mutate(data, most, seed):
    """Half the time, puts an odd value where a number was."""
    chance, numbers = random.Random(seed), list(re.finditer(rb"-?\d[\d.e-]*", data))
    if not numbers or chance.random() < 0.5:
        return atheris.Mutate(data, most)
    for found in sorted(chance.sample(numbers, min(len(numbers), 3)), key=lambda f: -f.start()):
        data = data[: found.start()] + chance.choice(ODD) + data[found.end() :]
    return data[:most]


def fuzz(target, seconds):
    name, content_of, seeds = TARGETS[target]
    corpus = HERE.parent / ".bench" / "fuzz" / target
    for index, seed in enumerate(seeds):
        runs.write(corpus / f"seed-{index}", seed)
    folder = Path(tempfile.mkdtemp())
    if target in ("pickle", "yaml", "text_settings"):
        runs.write(folder / "a.csv", "epoch,loss\n1,2\n")
    if target == "mlruns":
        trackers.mlflow_folder(folder)
    projects = (Project(None, CORRECTIONS),) if target.startswith("corrected") else ()
    warnings.simplefilter("error", RuntimeWarning)
    jobs.JobFinder.scan = lambda self: None  # slow, and no parser

    def read(data):
        content, pipeline = content_of(data), runs.following(folder, projects=projects)
        for part in (content[: len(content) // 2], content):
            runs.write(folder / name, part)
            snapshot = pipeline.refresh()
        json_report.dumps(json_report.report(snapshot, runs.NOW))
        list(explained(snapshot, runs.NOW, 80))
        if snapshot.runs:
            list(summary(snapshot, runs.NOW, 80))
        for series in (series for run in snapshot.runs for series in run.series.values()):
            assert (series.steps[1:] > series.steps[:-1]).all()
        for output in (output for run in snapshot.runs for output in run.outputs):
            for request in (PageRequest(), PageRequest(len(content) // 2, Search())):
                places = [line.at for line in output.fetch(request).lines]
                assert places == sorted(set(places))
        for track in (track for run in snapshot.runs for track in run.samples):
            assert pane_of(track.name, track.at(track.last_step), PaneSize(40, 10)).lines

    flags = [f"-max_total_time={seconds}", "-timeout=10", f"-artifact_prefix={corpus}-"]
    atheris.Setup([sys.argv[0], *flags, str(corpus)], read, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    seconds, *targets = sys.argv[1:] or ["120"]
    if len(targets) == 1:
        fuzz(targets[0], seconds)
    codes = [
        subprocess.call([sys.executable, __file__, seconds, one]) for one in targets or TARGETS
    ]
    sys.exit(any(codes))
