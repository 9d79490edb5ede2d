"""What the sandbox's jobs share: rows of counting to learn from, and a curriculum that makes them harder."""

import torch

VOCABULARY, LENGTH, BATCH, WARM_UP, STEPS = 16, 24, 4, 8, 24
ROWS = (torch.arange(WARM_UP * BATCH)[:, None] * 5 + torch.arange(LENGTH)) % (VOCABULARY - 1) + 1


class Curriculum:
    """After the warm-up it blanks one more token of each row at every step. No checkpoint holds that count."""

    def __init__(self) -> None:
        self.blanks = 0

    def harder(self, tokens: torch.Tensor, step: int) -> torch.Tensor:
        self.blanks += step >= WARM_UP
        return tokens * (torch.arange(LENGTH) >= self.blanks)
