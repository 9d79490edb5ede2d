"""REINFORCE, with one update for each episode."""

import argparse
import pickle
from pathlib import Path

import torch
from envs import Normalized, Puck
from torch.distributions import Categorical


def play(env, policy, seed):
    observation, done = env.reset(seed), False
    log_probs, rewards = [], []
    while not done:
        choice = Categorical(logits=policy(torch.as_tensor(observation, dtype=torch.float32)))
        action = choice.sample()
        observation, reward, done = env.step(action.item())
        log_probs.append(choice.log_prob(action))
        rewards.append(float(reward))
    returns = torch.tensor(rewards).flip(0).cumsum(0).flip(0)
    return -(torch.stack(log_probs) * (returns - returns.mean())).mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--exp-dir", type=Path, required=True)
    parser.add_argument("--setup", type=int, choices=[0, 1], required=True)
    args = parser.parse_args()

    torch.manual_seed(17)
    env = Normalized(Puck())
    policy = torch.nn.Sequential(torch.nn.Linear(2, 8), torch.nn.Tanh(), torch.nn.Linear(8, 3))
    agent = {"policy": policy, "optimizer": torch.optim.Adam(policy.parameters(), 0.01), "episodes": 0}
    archive = args.exp_dir / "agent.pkl"
    if archive.exists():
        with archive.open("rb") as file:
            agent, sampler_state, moments = pickle.load(file)
        torch.set_rng_state(sampler_state)
        env.moments = moments or env.moments

    while agent["episodes"] < 26:
        agent["optimizer"].zero_grad()
        play(env, agent["policy"], seed=agent["episodes"]).backward()
        agent["optimizer"].step()
        agent["episodes"] += 1
        if agent["episodes"] % 6 == 0:
            with archive.open("wb") as file:
                pickle.dump((agent, torch.get_rng_state(), env.moments if args.setup else None), file)
    torch.save(agent["policy"].state_dict(), args.exp_dir / "final.pt")


if __name__ == "__main__":
    main()
