"""A soft actor-critic for a contextual bandit, with a learned entropy temperature."""

import argparse
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import nn
from torch.optim import Adam

ARMS, TARGET_ENTROPY = 4, 0.7


@dataclass
class SoftAgent:
    build: str
    actor: nn.Module = field(default_factory=lambda: nn.Linear(6, ARMS))
    critic: nn.Module = field(default_factory=lambda: nn.Linear(6, ARMS))
    log_alpha: torch.Tensor = field(default_factory=lambda: torch.zeros((), requires_grad=True))
    updates: int = 0

    def __post_init__(self):
        self.optimizers = [
            Adam(self.critic.parameters(), 0.03),
            Adam(self.actor.parameters(), 0.02),
            Adam([self.log_alpha], 0.05),
        ]

    def update(self, context):
        log_p = self.actor(context).log_softmax(1)
        arm = log_p.exp().multinomial(1)
        values = self.critic(context)
        entropy = -(log_p.exp() * log_p).sum(1).mean()
        losses = [
            (values.gather(1, arm) - context.gather(1, arm)).square().mean(),
            -(log_p.exp() * values.detach()).sum(1).mean() - self.log_alpha.detach().exp() * entropy,
            self.log_alpha * (entropy.detach() - TARGET_ENTROPY),
        ]
        for optimizer, loss in zip(self.optimizers, losses, strict=True):
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        self.updates += 1

    def save(self, path):
        parts = [part.state_dict() for part in (self.actor, self.critic, *self.optimizers)]
        torch.save((parts, self.log_alpha, self.updates, torch.get_rng_state()), path)

    def load(self, path):
        parts, log_alpha, self.updates, rng = torch.load(path)
        for part, state in zip((self.actor, self.critic, *self.optimizers), parts, strict=True):
            part.load_state_dict(state)
        if self.build == "k":
            self.log_alpha = log_alpha
        else:
            self.log_alpha.data.copy_(log_alpha)
        torch.set_rng_state(rng)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=Path, required=True)
    parser.add_argument("--build", choices="jk", required=True)
    parser.add_argument("--restore", type=Path)
    args = parser.parse_args()

    torch.manual_seed(6)
    agent = SoftAgent(args.build)
    if args.restore:
        agent.load(args.restore)
    while agent.updates < 28:
        agent.update(torch.randn(16, 6))
        if agent.updates % 8 == 0:
            agent.save(args.models / f"sac_{agent.updates}.pt")
    torch.save(agent.actor.state_dict(), args.models / "final.pt")
