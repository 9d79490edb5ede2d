"""Asynchronous GRPO on a tiny policy, which learns to answer a digit with the four that follow it.

    samerun check --compare samples -- python examples/rl/grpo.py --out {dir} [--generators ray]

Generators run while the trainer trains and saves. A checkpoint holds the groups that they have half finished.
"""

import argparse
import contextlib
import multiprocessing
import os
import site
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch

import samerun
from samerun.rl import RolloutBuffer

DIGITS, LENGTH, GENERATORS = 10, 4, 3


def generate(logits, task):
    """One rollout, which takes its time as an inference server would."""
    chance = np.random.default_rng(task)
    time.sleep(chance.exponential(0.002))
    log_probs = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    tokens = [task[0] % DIGITS]
    for _ in range(LENGTH):
        tokens.append(np.argmax(log_probs[tokens[-1]] + chance.gumbel(size=DIGITS)))
    tokens = np.array(tokens)
    reward = np.mean(tokens[1:] == (tokens[:-1] + 1) % DIGITS)
    return {"tokens": tokens, "log_probs": log_probs[tokens[:-1], tokens[1:]], "reward": reward}


def loss_of(policy, groups):
    """Each rollout's advantage over its group, weighted by a clipped ratio since older weights made it."""
    tokens, old, rewards = (
        torch.tensor(np.array([[rollout[key] for rollout in group.rollouts] for group in groups]))
        for key in ("tokens", "log_probs", "reward")
    )
    advantages = ((rewards - rewards.mean(1, keepdim=True)) / (rewards.std(1, keepdim=True) + 1e-6))[..., None]
    new = policy(tokens[..., :-1]).log_softmax(-1).gather(-1, tokens[..., 1:, None])[..., 0]
    ratios = (new - old).exp()
    return -torch.minimum(ratios * advantages, ratios.clamp(0.8, 1.2) * advantages).mean(), rewards.mean().item()


@contextlib.contextmanager
def in_threads():
    yield [generate] * GENERATORS


@contextlib.contextmanager
def in_processes():
    with ProcessPoolExecutor(GENERATORS, multiprocessing.get_context("fork")) as pool:
        pool.submit(int).result()  # Forks them all, before there is any other thread.
        yield [lambda *work: pool.submit(generate, *work).result()] * GENERATORS


@contextlib.contextmanager
def on_ray():
    with tempfile.TemporaryDirectory() as home:
        # Keep Ray on this machine. Without this file it asks cloud metadata servers where it is, usage stats or not.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        os.environ.update(PYTHONUSERBASE=site.getuserbase(), HOME=home)
        os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
        import ray

        @ray.remote(num_cpus=0)
        class Generator:
            def generate(self, logits, task):
                return generate(logits, task)

        ray.init(address="local", num_cpus=1, include_dashboard=False, object_store_memory=80 << 20)
        try:
            actors = [Generator.remote() for _ in range(GENERATORS)]
            yield [lambda *work, actor=actor: ray.get(actor.generate.remote(*work)) for actor in actors]
        finally:
            ray.shutdown()


PLACES = {"threads": in_threads, "processes": in_processes, "ray": on_ray}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", required=True)
    parser.add_argument("--generators", choices=PLACES, default="threads")
    parser.add_argument("--sampler", choices=["windowed", "weight_fifo", "in_order"], default="weight_fifo")
    parser.add_argument("--prompts", type=int, default=160)
    parser.add_argument("--save-every", type=int, default=10, help="0 never saves")
    options = parser.parse_args()

    policy = torch.nn.Embedding.from_pretrained(torch.zeros(DIGITS, DIGITS), freeze=False)
    optimizer = torch.optim.Adam(policy.parameters(), lr=0.2)
    buffer = RolloutBuffer(group_size=4, groups_per_step=4, sampler=options.sampler, lag=2, prompts=options.prompts)
    store = samerun.Store(options.out, retention=samerun.Retention(last=2))
    state = {"policy": policy, "optimizer": optimizer, "buffer": buffer}
    if store.restore(state):
        print(f"Resumed at step {buffer.version}, with these rollouts of each group in flight: {buffer.held()}")
    published = policy.weight.detach().numpy().copy()

    def keep_generating(generator):
        try:
            while task := buffer.next_task():
                buffer.finish(task, generator(published, tuple(task)))
        except Exception as error:
            buffer.close(error)

    with PLACES[options.generators]() as generators, contextlib.closing(buffer):
        for generator in generators:
            threading.Thread(target=keep_generating, args=[generator], daemon=True).start()
        while groups := buffer.select():
            loss, reward = loss_of(policy, groups)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            published = policy.weight.detach().numpy().copy()
            buffer.advance()
            print(f"step {buffer.version}: reward {reward:.2f} on groups {[group.id for group in groups]}")
            if options.save_every and buffer.version % options.save_every == 0:
                store.save(buffer.version, state)


if __name__ == "__main__":
    main()
