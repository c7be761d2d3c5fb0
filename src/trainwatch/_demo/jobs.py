"""Made-up training curves, written the way that real trainers write them."""

from __future__ import annotations

import json
import math
import os
import random
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trainwatch._demo.pictures import write_samples

_SAVE_STEPS, _EVAL_STEPS, _KEPT = 200, 100, 4
_TRACEBACK = """
Traceback (most recent call last):
  File "train.py", line 88, in <module>
    trainer.train()
torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.
"""


@dataclass
class Job:
    name: str
    rate: float
    rank: int
    max_steps: int
    # How far it is when the demo opens.
    head_start: int
    floor: float
    fault: str = ""
    fault_step: int = 0
    draws_samples: bool = False
    step: int = 0
    ended: bool = False
    _history: list[dict[str, float]] = field(default_factory=list)

    def advance(self, root: Path, count: int, now: float, seconds_per_step: float) -> None:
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
        records: list[dict[str, Any]] = [] if self.step else [self._start()]
        self.step += 1
        if self.fault == "crash" and self.step == self.fault_step:
            self.ended = True
            (folder / "train.log").write_text(_TRACEBACK)
            return [{"event": "crash", "error": _TRACEBACK.splitlines()[-1]}]
        for logs in self._logs():
            self._history.append({**logs, "step": self.step})
            records.append({"event": "log", "step": self.step, "metrics": logs})
        if self.step % _SAVE_STEPS == 0:
            self._save(folder, time)
        if self.draws_samples and self.step % _EVAL_STEPS == 0:
            write_samples(folder / "samples", self.step)
        self.ended = self.step == self.max_steps
        return records + [{"event": "end", "step": self.step}] * self.ended

    def _start(self) -> dict[str, Any]:
        config = {
            "simulated": True,
            "learning_rate": self.rate,
            "lora_rank": self.rank,
            "num_train_epochs": 3,
            "save_steps": _SAVE_STEPS,
            "save_total_limit": _KEPT,
        }
        return {
            "trainwatch": 1,
            "event": "start",
            "step": 0,
            "max_steps": self.max_steps,
            "config": config,
        }

    def _logs(self) -> list[dict[str, float]]:
        step, noise = self.step, random.Random(f"{self.name} {self.step}")
        since = max(step - self.fault_step, 0)
        level = self.floor + 2.1 * math.exp(-step / 70) + 0.55 * math.exp(-step / 700)
        held_out = level + 0.06 + noise.gauss(0, 0.004)
        norm = (0.5 + level / 2) * math.exp(noise.gauss(0, 0.16))
        if self.fault == "overfit":
            level, held_out = level * math.exp(-since / 1500), held_out + since / 1900
        elif self.fault == "diverge" and since:
            level, held_out, norm = (
                level + since / 30,
                held_out + since / 28,
                norm * (1 + since / 4),
            )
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

    def _save(self, folder: Path, time: float) -> None:
        saved = folder / f"checkpoint-{self.step}"
        saved.mkdir()
        for name, size in (("adapter_model.safetensors", 2000), ("optimizer.pt", 4000)):
            (saved / name).write_bytes(bytes(size * self.rank))
        state = {
            "global_step": self.step,
            "log_history": self._history,
            "max_steps": self.max_steps,
        }
        (saved / "trainer_state.json").write_text(json.dumps(state))
        os.utime(saved / "trainer_state.json", (time, time))
        shutil.rmtree(folder / f"checkpoint-{self.step - _KEPT * _SAVE_STEPS}", ignore_errors=True)


def cast() -> list[Job]:
    return [
        Job("lora-r16", 2e-4, 16, 3000, 1240, 0.58),
        Job("lora-r32", 2e-4, 32, 3000, 1050, 0.54, "spike", 1100),
        Job("lora-r64", 4e-4, 64, 2400, 1720, 0.55, "overfit", 900),
        Job("lora-r8", 2e-4, 8, 2000, 2000, 0.66),
        Job("lr-3e-3", 3e-3, 16, 2000, 640, 0.7, "diverge", 660),
        Job("long-context", 2e-4, 16, 2000, 420, 0.62, "crash", 520),
        Job("sdxl-landscapes", 1e-4, 16, 3000, 760, 0.74, draws_samples=True),
    ]
