"""The names of the columns that are no metrics."""

from __future__ import annotations

# These go back only when training does.
WHOLE_RUN_STEP_KEYS = ("train/global_step", "trainer/global_step", "global_step")
# The likeliest first. The later ones may as well count the batches of one epoch.
STEP_KEYS = (
    *WHOLE_RUN_STEP_KEYS,
    *("train/step", "step", "current_steps", "iteration", "iter", "global_steps", "steps"),
    *("num_updates", "_step"),
)
EPOCH_KEYS = ("epoch", "epochs", "train/epoch")
AXIS_KEYS = frozenset(STEP_KEYS + EPOCH_KEYS)
ELAPSED_KEYS = ("elapsed_time", "elapsed", "elapsed_seconds", "_runtime")
REMAINING_KEYS = ("remaining_time", "eta_seconds")
WALL_KEYS = ("timestamp", "_timestamp", "wall_time", "wall time", "time")
PHASE_KEYS = ("mode", "phase", "split", "stage")

# Each value under these is a run of its own.
RUN_KEYS = ("run", "run_name")
FOLD_KEYS = ("fold", "Fold", "kfold", "k_fold", "cv_fold", "fold_id", "fold_idx")
# Under these, only if training starts afresh with a new value.
VARIANT_KEYS = (
    *("run_id", "trial", "trial_id", "seed", "experiment", "exp", "name", "model", "model_name"),
    *("optimizer", "method", "variant", "config"),
)
LABEL_KEYS = frozenset(RUN_KEYS + FOLD_KEYS + VARIANT_KEYS)

# What a dataset's records hold. Whatever is under these is text, even if it reads as a number.
TEXT_KEYS = frozenset(
    (
        *("text", "prompt", "prompts", "messages", "conversations", "completion", "completions"),
        *("instruction", "question", "answer", "input_ids", "sentence", "response", "content"),
        *("caption", "image_id", "file_name"),
    )
)

# Our own columns start with this, and are never shown.
MARK = "\0"
# Set in rows that call themselves an evaluation, and name their metrics as training rows do.
EVALUATING = f"{MARK}evaluating"
EPOCH_TOTAL = f"{MARK}epochs"
# Before a column's name: a code for its text; and that its value was of no use.
TEXT, UNUSABLE = f"{MARK}text ", f"{MARK}unusable "
# Between a column's name and the unit that its values were written with.
UNIT = "\x01"
