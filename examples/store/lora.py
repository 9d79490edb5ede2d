"""LoRA with Hugging Face's Trainer. The frozen base model is written once."""

import argparse

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, GPT2Config, Trainer, TrainingArguments, set_seed

import samerun
from samerun.store.huggingface import train


class RandomCrops(torch.utils.data.Dataset):
    def __init__(self) -> None:
        self.texts = torch.randint(256, (24, 32))

    def __len__(self) -> int:
        return len(self.texts)

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        start = int(torch.randint(16, ()))
        tokens = self.texts[index, start : start + 16]
        return {"input_ids": tokens, "labels": tokens}


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--out", required=True)
    parser.add_argument("--model", help="such as distilbert/distilgpt2; by default a tiny random GPT-2")
    args = parser.parse_args()

    set_seed(0)
    tiny = GPT2Config(vocab_size=256, n_embd=64, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0)
    models = AutoModelForCausalLM
    base = models.from_pretrained(args.model) if args.model else models.from_config(tiny)
    lora = LoraConfig(r=8, lora_dropout=0.1, target_modules=["c_attn"], fan_in_fan_out=True)
    settings = TrainingArguments(
        output_dir=args.out,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2,
        learning_rate=1e-3,
        max_steps=14,
        save_steps=3,
        report_to="none",
        disable_tqdm=True,
        use_cpu=True,
    )
    trainer = Trainer(get_peft_model(base, lora), settings, train_dataset=RandomCrops())
    train(trainer, samerun.Store(args.out))


if __name__ == "__main__":
    main()
