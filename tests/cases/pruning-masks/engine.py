"""A training loop that leaves everything but the update to event handlers."""

from collections import defaultdict


class Engine:
    def __init__(self, update):
        self.update = update
        self.iteration = 0
        self.handlers = defaultdict(list)

    def attach(self, hook):
        for event in ("start", "iteration", "save", "load"):
            if handler := getattr(hook, f"on_{event}", None):
                self.handlers[event].append(handler)
        return self

    def fire(self, event, *payload):
        for handler in self.handlers[event]:
            handler(self, *payload)

    def run(self, batches, iterations):
        self.fire("start")
        while self.iteration < iterations:
            self.update(*batches[self.iteration % len(batches)])
            self.iteration += 1
            self.fire("iteration")
