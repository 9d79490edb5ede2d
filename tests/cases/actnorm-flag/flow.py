import torch
from torch import nn


class ActNorm(nn.Module):
    """An affine map that starts out by standardising the first batch that it sees."""

    def __init__(self, size):
        super().__init__()
        self.shift = nn.Parameter(torch.zeros(size))
        self.log_scale = nn.Parameter(torch.zeros(size))
        self.calibrated = False

    def forward(self, x):
        if not self.calibrated:
            with torch.no_grad():
                self.shift.copy_(-x.mean(0))
                self.log_scale.copy_(-x.std(0).log())
            self.calibrated = True
        return (x + self.shift) * self.log_scale.exp(), self.log_scale.sum()


class ActNormV2(ActNorm):
    def get_extra_state(self):
        return self.calibrated

    def set_extra_state(self, state):
        self.calibrated = state


class Coupling(nn.Module):
    def __init__(self, size):
        super().__init__()
        self.offset = nn.Sequential(nn.Linear(size // 2, 8), nn.ELU(), nn.Linear(8, size // 2))

    def forward(self, x):
        left, right = x.chunk(2, dim=1)
        return torch.cat([right + self.offset(left), left], dim=1), 0.0


class Flow(nn.ModuleList):
    def __init__(self, size, arch):
        norm = {"c": ActNormV2, "d": ActNorm}[arch]
        super().__init__([norm(size), Coupling(size), norm(size), Coupling(size)])

    def forward(self, x):
        log_det = 0.0
        for layer in self:
            x, change = layer(x)
            log_det = log_det + change
        return 0.5 * x.square().sum(1).mean() - log_det
