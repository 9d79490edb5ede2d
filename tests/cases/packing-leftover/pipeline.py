"""Documents to fixed-size blocks of tokens, as a chain of generators."""

import random

VOCABULARY, END = 24, 0


def documents(position):
    while True:
        author = random.Random(position["document"])
        position["document"] += 1
        yield [author.randrange(1, VOCABULARY) for _ in range(author.randint(9, 30))]


def pack(source, size, leftover):
    for document in source:
        leftover += [*document, END]
        if len(leftover) >= size:
            block = leftover[:size]
            del leftover[:size]
            yield block
