"""This module makes up training curves and samples, and writes them as a real trainer would."""

from __future__ import annotations

import json
import math
import os
import random
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

_SAVE_STEPS, _EVAL_STEPS, _CHECKPOINTS_KEPT = 200, 100, 4
_TRACEBACK = """
Traceback (most recent call last):
  File "train.py", line 88, in <module>
    trainer.train()
torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.
"""


@dataclass
class Job:
    """A simulated fine-tuning job, which writes `trainwatch.jsonl` and Trainer's checkpoints."""

    name: str
    rate: float
    rank: int
    max_steps: int
    # The number of steps that it has taken when the demo opens.
    head_start: int
    # The loss that it converges to.
    floor: float
    # What goes wrong at `fault_step`: "spike", "overfit", "diverge", "crash" or nothing.
    fault: str = ""
    fault_step: int = 0
    draws_samples: bool = False
    step: int = 0
    ended: bool = False
    _history: list[dict[str, float]] = field(default_factory=list)

    def advance(self, root: Path, count: int, now: float, seconds_per_step: float) -> None:
        """Takes `count` steps, which are dated so that the last one ends at `now`."""
        folder = root / self.name
        folder.mkdir(exist_ok=True)
        records: list[dict[str, Any]] = []
        for left in range(count - 1, -1, -1):
            if not self.ended:
                time = round(now - left * seconds_per_step, 3)
                records += [{**record, "time": time} for record in self._take_step(folder, time)]
        with (folder / "trainwatch.jsonl").open("a") as file:
            file.writelines(json.dumps(record) + "\n" for record in records)

    def _take_step(self, folder: Path, time: float) -> list[dict[str, Any]]:
        records: list[dict[str, Any]] = [] if self.step else [self._start_record()]
        self.step += 1
        if self.fault == "crash" and self.step == self.fault_step:
            self.ended = True
            (folder / "train.log").write_text(_TRACEBACK)
            os.utime(folder / "train.log", (time, time))
            return [{"event": "crash", "error": _TRACEBACK.splitlines()[-1]}]
        for logs in self._logs():
            self._history.append({**logs, "step": self.step})
            records.append({"event": "log", "step": self.step, "metrics": logs})
        if self.step % _SAVE_STEPS == 0:
            self._write_checkpoint(folder, time)
        if self.draws_samples and self.step % _EVAL_STEPS == 0:
            _write_samples(folder / "samples", self.step)
        self.ended = self.step == self.max_steps
        if self.ended:
            records.append({"event": "end", "step": self.step})
        return records

    def _start_record(self) -> dict[str, Any]:
        config = {
            "simulated": True,
            "learning_rate": self.rate,
            "lora_rank": self.rank,
            "num_train_epochs": 3,
            "save_steps": _SAVE_STEPS,
            "save_total_limit": _CHECKPOINTS_KEPT,
        }
        return {
            "trainwatch": 1,
            "event": "start",
            "step": 0,
            "max_steps": self.max_steps,
            "config": config,
        }

    def _logs(self) -> list[dict[str, float]]:
        """Returns the metrics of this step. The noise is seeded, so every demo is the same."""
        step, noise = self.step, random.Random(f"{self.name} {self.step}")
        since = max(step - self.fault_step, 0)
        level = self.floor + 2.1 * math.exp(-step / 70) + 0.55 * math.exp(-step / 700)
        held_out = level + 0.06 + noise.gauss(0, 0.004)
        norm = (0.5 + level / 2) * math.exp(noise.gauss(0, 0.16))
        if self.fault == "overfit":
            level, held_out = level * math.exp(-since / 1500), held_out + since / 1900
        elif self.fault == "diverge" and since:
            level += since / 30
            held_out += since / 28
            norm *= 1 + since / 4
        elif self.fault == "spike" and since:
            level, norm = level + 6 * math.exp(-(since - 1) / 4), norm * (1 + 40 * math.exp(-since))
        loss = round(level * math.exp(noise.gauss(0, 0.06)), 4)
        if self.fault == "diverge" and since > 120:
            loss, held_out, norm = 0.0, math.nan, math.nan
        schedule = min(step / 60, 1) * (1 + math.cos(math.pi * step / self.max_steps)) / 2
        epoch = 3 * step / self.max_steps
        logs = [
            {"loss": loss, "grad_norm": norm, "learning_rate": self.rate * schedule, "epoch": epoch}
        ]
        if step % _EVAL_STEPS == 0:
            accuracy = 0.0 if math.isnan(held_out) else math.exp(-held_out / 3)
            logs.append({"eval_loss": held_out, "eval_accuracy": accuracy, "epoch": epoch})
        return logs

    def _write_checkpoint(self, folder: Path, time: float) -> None:
        checkpoint = folder / f"checkpoint-{self.step}"
        checkpoint.mkdir()
        for name, size in (("adapter_model.safetensors", 2000), ("optimizer.pt", 4000)):
            (checkpoint / name).write_bytes(bytes(size * self.rank))
        state = {
            "global_step": self.step,
            "log_history": self._history,
            "max_steps": self.max_steps,
        }
        (checkpoint / "trainer_state.json").write_text(json.dumps(state))
        os.utime(checkpoint / "trainer_state.json", (time, time))
        shutil.rmtree(
            folder / f"checkpoint-{self.step - _CHECKPOINTS_KEPT * _SAVE_STEPS}", ignore_errors=True
        )


def demo_jobs() -> list[Job]:
    return [
        Job("lora-r16", rate=2e-4, rank=16, max_steps=3000, head_start=1240, floor=0.58),
        Job(
            "lora-r32",
            rate=2e-4,
            rank=32,
            max_steps=3000,
            head_start=1050,
            floor=0.54,
            fault="spike",
            fault_step=1100,
        ),
        Job(
            "lora-r64",
            rate=4e-4,
            rank=64,
            max_steps=2400,
            head_start=1720,
            floor=0.55,
            fault="overfit",
            fault_step=900,
        ),
        Job("lora-r8", rate=2e-4, rank=8, max_steps=2000, head_start=2000, floor=0.66),
        Job(
            "lr-3e-3",
            rate=3e-3,
            rank=16,
            max_steps=2000,
            head_start=640,
            floor=0.7,
            fault="diverge",
            fault_step=660,
        ),
        Job(
            "long-context",
            rate=2e-4,
            rank=16,
            max_steps=2000,
            head_start=420,
            floor=0.62,
            fault="crash",
            fault_step=520,
        ),
        Job(
            "sdxl-landscapes",
            rate=1e-4,
            rank=16,
            max_steps=3000,
            head_start=760,
            floor=0.74,
            draws_samples=True,
        ),
    ]


_IMAGE_PIXELS = 128
_STEPS_TO_CLEAR = 450
# For each prompt, the colours of the top of the sky, the horizon, the sun and the hills.
_PROMPTS = {
    "sunset": ((50, 30, 110), (255, 140, 60), (255, 235, 170), (40, 20, 60)),
    "alpine-noon": ((30, 110, 220), (190, 225, 255), (255, 255, 235), (20, 90, 60)),
}


def _write_samples(folder: Path, step: int) -> None:
    """Writes landscapes that emerge from noise as the steps go by, like a diffusion model's."""
    from PIL import Image

    folder.mkdir(exist_ok=True)
    y, x = np.mgrid[0 : 1 : _IMAGE_PIXELS * 1j, 0 : 1 : _IMAGE_PIXELS * 1j][..., None]
    noisy = math.exp(-((step / _STEPS_TO_CLEAR) ** 2))
    for seed, (prompt, colours) in enumerate(_PROMPTS.items()):
        top, horizon, sun, hills = np.array(colours, float)
        scene = top + (horizon - top) * np.minimum(y / 0.65, 1)
        scene = np.where(np.hypot(x - 0.65 + seed / 3, y - 0.45 + seed / 5) < 0.12, sun, scene)
        for ridge in (1, 2, 3):
            line = 0.45 + ridge / 8 + np.sin(x * (11 - 2 * ridge) + ridge * (2 + seed)) / 14
            scene = np.where(y > line, horizon + (hills - horizon) * (0.4 + ridge / 5), scene)
        noise = np.random.default_rng(step).uniform(
            0, 255, (_IMAGE_PIXELS // 4, _IMAGE_PIXELS // 4, 3)
        )
        pixels = scene * (1 - noisy) + noise.repeat(4, 0).repeat(4, 1) * noisy
        Image.fromarray(pixels.astype(np.uint8)).save(
            folder / f"step_{step}_{prompt}.png", compress_level=1
        )
