from torch import nn


class Student(nn.Module):
    def __init__(self, width=8):
        super().__init__()
        self.reader = nn.GRU(1, width, batch_first=True)
        self.answer = nn.Linear(width, 1)

    def forward(self, terms):
        return self.answer(self.reader(terms)[1][0])
