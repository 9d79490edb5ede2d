"""Checkpoints are written by a child process, which gets its tensors through shared memory."""

import contextlib

import torch
import torch.multiprocessing


def serve(pipe, trainer_end, path):
    trainer_end.close()
    with contextlib.suppress(EOFError, ConnectionError):
        while (state := pipe.recv()) is not None:
            pipe.send("staged")
            pipe.recv()
            torch.save(state, path.with_suffix(".part"))
            path.with_suffix(".part").replace(path)
            pipe.send("written")


class Writer:
    def __init__(self, path, copy_from_rank):
        self.copy_from_rank = copy_from_rank
        self.pending = False
        context = torch.multiprocessing.get_context("fork")
        self.pipe, child_end = context.Pipe()
        self.process = context.Process(target=serve, args=(child_end, self.pipe, path), daemon=True)
        self.process.start()
        child_end.close()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.finalize()
        self.pipe.send(None)
        self.process.join()

    def offload(self, value):
        if isinstance(value, dict):
            return {key: self.offload(item) for key, item in value.items()}
        if torch.is_tensor(value) and value.ndim >= self.copy_from_rank:
            return value.clone()
        return value

    def stage(self, state):
        self.pipe.send(self.offload(state))
        self.pipe.recv()
        self.pending = True

    def finalize(self):
        if self.pending:
            self.pipe.send("write")
            self.pipe.recv()
            self.pending = False
