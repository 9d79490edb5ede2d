"""Train briefly with each real framework, and leave its checkpoints and their conversions in a folder.

One process does it all, and forks its ranks, since importing the frameworks is most of the cost.
"""

import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

os.environ |= {"DS_ACCELERATOR": "cpu", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}

import accelerate
import deepspeed
import lightning
import peft
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import transformers
from deepspeed.checkpoint import ds_to_universal
from deepspeed.utils import safe_get_full_fp32_param, safe_get_full_optimizer_state, zero_to_fp32
from torch import nn
from torch.distributed.checkpoint import format_utils
from torch.distributed.checkpoint.state_dict import get_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Shard, distribute_tensor
from torch.utils._pytree import tree_map_only

# Otherwise DeepSpeed compiles a faster all-reduce, for minutes. Checkpoints are the same without it.
deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False


class Net(nn.Module):
    """Sizes that divide among neither two ranks nor three, a tie, a frozen weight and buffers."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.head = nn.Embedding(11, 7), nn.Linear(7, 11, bias=False)
        self.body = nn.Sequential(nn.Linear(7, 7), nn.LayerNorm(7), nn.Linear(7, 7))
        self.head.weight = self.embed.weight
        self.body[0].bias.requires_grad = False
        self.body[0].register_buffer("scale", torch.rand(7))
        self.register_buffer("positions", torch.arange(5))

    def forward(self, tokens):
        return self.head(self.body(self.embed(tokens))).float().square().mean()


def adam(model):
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    matrices, vectors = ([weight for weight in trained if weight.ndim == n] for n in (2, 1))
    return torch.optim.AdamW([{"params": matrices}, {"params": vectors, "weight_decay": 0.0}], lr=0.01)


def train(model, optimizer):
    for _ in range(2):
        model(torch.arange(8)).backward()
        optimizer.step()
        optimizer.zero_grad()


def on_ranks(count, work, *args):
    def rank_main(rank, store):
        os.environ |= {"RANK": str(rank), "LOCAL_RANK": str(rank), "WORLD_SIZE": str(count)}
        dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=count)
        work(*args)
        dist.barrier()

    with tempfile.TemporaryDirectory() as folder:
        fork = multiprocessing.get_context("fork")
        ranks = [fork.Process(target=rank_main, args=(rank, f"{folder}/store")) for rank in range(count)]
        for rank in ranks:
            rank.start()
        for rank in ranks:
            rank.join()
        assert not any(rank.exitcode for rank in ranks)


def named_state(model, optimizer):
    weights, moments = get_state_dict(model, optimizer)
    return {"model": weights, "optimizer": moments}


def sharded_state(trained):
    model = fully_shard(Net(), mesh=init_device_mesh("cpu", (dist.get_world_size(),)))
    optimizer = adam(model)
    if trained:
        train(model, optimizer)
    return named_state(model, optimizer) | {"step": 2 * trained}


def write_dcp_on_two():
    state = sharded_state(trained=True)
    dcp.save(state, checkpoint_id="dcp-2")
    columns = tree_map_only(
        DTensor, lambda t: distribute_tensor(t.full_tensor(), t.device_mesh, [Shard(t.ndim - 1)]), state
    )
    dcp.save(columns, checkpoint_id="dcp-columns")
    torch.save(state, f"dtensors-{dist.get_rank()}.pt")


def write_even_dcp():
    """With shards of equal size, several ranks are given some of the optimizer's step counts to write."""
    mesh = init_device_mesh("cpu", (3,))
    model = fully_shard(nn.Sequential(nn.Linear(9, 9), nn.Linear(9, 9), nn.Linear(9, 9)), mesh=mesh)
    optimizer = adam(model)
    for step in (1, 2):
        model(torch.ones(9)).sum().backward()
        optimizer.step()
        dcp.save(named_state(model, optimizer), checkpoint_id=f"dcp-even-{step}")


def reshard_dcp_to_three():
    state = sharded_state(trained=False)
    dcp.load(state, checkpoint_id="dcp-2")
    dcp.save(state, checkpoint_id="dcp-3")


def write_zero(name, stage, bf16=False, options=()):
    model = Net()
    buckets = {"reduce_bucket_size": 1000, "allgather_bucket_size": 1000}
    config = {
        "train_micro_batch_size_per_gpu": 8,
        "zero_optimization": {"stage": stage, **buckets, **dict.fromkeys(options, True)},
        "bf16": {"enabled": bf16},
        "scheduler": {"type": "WarmupLR", "params": {"warmup_num_steps": 10, "warmup_min_lr": 0.0005}},
    }
    # Below stage 3, DeepSpeed can gather the moments of only one parameter group.
    optimizer = torch.optim.AdamW(model.parameters()) if stage == 1 else adam(model)
    engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)
    for step in (1, 2):
        engine.backward(engine(torch.arange(8)))
        engine.step()
        engine.save_checkpoint(name, f"global_step{step}")
    if name in ("zero1", "zero3"):
        trained = {key: weight for key, weight in model.named_parameters() if weight.requires_grad}
        moments = {
            key: {slot: safe_get_full_optimizer_state(weight, slot) for slot in ("exp_avg", "exp_avg_sq")}
            for key, weight in trained.items()
        }
        weights = {key: safe_get_full_fp32_param(weight) for key, weight in trained.items()}
        torch.save({"model": weights, "optimizer": {"state": moments}}, f"{name}-gathered-{dist.get_rank()}.pt")


def convert_zero(name):
    zero_to_fp32.convert_zero_checkpoint_to_fp32_state_dict(name, f"{name}-fp32")
    sys.argv[1:] = [f"--input_folder={name}/global_step2", f"--output_folder={Path(name).resolve()}-universal"]
    sys.argv += ["--inject_missing_state", "--num_extract_workers=1", "--num_merge_workers=1"]
    ds_to_universal.main(ds_to_universal.parse_arguments())


def write_plain():
    model = Net()
    optimizer = adam(model)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 5)
    train(model, optimizer)
    state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": 2}
    torch.save(state, "plain.pt")
    torch.save(state, "legacy.pt", _use_new_zipfile_serialization=False)
    torch.save(model, "module.pt")
    torch.save({"model": model, "optimizer": optimizer}, "objects.pt")
    dcp.save(named_state(model, optimizer) | {"step": 2}, checkpoint_id="dcp-named")
    writer = dcp.FileSystemWriter(
        "dcp-safetensors", serialization_format=dcp.filesystem.SerializationFormat.SAFETENSORS
    )
    dcp.save({key: value.clone() for key, value in model.state_dict().items()}, storage_writer=writer)
    replay = {"scheduler": scheduler.state_dict(), "rng": torch.get_rng_state(), "sampler": {"position": 16}}
    torch.save(state | replay | {"epoch": 0, "best_loss": 0.25}, "complete.pt")
    format_utils.dcp_to_torch_save("dcp-2", "from-dcp.pt")
    format_utils.torch_save_to_dcp("from-dcp.pt", "dcp-again")


def write_hugging_face():
    def trainer_run(model, folder):
        arguments = transformers.TrainingArguments(
            folder, max_steps=2, save_steps=1, logging_steps=1, use_cpu=True, report_to=[], disable_tqdm=True
        )
        rows = [{"input_ids": torch.arange(6) + row, "labels": torch.arange(6) + row} for row in range(16)]
        transformers.Trainer(model, arguments, train_dataset=rows).train()

    sizes = {"vocab_size": 32, "n_positions": 8, "n_embd": 8, "n_layer": 2, "n_head": 2}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))
    trainer_run(model, "trainer")
    model.save_pretrained("hf-single")
    model.save_pretrained("hf-sharded", max_shard_size="3KB")
    torch.save(model.state_dict(), "hf-state-dict.pt")
    lora = peft.get_peft_model(model, peft.LoraConfig(r=2, target_modules=["c_attn"], fan_in_fan_out=True))
    trainer_run(lora, "peft-trainer")
    lora.save_pretrained("peft")


def write_accelerate():
    accelerator, model = accelerate.Accelerator(cpu=True), Net()
    optimizer = adam(model)
    model, optimizer, _ = accelerator.prepare(model, optimizer, torch.optim.lr_scheduler.StepLR(optimizer, 5))
    train(model, optimizer)
    accelerator.save_state("accelerate")


class Lit(lightning.LightningModule):
    def __init__(self, width=7):
        super().__init__()
        self.save_hyperparameters()
        self.net = Net()

    def training_step(self, batch):
        return self.net(batch)

    def configure_optimizers(self):
        optimizer = adam(self)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 5)]


def write_lightning():
    trainer = lightning.Trainer(max_steps=2, logger=False, enable_progress_bar=False, accelerator="cpu")
    trainer.fit(Lit(), torch.utils.data.DataLoader(list(range(8)) * 4, batch_size=8))
    trainer.save_checkpoint("lightning.ckpt")


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    on_ranks(2, write_dcp_on_two)
    on_ranks(3, write_even_dcp)
    on_ranks(3, reshard_dcp_to_three)
    for zero in (("zero0", 0, True), ("zero1", 1), ("zero2", 2, True), ("zero3", 3)):
        on_ranks(2, write_zero, *zero)
    on_ranks(3, write_zero, "zero-elastic", 2, False, ["elastic_checkpoint"])
    on_ranks(2, write_zero, "zero-round-robin", 2, False, ["round_robin_gradients"])
    for name in ("zero1", "zero2", "zero3", "zero-round-robin"):
        convert_zero(name)
    write_plain()
    write_hugging_face()
    write_accelerate()
    write_lightning()
