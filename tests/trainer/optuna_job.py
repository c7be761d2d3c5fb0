"""Runs real studies in the store that is named, and prints what Optuna itself says of them.

With `--pause`, trial 3 waits for a line on standard input after each of its first two reports.
With `--logs`, each trial also writes a table of its own, whose steps count batches.
"""

import json
import math
import sys
from pathlib import Path

import optuna

STEPS = 6


def storage(name):
    if name.endswith(".db"):
        return f"sqlite:///{name}"
    journal = getattr(optuna.storages, "journal", None)
    backend = journal.JournalFileBackend if journal else optuna.storages.JournalFileStorage
    return optuna.storages.JournalStorage(backend(name))


def log(trial, step, score):
    table = Path(f"trial_{trial.number}", "metrics.csv")
    table.parent.mkdir(exist_ok=True)
    with table.open("a") as file:
        file.write("" if step else "step,loss,val_acc\n")
        file.write(f"{50 * (step + 1)},{trial.number + 1 / (step + 1)},{score}\n")


def accuracy(trial):
    rate = trial.suggest_float("lr", 1e-4, 1e-1, log=True)
    trial.suggest_int("layers", 1, 8)
    trial.suggest_categorical("optimizer", ["adam", "sgd", None, 0.5, True])
    trial.set_user_attr("parameters", 1000 + trial.number)
    for step in range(STEPS):
        score = (1 - 1 / (step + 2)) * (1 - abs(math.log10(rate) + 2.5) / 4)
        if trial.number == 1 and step < 3:
            score = [math.inf, -math.inf, 0.1][step]
        print(f"step {step + 1} train_loss {trial.number + 1 / (step + 1):.4f}", file=sys.stderr)
        # The trial with the best report of all is pruned.
        reported = 0.99 if trial.number == 2 else score
        if "--logs" in sys.argv:
            log(trial, step, reported)
        trial.report(reported, step)
        if trial.number == 3 and step < 2 and "--pause" in sys.argv:
            print("paused", flush=True)
            sys.stdin.readline()
        if step == 2 and trial.number in (2, 5):
            raise optuna.TrialPruned
        if step == 1 and trial.number == 4:
            raise ValueError("a bad batch")
    return {6: math.nan, 7: -math.inf}.get(trial.number, score - 0.01)


def error_and_speed(trial):
    width = trial.suggest_int("width", 8, 64, step=8)
    return 1 / width + trial.number / 1000, 100.0 - width


def described(study):
    return [
        {
            "study": study.study_name,
            "number": trial.number,
            "state": trial.state.name,
            "params": trial.params,
            "values": trial.values,
            "reports": sorted(trial.intermediate_values.items()),
            "ended": trial.datetime_complete.timestamp(),
            "is_best": len(study.directions) == 1 and trial.number == study.best_trial.number,
        }
        for trial in study.trials
        if trial.state.is_finished()
    ]


def main():
    store, sampler = storage(sys.argv[1]), optuna.samplers.RandomSampler(seed=0)
    optuna.create_study(storage=store, study_name="gone").optimize(lambda trial: 1.0, n_trials=2)
    optuna.delete_study(storage=store, study_name="gone")
    options = {"storage": store, "sampler": sampler, "load_if_exists": True}
    optuna.create_study(study_name="mlp", direction="maximize", **options)
    study = optuna.create_study(study_name="mlp", direction="maximize", **options)
    study.enqueue_trial({"lr": 0.05})
    study.optimize(accuracy, n_trials=10, catch=(ValueError,))
    study.add_trial(study.trials[0])
    study.enqueue_trial({"lr": 0.02})
    both = optuna.create_study(study_name="both", directions=["minimize", "maximize"], **options)
    both.optimize(error_and_speed, n_trials=3)
    print(json.dumps(described(study) + described(both)))


main()
