"""A stand-in for a trainer in a batch job. It resumes from its last save."""

import argparse
import json
import math
import time
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("--output_dir", type=Path)
parser.add_argument("--steps", type=int, default=10_000)
parser.add_argument("--save_steps", type=int, default=20)
parser.add_argument("--fails_at_the_end", action="store_true")
options = parser.parse_args()

out = options.output_dir
out.mkdir(parents=True, exist_ok=True)
(out / "args.json").write_text(json.dumps({"save_steps": options.save_steps}))
saved = max((int(path.name.partition("-")[2]) for path in out.glob("checkpoint-*")), default=0)
with open(out / "log.jsonl", "a", buffering=1) as log:
    for step in range(saved + 1, options.steps + 1):
        time.sleep(0.2)
        loss = round(0.5 + 2 * math.exp(-step / 90), 4)
        record = {"step": step, "loss": loss, "max_steps": options.steps, "timestamp": time.time()}
        print(json.dumps(record), file=log)
        print(f"step {step}/{options.steps} loss {loss}", flush=True)
        if step % options.save_steps == 0:
            (out / f"checkpoint-{step}").mkdir()
            (out / f"checkpoint-{step}" / "model.safetensors").touch()
if options.fails_at_the_end:
    time.sleep(4)
    raise OSError("No space left on device")
