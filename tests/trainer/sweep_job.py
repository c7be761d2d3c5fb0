"""A real sweep of learning rates and seeds with Trainer, on a tiny language model."""

import argparse

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments, set_seed

WORDS, LENGTH = 24, 12
parser = argparse.ArgumentParser()
parser.add_argument("folder")
parser.add_argument("--rates", type=float, nargs="+", default=[1e-4, 1e-3, 3e-3, 1e-2])
parser.add_argument("--seeds", type=int, default=3)
parser.add_argument("--steps", type=int, default=200)
parser.add_argument("--schedule", default="linear")
parser.add_argument("--warmup", type=int, default=10)
parser.add_argument("--language", type=int, default=0, help="the seed of the text")
options = parser.parse_args()

torch.set_num_threads(1)
torch.manual_seed(options.language)
# Each word follows from the two before it.
chances = (2.5 * torch.randn(WORDS, WORDS) + 1.5 * torch.randn(WORDS, 1, WORDS)).softmax(-1)
text = torch.randint(WORDS, (4200, LENGTH))
for at in range(2, LENGTH):
    text[:, at] = torch.multinomial(chances[text[:, at - 2], text[:, at - 1]], 1)[:, 0]
rows = [{"input_ids": ids, "labels": ids} for ids in text]
sizes = {"n_positions": LENGTH, "n_embd": 16, "n_layer": 1, "n_head": 2}
for rate in options.rates:
    for seed in range(options.seeds):
        set_seed(seed)
        arguments = TrainingArguments(
            output_dir=f"{options.folder}/lr{rate}_seed{seed}",
            learning_rate=rate,
            seed=seed,
            max_steps=options.steps,
            lr_scheduler_type=options.schedule,
            warmup_steps=options.warmup,
            per_device_train_batch_size=16,
            per_device_eval_batch_size=200,
            logging_steps=5,
            eval_strategy="steps",
            eval_steps=options.steps // 10,
            save_steps=options.steps // 4,
            report_to="none",
            disable_tqdm=True,
            use_cpu=True,
        )
        config = GPT2Config(vocab_size=WORDS, bos_token_id=0, eos_token_id=0, **sizes)
        trainer = Trainer(
            GPT2LMHeadModel(config), arguments, train_dataset=rows[200:], eval_dataset=rows[:200]
        )
        trainer.train()
        trainer.save_state()
