"""The trackers' files without their packages. `tests/trainer` writes with the real ones."""

import json
import os
import sqlite3
import struct
import zlib
from contextlib import closing
from datetime import datetime, timezone

from support.runs import NOW, points, write

BLOCK = 32768
MLFLOW = """
CREATE TABLE experiments (experiment_id INTEGER PRIMARY KEY, name, lifecycle_stage);
CREATE TABLE runs (run_uuid PRIMARY KEY, name, status, start_time, lifecycle_stage, artifact_uri,
    experiment_id);
CREATE TABLE params (key, value, run_uuid, PRIMARY KEY (key, run_uuid));
CREATE TABLE tags (key, value, run_uuid, PRIMARY KEY (key, run_uuid));
CREATE TABLE metrics (key, value FLOAT, timestamp, run_uuid, step, is_nan,
    PRIMARY KEY (key, timestamp, step, run_uuid, value, is_nan));
CREATE INDEX index_metrics_run_uuid ON metrics (run_uuid);
INSERT INTO experiments VALUES (0, 'Default', 'active');
"""
TRACKIO = """
PRAGMA journal_mode = WAL;
CREATE TABLE metrics (id INTEGER PRIMARY KEY AUTOINCREMENT, run_id TEXT, timestamp TEXT,
    run_name TEXT, step INTEGER, metrics TEXT);
CREATE INDEX idx_metrics_run_step ON metrics (run_id, step);
CREATE TABLE configs (id INTEGER PRIMARY KEY, run_id UNIQUE, run_name, config, created_at);
"""


def offline(folder):
    """The environment of a job whose trackers stay in that folder, and send nothing."""
    return {
        **os.environ,
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
        "WANDB_SILENT": "true",
        **{f"WANDB_{name}_DIR": f"{folder}/.cache" for name in ("CACHE", "CONFIG", "DATA")},
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "DO_NOT_TRACK": "1",
        "HF_HUB_OFFLINE": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "TRACKIO_DIR": f"{folder}/trackio",
    }


def trained(run):
    return {name: found for name, found in points(run).items() if not name.startswith("system/")}


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def field(number, value):
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    data = value.encode() if isinstance(value, str) else value
    return _varint(number << 3 | 2) + _varint(len(data)) + data


def _items(values, number=1):
    items = (field(1, name) + field(16, json.dumps(value)) for name, value in values.items())
    return b"".join(field(number, item) for item in items)


def wandb_start(run_id="abc", name="", config=None, began=NOW):
    parts = field(1, run_id) + field(4, _items(config or {})) + field(8, name)
    return field(17, parts + field(17, field(1, int(began))))


def wandb_row(count, values, time=None):
    return field(2, _items({**values, "_step": count, "_timestamp": time or NOW + count}))


def wandb_stats(time, values):
    return field(7, field(2, field(1, int(time))) + _items(values, 3))


def wandb_exit(code=0):
    return field(18, field(1, code))


def wandb_bytes(records):
    data = bytearray(b":W&B\xe1\xbe\0")
    for record in records:
        is_first = True
        while is_first or record:
            data += bytes(room if (room := -len(data) % BLOCK) < 7 else 0)
            room = BLOCK - len(data) % BLOCK - 7
            chunk, record = record[:room], record[room:]
            kind = (2 if record else 1) if is_first else (3 if record else 4)
            data += struct.pack("<IHB", zlib.crc32(bytes([kind]) + chunk), len(chunk), kind) + chunk
            is_first = False
    return bytes(data)


def write_wandb(folder, records, run_id="abc", launch=1, at=NOW):
    own = folder / "wandb" / f"run-20260101_00000{launch}-{run_id}"
    (own / "files").mkdir(parents=True, exist_ok=True)
    return write(own / f"run-{run_id}.wandb", wandb_bytes(records), at)


def as_trainer_reports(records, start=NOW):
    """Rows as Trainer's W&B callback logs them."""
    for count, record in enumerate(records):
        tags = {
            name.replace("eval_", "eval/") if name.startswith("eval_") else f"train/{name}": value
            for name, value in record.items()
        }
        tags["train/global_step"] = step = tags.pop("train/step")
        yield wandb_row(count, tags, start + step)


def database(path, schema):
    path.parent.mkdir(parents=True, exist_ok=True)
    link = sqlite3.connect(path)
    link.executescript(schema)
    return closing(link)


def mlflow_run(link, run_id, status="RUNNING", stage="active"):
    row = run_id, run_id, status, int(NOW * 1000), stage
    link.execute("INSERT OR REPLACE INTO runs VALUES (?, ?, ?, ?, ?, '', 0)", row)
    link.commit()


def mlflow_points(link, run_id, records, start=NOW):
    rows = (
        (name, value, int((start + record["step"]) * 1000), run_id, record["step"])
        for record in records
        for name, value in record.items()
        if name != "step"
    )
    link.executemany("INSERT INTO metrics VALUES (?, ?, ?, ?, ?, 0)", rows)
    link.commit()


def trackio_points(link, run_id, records, start=NOW):
    def row(record):
        time = datetime.fromtimestamp(start + record["step"], timezone.utc).isoformat()
        values = {name: value for name, value in record.items() if name != "step"}
        return run_id, time, run_id, record["step"], json.dumps(values).encode()

    link.executemany("INSERT INTO metrics VALUES (NULL, ?, ?, ?, ?, ?)", map(row, records))
    link.commit()


def mlflow_folder(top, run_id="0" * 32, status=1, stage="active"):
    folder = top / "mlruns" / "0" / run_id
    meta = f"lifecycle_stage: {stage}\nrun_name: tried\nstatus: {status}\n"
    meta += f"start_time: {int(NOW * 1000)}\n"
    for name in ("metrics", "params"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    write(folder / "meta.yaml", meta)
    return folder
