"""Hugging Face Trainer, resuming from its newest checkpoint as its own example scripts do."""

import sys

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments, set_seed
from transformers.trainer_utils import get_last_checkpoint

out = sys.argv[1]
set_seed(0)
config = GPT2Config(vocab_size=64, n_positions=8, n_embd=16, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
texts = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(64, (24, 8))]
settings = TrainingArguments(
    out, per_device_train_batch_size=4, max_steps=14, save_steps=4, save_total_limit=2, use_cpu=True, disable_tqdm=True
)
trainer = Trainer(GPT2LMHeadModel(config), settings, train_dataset=texts)
trainer.train(resume_from_checkpoint=get_last_checkpoint(out))
print("weights", sum(parameter.double().sum().item() for parameter in trainer.model.parameters()))
