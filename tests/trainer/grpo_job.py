"""A real TRL GRPO job with a tiny model. It learns to say "a", until its updates go wild."""

import sys

import torch
from datasets import Dataset
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast, TrainerCallback
from trl import GRPOConfig, GRPOTrainer

STEPS, RUINED_AT, LENGTH = 80, 50, 6
WORDS = ["<pad>", "<eos>", *"abcdefghijklmnopqrstuvwxyz"]


def share_of_a(completion_ids, **others):
    return [ids.count(WORDS.index("a")) / LENGTH for ids in completion_ids]


class Ruin(TrainerCallback):
    def on_step_end(self, args, state, control, model, **others):
        if state.global_step >= RUINED_AT:
            for weights in model.parameters():
                weights.data += 3 * torch.randn_like(weights)


torch.set_num_threads(1)
torch.manual_seed(0)
words = Tokenizer(models.WordLevel({word: n for n, word in enumerate(WORDS)}, "<pad>"))
words.pre_tokenizer = pre_tokenizers.Whitespace()
sizes = {"n_positions": 16, "n_embd": 16, "n_layer": 1, "n_head": 1}
model = GPT2LMHeadModel(GPT2Config(vocab_size=len(WORDS), bos_token_id=1, eos_token_id=1, **sizes))
arguments = GRPOConfig(
    output_dir=sys.argv[1],
    max_steps=STEPS,
    learning_rate=1e-2,
    lr_scheduler_type="constant",
    per_device_train_batch_size=32,
    num_generations=8,
    max_completion_length=LENGTH,
    logging_steps=1,
    save_steps=20,
    gradient_checkpointing=False,
    bf16=False,
    use_cpu=True,
    report_to="none",
    log_completions=True,
    num_completions_to_print=1,
)
GRPOTrainer(
    model,
    share_of_a,
    arguments,
    Dataset.from_dict({"prompt": WORDS[3:] * 4}),
    processing_class=PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token="<pad>", eos_token="<eos>"
    ),
    callbacks=[Ruin()],
).train()
