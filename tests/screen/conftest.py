import json

import pytest

from support.runs import NOW, closing, history, save, write, write_events, write_state


@pytest.fixture
def run(tmp_path):
    """Live at step 400, with a spike at step 250 and the best evaluation at step 300."""
    records = history(400, every=1, evaluate_every=100)
    for record in records:
        if record["step"] == 250 and "loss" in record:
            record["loss"] = 9.87654321
        if record["step"] == 400 and "eval_loss" in record:
            record["eval_loss"] = 0.53
    folder = tmp_path / "run"
    write_events(folder, records, start=NOW - 400)
    for step in (200, 300, 400):
        save(folder, [record for record in records if record["step"] <= step], at=NOW + step - 400)
    return folder


@pytest.fixture
def sweep(tmp_path):
    """Nine runs, each worse than the last. The first has finished, and the others are live."""
    for seed in range(9):
        records = history(200 if seed else 400, evaluate_every=50, seed=seed)
        folder = tmp_path / "sweep" / f"a-long-model-name_seed{seed}_bs32"
        write_state(folder, records if seed else [*records, closing(400)], at=NOW, max_steps=400)
        write(folder / "args.json", json.dumps({"seed": seed, "batch": 32, "big": seed > 6}))
    return tmp_path / "sweep"
