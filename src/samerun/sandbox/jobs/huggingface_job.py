"""Tunes the embeddings and head of a small Llama with Hugging Face's Trainer.

With --store, it keeps the curriculum with the Trainer's own state, and its checkpoints in a samerun store.
"""

import sys

from lesson import BATCH, ROWS, STEPS, VOCABULARY, WARM_UP, Curriculum
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainerCallback, TrainingArguments, set_seed
from transformers.trainer_callback import ExportableState
from transformers.trainer_utils import get_last_checkpoint

curriculum = Curriculum()


class CurriculumTrainer(Trainer):
    def compute_loss(self, model, inputs, **options):
        inputs["input_ids"] = curriculum.harder(inputs["input_ids"], self.state.global_step)
        return super().compute_loss(model, inputs, **options)


class KeepCurriculum(TrainerCallback, ExportableState):
    def state(self):
        return {"args": {}, "attributes": {"blanks": curriculum.blanks}}

    def on_train_begin(self, args, state, control, **_):
        curriculum.blanks = state.stateful_callbacks["KeepCurriculum"]["attributes"]["blanks"]


set_seed(0)
model = LlamaForCausalLM(
    LlamaConfig(
        vocab_size=VOCABULARY, hidden_size=64, intermediate_size=512, num_hidden_layers=2, num_attention_heads=2
    )
)
model.model.layers.requires_grad_(False)
settings = TrainingArguments(
    sys.argv[1],
    per_device_train_batch_size=BATCH,
    max_steps=STEPS,
    save_steps=WARM_UP,
    learning_rate=0.03,
    report_to="none",
    disable_tqdm=True,
    use_cpu=True,
)
trainer = CurriculumTrainer(model, settings, train_dataset=[{"input_ids": row, "labels": row} for row in ROWS])
if "--store" in sys.argv:
    from samerun import Store
    from samerun.store.huggingface import train

    trainer.add_callback(KeepCurriculum())
    train(trainer, Store(sys.argv[1]))
else:
    trainer.train(resume_from_checkpoint=get_last_checkpoint(sys.argv[1]))
