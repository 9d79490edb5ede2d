import torch


class Curriculum:
    """Shared by every task, so never instantiated."""

    lengths = (2, 3, 4, 6, 8)
    pass_mark = 0.6
    lesson = 0

    @classmethod
    def grade(cls, relative_error):
        if relative_error < cls.pass_mark:
            cls.lesson = min(cls.lesson + 1, len(cls.lengths) - 1)


def exercise(number):
    source = torch.Generator().manual_seed(number)
    terms = torch.rand(12, Curriculum.lengths[Curriculum.lesson], 1, generator=source)
    return terms, terms.sum(1)
