"""The observer that records the steps which a job reports through `samerun.adapt`. Each is one pass."""

import atexit
import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from samerun.probe import fingerprint, observing, stack
from samerun.probe.events import Final, Prints, Update
from samerun.probe.fingerprint import Digest
from samerun.probe.link import link
from samerun.probe.live import values
from samerun.probe.recording import prints
from samerun.probe.recording.journal import journal
from samerun.probe.recording.prints import Digests


class BadReport(Exception):
    pass


@dataclass
class _Input:
    state: dict[str, Prints]
    batch: Digests
    rows: list[Digest]
    rng: dict[str, int]
    spine: list[str]
    weights: list[float]


class ReportRecorder(observing.Observer):
    def __init__(self) -> None:
        self.input: _Input | None = None
        self.output: dict[str, Prints] = {}
        self.is_introduced = self.has_moved = False

    def save_reported(self, wait: Callable[[], object]) -> None:
        journal.background_saves.append(wait)

    def input_reported(self, parameters: object, optimizer: object, batch: object) -> None:
        self.input = None
        samples, weights = values.pieces(batch, "batch"), values.pieces(parameters, "parameters")
        rows = next(filter(None, map(fingerprint.rows, _arrays(samples))), [])
        sample = prints.sample(_arrays(weights))
        state = _state(weights, optimizer)
        self.input = _Input(state, _digests(samples), rows, fingerprint.rng_streams(), stack.spine(), sample)

    def output_reported(self, parameters: object, optimizer: object, loss: object) -> None:
        given, self.input = self.input, None
        if given is None:
            raise BadReport("end_step() follows no begin_step() that could be recorded.")
        weights, losses = values.pieces(parameters, "parameters"), values.pieces(loss, "loss")
        self.output = _state(weights, optimizer)
        moved = self.output["parameters"] != given.state["parameters"]
        self.has_moved |= moved
        if not self.is_introduced:
            self.is_introduced = True
            journal.introduce(_arrays(weights), {type(leaf).__module__ for _, leaf in values.leaves(parameters)})
            atexit.register(self._at_exit, os.getpid())
        together = {"loss": fingerprint.combined([*_digests(losses).values()])} if losses else {}
        journal.record_pass(
            {"parameters": given.state.pop("parameters")} | prints.pack({"batch": given.batch, "loss": together}),
            loss=_mean(next(iter(losses.values()), None)),
            rows=given.rows,
            rng=given.rng,
            rng_now=fingerprint.rng_streams(),
            spine=given.spine,
            forward=0,
            weights=given.weights,
            before_survey=self._doubt_if_still,
        )
        journal.step += 1
        link.emit(Update(journal.step, moved, [], given.state))

    def _doubt_if_still(self) -> None:
        """A stale variable would be the same in every run, whatever the training did."""
        if link.plan.survey_first and not self.has_moved:
            link.blind(BadReport("No step changed the parameters given to begin_step() and end_step()."))

    def _at_exit(self, pid: int) -> None:
        if pid == os.getpid():
            self._doubt_if_still()
            link.emit(Final(self.output))


def _state(parameters: dict[str, Any], optimizer: object) -> dict[str, Prints]:
    if not parameters:
        raise BadReport("The reported parameters hold nothing.")
    # A count is the same whether it is held as an int or as an array.
    moments = {
        name: piece.item() if fingerprint.is_numpy(piece) and not piece.ndim else piece
        for name, piece in values.pieces(optimizer, "optimizer").items()
    }
    return prints.pack({"parameters": _digests(parameters), "optimizer": _digests(moments)})


def _arrays(pieces: dict[str, Any]) -> list[fingerprint.Array]:
    return list(filter(values.is_array, pieces.values()))


def _digests(pieces: dict[str, Any]) -> Digests:
    digests = prints.of_tensors({name: piece for name, piece in pieces.items() if values.is_array(piece)})
    for name in (name for name in pieces if name not in digests):
        try:
            digests[name] = values.Encoded(pieces[name], records=True).digest()
        except values.NotPlain:
            raise BadReport(
                f"{name} is a {type(pieces[name]).__name__}: register that type, or leave it out."
            ) from None
    return digests


def _mean(loss: Any) -> float:
    if fingerprint.is_tensor(loss):
        return float(fingerprint.local(loss).detach().real.double().mean())
    if values.is_array(loss):
        return float(loss.real.astype(float).mean())
    return float(loss) if isinstance(loss, int | float) else math.nan
