import json
import random

import pytest

WORDS = [f"w{number}" for number in range(62)]


@pytest.fixture
def tiny_gpt2(project):
    """A model folder with random weights, and a folder of data for it."""
    import tokenizers
    import transformers

    vocabulary = {word: number for number, word in enumerate(["<end>", "<unknown>", *WORDS])}
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<unknown>"))
    core.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<end>", pad_token="<end>")
    config = transformers.GPT2Config(vocab_size=64, n_positions=64, n_embd=32, n_layer=2, n_head=2)
    config.bos_token_id = config.eos_token_id = 0
    transformers.set_seed(0)
    transformers.GPT2LMHeadModel(config).save_pretrained(project.folder / "gpt2")
    tokenizer.save_pretrained(project.folder / "gpt2")
    chance = random.Random(0)
    rows = [json.dumps({"text": " ".join(chance.choices(WORDS, k=12))}) for _ in range(48)]
    project.write("data/train.jsonl", "\n".join(rows))
