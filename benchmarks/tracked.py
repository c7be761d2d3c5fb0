"""Runs as trackers keep them, and runs with a gigabyte of images."""

import io
import subprocess
from unittest import mock

import data
import google_crc32c
import numpy as np
import peers
from PIL import Image
from probe import TESTS  # noqa: F401  It puts the tests' writers on the path.
from tensorboardX.proto.summary_pb2 import Summary

from support import events, trackers

_LOGS_TO_WANDB = """
import math, sys, wandb
wandb.init(project="bench")
for step in range(1, int(sys.argv[1]) + 1):
    loss = 0.4 + 2 / math.sqrt(step) + step % 13 / 500
    wandb.log({"loss": loss, "grad_norm": 1 + step % 7, "lr": 1e-4, "epoch": step / 1e4}, step)
wandb.log({"at_the_end": 1}, step)
wandb.finish()
"""


def records(count, start=0):
    names = ("step", *data.NAMES)
    return (dict(zip(names, row, strict=True)) for row in data.rows(count, start))


def wandb(folder, count):
    python = peers.program(folder.parents[1], "wandb") / "python"
    command = [python, "-c", _LOGS_TO_WANDB, str(count)]
    subprocess.run(command, cwd=folder, env=trackers.offline(folder), check=True)


def mlflow(folder, count):
    with trackers.database(folder / "a.db", trackers.MLFLOW) as link:
        trackers.mlflow_run(link, "a")
        trackers.mlflow_points(link, "a", records(count))


def trackio(folder, count):
    with trackers.database(folder / "a.db", trackers.TRACKIO) as link:
        trackers.trackio_points(link, "a", records(count))


def _noise():
    file, pixels = io.BytesIO(), np.random.default_rng(0).bytes(3 * 1024 * 1024)
    Image.frombytes("RGB", (1024, 1024), pixels).save(file, "PNG", compress_level=0)
    return file.getvalue()


# tensorboardX's own checksum, in Python, takes minutes over a gigabyte.
@mock.patch("tensorboardX.record_writer.crc32c", google_crc32c.value)
def images_in_events(folder, count):
    image = Summary.Image(encoded_image_string=_noise())
    with open(folder / "events.out.tfevents.1", "wb") as file:
        for step in range(1, 1001):
            file.write(events.record(step, tag="loss", simple_value=1 / step))
            if step <= count:
                file.write(events.record(step, tag="samples", image=image))


def images_in_files(folder, count):
    images_in_events(folder, 0)
    (folder / "samples").mkdir()
    (original := folder / "noise.png").write_bytes(_noise())
    for step in range(1, count + 1):
        (folder / "samples" / f"step_{step}.png").hardlink_to(original)
