"""TRL's GRPO, generating for four steps at a time: python grpo.py DIR SAVE_STEPS [ledger]"""

import sys

import datasets
import tokenizers
import transformers
import trl
from transformers.trainer_utils import get_last_checkpoint

from samerun import ledger

out, save_steps = sys.argv[1], int(sys.argv[2])
words = ["pad", "end", *(f"w{number}" for number in range(16))]
core = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: n for n, word in enumerate(words)}, "pad"))
core.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, pad_token="pad", eos_token="end")
transformers.set_seed(0)
shape = {"n_layer": 1, "n_head": 1, "n_embd": 8, "n_positions": 16, "bos_token_id": 1, "eos_token_id": 1}
model = transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=len(words), **shape))


class Naming(trl.GRPOTrainer):
    """Names each sample by its prompt, where a row of the batch is a prompt and its completion."""

    def compute_loss(self, model, inputs, *args, **kwargs):
        prompts = tokenizer.batch_decode(inputs["prompt_ids"])
        ledger.issued(prompts)
        ledger.trained(prompts)
        return super().compute_loss(model, inputs, *args, **kwargs)


config = trl.GRPOConfig(
    out,
    per_device_train_batch_size=2,
    num_generations=2,
    steps_per_generation=4,
    max_completion_length=3,
    num_train_epochs=1,
    learning_rate=1e-2,
    save_steps=save_steps,
    use_cpu=True,
    bf16=False,
    gradient_checkpointing=False,
    report_to="none",
)
(Naming if sys.argv[3:] else trl.GRPOTrainer)(
    model,
    reward_funcs=lambda completions, **_: [float(len(text)) for text in completions],
    args=config,
    train_dataset=datasets.Dataset.from_dict({"prompt": words[2:]}),
    processing_class=tokenizer,
).train(resume_from_checkpoint=get_last_checkpoint(out))
