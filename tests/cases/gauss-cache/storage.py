"""A whole training state in one safetensors file, with no pickles."""

import json
import random

import torch
from safetensors import safe_open
from safetensors.torch import save_file


def save(path, step, model, optimizer, schema):
    version, words, spare = random.getstate()
    tensors = {"random": torch.tensor(words)}
    for name, parameter in model.named_parameters():
        tensors[f"weight/{name}"] = parameter.detach()
        tensors[f"momentum/{name}"] = optimizer.state[parameter]["momentum_buffer"]
    header = {"step": step, "random_version": version}
    if schema == 3:
        header["random_spare"] = spare
    save_file(tensors, path, metadata={"header": json.dumps(header)})


def load(path, model, optimizer):
    with safe_open(path, framework="pt") as file:
        header = json.loads(file.metadata()["header"])
        for name, parameter in model.named_parameters():
            parameter.data.copy_(file.get_tensor(f"weight/{name}"))
            optimizer.state[parameter]["momentum_buffer"] = file.get_tensor(f"momentum/{name}").clone()
        words = tuple(file.get_tensor("random").tolist())
    random.setstate((header["random_version"], words, header.get("random_spare")))
    return header["step"]
