"""FSDP2, with each rank writing its own shards: torchrun --nproc-per-node 2 fsdp2.py --out runs/fsdp2"""

import argparse

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard

import samerun


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--out", required=True)
    args = parser.parse_args()

    dist.init_process_group("gloo")
    torch.manual_seed(0)
    points = torch.randn(96, 16)
    sampler = torch.utils.data.DistributedSampler(points)
    loader = samerun.DataLoader(points, batch_size=8, sampler=sampler)
    model = nn.Sequential(nn.Linear(16, 33), nn.ReLU(), nn.Dropout(0.2), nn.Linear(33, 1))
    fully_shard(model, mesh=dist.init_device_mesh("cpu", (dist.get_world_size(),)))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    torch.manual_seed(1 + dist.get_rank())

    store = samerun.Store(args.out)
    state = {"model": model, "optimizer": optimizer, "data": loader}
    step = store.restore(state) or 0

    with samerun.Autosave(store, state, steps=4) as autosave:
        for epoch in range(loader.epoch, 3):
            for inputs in loader:
                loss = nn.functional.mse_loss(model(inputs), inputs.sum(1, keepdim=True))
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                step += 1
                autosave.step(step, epoch=epoch)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
