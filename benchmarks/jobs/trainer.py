"""A tiny Hugging Face Trainer job: eight steps, and a checkpoint after four."""

import sys

import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments, set_seed
from transformers.trainer_utils import get_last_checkpoint

set_seed(0)
rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(64, (32, 12))]
config = LlamaConfig(vocab_size=64, hidden_size=16, intermediate_size=32, num_hidden_layers=1, num_attention_heads=2)
settings = TrainingArguments(
    sys.argv[1], per_device_train_batch_size=4, max_steps=8, save_steps=4, report_to="none", use_cpu=True
)
trainer = Trainer(model=LlamaForCausalLM(config), args=settings, train_dataset=rows)
trainer.train(resume_from_checkpoint=get_last_checkpoint(sys.argv[1]))
