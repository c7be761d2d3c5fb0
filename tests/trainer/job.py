"""A real Trainer job with a tiny model, which waits at one step until it is told to go on."""

import argparse
import gc
import os
import time

import torch
from transformers import (
    BertConfig,
    BertForSequenceClassification,
    Trainer,
    TrainerCallback,
    TrainingArguments,
)

parser = argparse.ArgumentParser()
parser.add_argument("--output_dir")
parser.add_argument("--report_to", default="none")
parser.add_argument("--callback", action="store_true")
parser.add_argument("--resume", action="store_true")
parser.add_argument("--steps", type=int, default=40)
parser.add_argument("--seconds_per_step", type=float, default=0)
parser.add_argument("--wait_at", type=int, help="until the file `go` is in the working folder")
parser.add_argument("--crash_at", type=int)
options = parser.parse_args()


class Script(TrainerCallback):
    def on_step_end(self, args, state, control, **others):
        time.sleep(options.seconds_per_step)
        if state.global_step == options.crash_at:
            raise IndexError("a bad batch")
        while state.global_step == options.wait_at and not os.path.exists("go"):
            time.sleep(0.02)


torch.set_num_threads(1)
torch.manual_seed(0)
rows = [{"input_ids": ids, "labels": int(ids[1] > 8)} for ids in torch.randint(1, 16, (320, 8))]
sizes = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
}
arguments = TrainingArguments(
    output_dir=options.output_dir,
    report_to="none" if options.report_to == "none" else options.report_to.split(","),
    max_steps=options.steps,
    learning_rate=3e-4,
    lr_scheduler_type="cosine",
    logging_steps=5,
    eval_strategy="steps",
    eval_steps=20,
    save_steps=20,
    hub_token="not-a-real-token",
    use_cpu=True,
)
callbacks = [Script()]
if options.callback:
    from trainwatch import TrainwatchCallback

    callbacks.append(TrainwatchCallback())
model = BertForSequenceClassification(BertConfig(vocab_size=16, **sizes))
trainer = Trainer(
    model, arguments, train_dataset=rows[:256], eval_dataset=rows[256:], callbacks=callbacks
)
trainer.train(resume_from_checkpoint=options.resume)
trainer.save_state()
if torch.distributed.is_initialized():
    # Gloo's threads may abort the process as Python exits. They end once nothing holds their group.
    del trainer
    gc.collect()
    torch.distributed.destroy_process_group()
