"""Follows a job's saves and its load, to capture a repair's state at the one and put it back after the other."""

import atexit
import copy
import json
import os
import sys
import threading
from types import FrameType
from typing import Any

from samerun.errors import Exit, SamerunError
from samerun.probe import files, fingerprint, imports, observing, seams, stack
from samerun.probe.actions import RepairFile, RestoreLoader, RestoreState, ShiftCounter
from samerun.probe.live import paths
from samerun.probe.live.parts import State
from samerun.probe.naming import family
from samerun.probe.repairs import sidecar
from samerun.text import printable

_NEWS = "samerun-save"


class Keeper(observing.Observer):
    def __init__(self, repair: RepairFile) -> None:
        self.repair = repair
        self.restores = [action for action in repair.actions if isinstance(action, RestoreState)]
        self.shifts = [action for action in repair.actions if isinstance(action, ShiftCounter)]
        self.loaders = None
        if RestoreLoader() in repair.actions:
            from samerun.probe.repairs.loaders import Loaders

            self.loaders = Loaders()
        self.needs_sidecar = bool(self.restores or self.loaders)
        self.seam = self.restores[0].seam if self.restores else "forward"
        self.state = State(repair.models)
        self.lines = set(repair.lines)
        self.tracer = seams.Tracer(repair.spine, self._line_reached)
        self.owner = os.getpid(), threading.get_ident()
        self.passes = self.calls = 0

        self.saving: dict[str, list[str]] = {}
        """Checkpoints that still lack their sidecar, with the files that this rank wrote in each."""
        self.captured: dict[str, Any] = {}
        self.loaded: str | None = None
        self.due: dict[str, Any] | SamerunError | None = None
        self.due_shifts: list[ShiftCounter] = []
        atexit.register(self._at_exit)
        if self.needs_sidecar:
            imports.after(
                "torch", lambda torch: observing.wrap(torch.optim.Optimizer, "load_state_dict", self._optimizer_loaded)
            )

    def file_used(self, action: files.Action, path: str) -> None:
        checkpoint = self._checkpoint_of(path)
        if checkpoint is None or self.owner != (os.getpid(), threading.get_ident()):
            return
        if action == "write" and self.needs_sidecar and (self.passes or self.loaded):
            self._save_seen(checkpoint, path)
        elif action == "read" and not self.passes and not self.saving and os.path.exists(path):
            self._load_seen(checkpoint)

    def _checkpoint_of(self, path: str) -> str | None:
        if ".samerun-" in os.path.basename(path):
            return None
        folder = os.path.dirname(path)
        for candidate in (path, folder, os.path.dirname(folder)) if self.repair.is_folder else (path,):
            if family(os.path.basename(candidate)) in self.repair.checkpoints:
                return candidate
        return None

    def _save_seen(self, checkpoint: str, path: str) -> None:
        self._stop_if_refused()
        if not self.saving:
            if isinstance(self.due, dict):  # It saves again before it has been given its state back.
                self.captured = self.due
            else:
                steady = (action for action in self.restores if action.steady or action.seam == "load")
                self.captured = {"state": self._capture(steady), "loader": self.loaders and self.loaders.position()}
        self.saving.setdefault(checkpoint, []).append(path)
        if self.seam == "line":
            self.tracer.start()
        elif observing.rank_and_world_size()[1] > 1:  # Another rank may write nothing, and not know of the save.
            _store().set(_NEWS, json.dumps([self.passes, list(self.saving)]))

    def _capture(self, actions: Any) -> dict[int, Any]:
        return {self.restores.index(action): _copied(self.state.read(action.slot)) for action in actions}

    def _load_seen(self, checkpoint: str) -> None:
        if checkpoint != self.loaded and self.needs_sidecar:
            # A job may open a checkpoint only to pass it over, so a fault counts only once it trains on.
            try:
                self.due = sidecar.read(checkpoint, observing.rank_and_world_size()[0])
                if self.loaders:
                    self.loaders.restore(self.due["loader"])
            except SamerunError as error:
                self.due = error
        self.loaded, self.due_shifts = checkpoint, list(self.shifts)
        self.tracer.start()

    def _optimizer_loaded(self, original: Any, optimizer: Any, state: dict[str, Any]) -> None:
        if state["state"] and not self.passes and self.loaded is None:
            names = " or ".join(self.repair.checkpoints)
            problem = f"The job resumes from a file that is not named like {names}, and so has no sidecar."
            self.due = SamerunError("sidecar-missing", problem, "Resume from such a checkpoint, under its own name.")
        original(optimizer, state)

    def _line_reached(self, frame: FrameType) -> None:
        for shift in self.due_shifts:
            if (stack.code_id(frame.f_code), frame.f_lineno) == (shift.function, shift.line):
                paths.bind(shift.slot.path, paths.follow(shift.slot.path) + shift.by)
                self.due_shifts.remove(shift)
        line = seams.line_id(frame)
        if line in self.lines and self.seam != "forward":
            if isinstance(self.due, dict) and line == (self.due["line"] or self.repair.usual_line):
                self._restore()
            if self.saving and self.seam == "line":
                self._write_sidecars(line)
        if not (self.due or self.saving or self.due_shifts):
            self.tracer.stop()

    def call_begins(self, callee: object, args: list[Any], kwargs: dict[str, Any]) -> None:
        if observing.call_may_train():
            if self.calls == self.repair.forward:
                self._reach_forward()
            self.calls += 1

    def _reach_forward(self) -> None:
        if self.due and self.seam == "forward":
            self._restore()
        if self.passes and not self.saving and self.seam == "forward" and observing.rank_and_world_size()[1] > 1:
            self._hear_of_save()
        if self.saving:
            self._write_sidecars(None)

    def _hear_of_save(self) -> None:
        if self.needs_sidecar and _store().check([_NEWS]):
            passes, checkpoints = json.loads(_store().get(_NEWS))
            if passes == self.passes:
                self.saving = {checkpoint: [checkpoint] for checkpoint in checkpoints}
                self.captured = {"state": {}, "loader": self.loaders and self.loaders.position()}

    def backward_begins(self, losses: tuple[Any, ...], inputs: tuple[Any, ...] | None) -> None:
        if self.repair.forward < 0:
            self._reach_forward()
        self._stop_if_refused()
        if self.due or self.due_shifts:
            problem = "The resume never reached the line at which its repair applies."
            _stop(SamerunError("repair-misfit", problem, "Run `samerun check --repair` again for this command."))
        self.tracer.stop()
        self.passes, self.calls = self.passes + 1, 0
        if self.loaders:
            self.loaders.pass_begins()

    def _stop_if_refused(self) -> None:
        if isinstance(self.due, SamerunError):
            _stop(self.due)

    def _restore(self) -> None:
        if isinstance(self.due, dict):
            self.state.write_all((self.restores[number].slot, value) for number, value in self.due["state"].items())
            self.due = None

    def _write_sidecars(self, line: str | None) -> None:
        saving, self.saving = self.saving, {}
        missing = (action for number, action in enumerate(self.restores) if number not in self.captured["state"])
        contents = self.captured | {"state": self.captured["state"] | self._capture(missing), "line": line}
        for checkpoint, parts in saving.items():
            if os.path.exists(checkpoint):
                sidecar.write(checkpoint, observing.rank_and_world_size()[0], parts, contents)
        self.captured = {}

    def _at_exit(self) -> None:
        """A job that saves and then stops, as on preemption, never reaches the seam."""
        self._stop_if_refused()
        if self.saving and self.owner[0] == os.getpid() and len(self.captured["state"]) == len(self.restores):
            self._write_sidecars(None)


def _copied(value: Any) -> Any:
    if fingerprint.is_tensor(value):
        return value.detach().clone()
    if type(value) is dict:
        return {key: _copied(item) for key, item in value.items()}
    return copy.deepcopy(value)


def _store() -> Any:
    return sys.modules["torch.distributed.distributed_c10d"]._get_default_store()


def _stop(error: SamerunError) -> None:
    print(printable(f"samerun: {error}"), file=sys.stderr, flush=True)
    os._exit(Exit.COULD_NOT_RUN)
