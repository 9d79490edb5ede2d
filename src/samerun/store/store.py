"""`samerun.Store`: saves and restores training state."""

import contextlib
import functools
import math
import numbers
import os
import secrets
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any, Literal, get_args

import torch

from samerun.collector import collector_paused
from samerun.errors import SamerunError
from samerun.store import environment, tensors
from samerun.store.backend import CHECKPOINTS, DATA
from samerun.store.background import Background
from samerun.store.capture import Snapshot, capture, check_state
from samerun.store.catalog import Phase, Which, next_id, now
from samerun.store.codec import Encoder, unsupported
from samerun.store.keeper import Keeper
from samerun.store.manifest import Algorithm, Capability, Manifest, Metric, Versions
from samerun.store.memory import wait_for_gpus
from samerun.store.problems import Damaged, warn
from samerun.store.ranks import Ranks
from samerun.store.restoring import Restore
from samerun.store.retention import Retention
from samerun.store.saving import Save

ReadBack = Literal["none", "reused", "all"]


def _check_choice(name: str, value: object, choices: Any) -> None:
    if value not in get_args(choices):
        raise SamerunError("bad-argument", f"{name} is one of {', '.join(get_args(choices))}; not {value!r}.")


class Store(Keeper):
    """The checkpoints of one run, in a folder or under a URL. docs/store.md describes the options.

    In a distributed job, every rank makes the same calls to `save`, `save_if_better` and `restore`.
    """

    def __init__(
        self,
        location: str | os.PathLike[str],
        *,
        run: str | None = None,
        config: Mapping[str, Any] | None = None,
        architecture: str | None = None,
        dataset: str | None = None,
        preprocessing: str | None = None,
        libraries: Mapping[str, environment.Closeness] | None = None,
        retention: Retention | None = None,
        quota: float | None = None,
        key: object = None,
        algorithm: Algorithm = "blake3",
        read_back: ReadBack = "reused",
        allow_secrets: Sequence[str] = (),
        distributed: bool = True,
        storage_options: Mapping[str, Any] | None = None,
        on_phase: Callable[[Phase, int], object] = lambda phase, step: None,
    ) -> None:
        super().__init__(location, run=run, key=key, storage_options=storage_options, on_phase=on_phase)
        for name, value, kind in (
            ("config", config, Mapping),
            ("retention", retention, Retention),
            ("quota", quota, numbers.Number),
        ):
            if value is not None and not isinstance(value, kind):
                raise SamerunError("bad-argument", f"{name} must be a {kind.__name__}, not {type(value).__name__}.")
        _check_choice("algorithm", algorithm, Algorithm)
        _check_choice("read_back", read_back, ReadBack)
        self._libraries = dict(libraries or {})
        for library, closeness in self._libraries.items():
            _check_choice(f"The policy for {library}", closeness, environment.Closeness)
            if environment.version_of(library) == "not installed":
                raise SamerunError("bad-argument", f"The policy names {library}, which is not installed.")
        self._allowed = [allow_secrets] if isinstance(allow_secrets, str) else list(allow_secrets)
        labels = [None if it is None else str(it) for it in (architecture, dataset, preprocessing)]
        encoder = Encoder(self._allowed)
        self._versions = Versions(*encoder.plain(labels, "versions"))
        self._config = encoder.plain(dict(config or {}), "config")
        if encoder.tensors:
            raise unsupported(next(iter(encoder.tensors)), "a tensor in the configuration")
        self._retention, self._quota, self.distributed = retention, quota, distributed
        self._algorithm, self._read_back = algorithm, read_back
        self._background = Background()
        self._seen = self._newest_id()  # anything newer was written by someone else
        self._parent: Manifest | None = None
        self._half_loaded = False

    @functools.cached_property
    def _ranks(self) -> Ranks:
        return Ranks(self.distributed)

    @collector_paused()
    def save(
        self,
        step: int,
        state: Mapping[str, Any],
        *,
        epoch: float | None = None,
        metrics: Mapping[str, Metric] | None = None,
        capability: Capability = "training_state",
        wait: bool = True,
    ) -> None:
        """Save a checkpoint, durable on return. With `wait=False`, copy the state and save it meanwhile."""
        self.wait()

        def take() -> Snapshot:
            self._check_save(step, metrics or {}, capability)
            self._enter("capturing", step)
            trees, parts = capture(state, self._algorithm, self._allowed, capability != "weights_only")
            wait_for_gpus(part.tensor for part in parts)
            return Snapshot(trees, parts if wait else self._background.copy(parts))

        try:
            snapshot = self._ranks.privately(take)
        except Exception:
            self._enter("failed", step)
            raise
        devices = {part.record.device for part in snapshot.parts}
        manifest = Manifest(
            id="",
            run="",
            parent=self._parent.id if self._parent else None,
            step=int(step),
            epoch=None if epoch is None else float(epoch),
            time=now(),
            capability=capability,
            signer=self.signer.name if self.signer else None,
            config=self._config,
            versions=self._versions,
            metrics=dict(metrics or {}),
            environment=environment.describe(self._libraries, self._ranks.size, devices),
            algorithm=self._algorithm,
            state={},
            files={},
            objects=[],
        )
        if wait:
            self._commit(manifest, snapshot)
        else:
            self._background.start(step, lambda: self._commit(manifest, snapshot))

    def save_if_better(self, step: int, state: Mapping[str, Any], name: str, metric: Metric, **how: Any) -> bool:
        """Save if no checkpoint has as good a value of this metric under the same protocol."""
        self.wait()

        def beats_best() -> Metric | None:
            best = self.best(name, metric.protocol)
            return metric if metric.cost < (best.metrics[name].cost if best else math.inf) else None

        if better := self._ranks.first(beats_best):
            self.save(step, state, metrics={**how.pop("metrics", {}), name: better}, **how)
        return better is not None

    def wait(self, block: bool = True) -> None:
        """Wait for the background save, and raise if it failed. Without `block`, only do the second."""
        if block:
            self._background.join()
        self._background.raise_failure()

    @collector_paused()
    def restore(
        self,
        state: MutableMapping[str, Any],
        checkpoint: Which = None,
        *,
        partial: bool = False,
        weights_only: bool = False,
    ) -> int | None:
        """Load the newest sound checkpoint into `state`, and return its step. None if the store is empty.

        A `checkpoint` named by step or id has no fallback. `partial` skips the saved entries that `state`
        does not name. `weights_only` does too, and leaves the RNGs and the run's lineage alone.
        """
        check_state(state)
        self.wait()
        ranks = self._ranks
        restore = Restore(ranks, state, partial or weights_only, rngs=not weights_only)

        def attempt(name: str) -> Manifest:
            reader = ranks.privately(lambda: self._open(name))
            manifest = reader.manifest
            self._enter("restoring", manifest.step)
            environment.check_versions(manifest, self._versions, weights_only)
            if not weights_only:
                ranks.each(lambda: environment.check_resumable(manifest, self._libraries, ranks.size))
            restore.attempt(reader)
            return manifest

        newest = self._newest_id()
        ranks.first(lambda: self._report_unpublished(newest))
        try:
            if checkpoint is None:
                manifest = self._first_sound(attempt, lambda: ranks.first(self.checkpoints))
            else:
                with self._naming(name := ranks.first(lambda: self.find(checkpoint).id)):
                    manifest = attempt(name)
        except BaseException as error:
            if restore.half_loaded:
                self._half_loaded = True
                restore.spoil()
                error.add_note("The state was partly overwritten, so its tensors are now set to NaN.")
            raise
        if manifest is None:
            return None
        self._half_loaded = False
        if not weights_only:
            self._parent, self._seen = manifest, max(newest, manifest.id)
        self._enter("resumed", manifest.step)
        return manifest.step

    def read(self, tensor: str, rows: slice = slice(None), checkpoint: Which = None) -> torch.Tensor:
        """Some rows of one tensor, such as "model/0.weight". Only the chunks read are verified."""
        with self._opened(checkpoint) as reader:
            return tensors.read_rows(reader, tensor, rows)

    def _check_save(self, step: int, metrics: Mapping[str, Metric], capability: Capability) -> None:
        if self._half_loaded:
            raise SamerunError("half-loaded", "The last restore failed midway, so the state is not saved.")
        if not isinstance(step, numbers.Integral) or isinstance(step, bool) or step < 0:
            raise SamerunError("bad-argument", f"The step must be a whole number from 0 up, not {step!r:.30}.")
        _check_choice("capability", capability, Capability)
        for name, metric in metrics.items():
            if not isinstance(metric, Metric) or not isinstance(name, str):
                raise SamerunError("bad-argument", f"Give the metric {name} as samerun.Metric(value, protocol).")
            Encoder(self._allowed).plain(metric.protocol, f"metrics/{name}/protocol")

    def _commit(self, manifest: Manifest, snapshot: Snapshot) -> None:
        ranks, step = self._ranks, manifest.step
        phases: list[Phase] = ["capturing"]

        def enter(phase: Phase) -> None:
            phases.append(phase)
            self._enter(phase, step)

        with contextlib.ExitStack() as lock:
            ranks.first(lambda: lock.enter_context(self.backend.lock()))
            if len(steps := set(ranks.each(lambda: step))) > 1:
                raise SamerunError("bad-argument", f"The ranks are saving different steps: {sorted(steps)}.")
            manifest.id, manifest.run = ranks.first(lambda: self._begin(step))
            base = self._parent or ranks.privately(self._newest_manifest)
            self._check_can_sign(base)
            save = Save(self.backend, ranks, manifest, enter)
            try:
                length = save.plan(snapshot, base, self._read_back != "none")
                ranks.first(lambda: self._make_room(length, manifest))
                save.write()
                save.verify(self._read_back == "all")
                ranks.first(self._check_sole_writer)
            except BaseException as error:
                save.discard()
                self._record_failure(manifest, phases[-1], error)
                raise
            # From here on the files stay whatever happens, since the manifest may have landed.
            self._seen = manifest.id
            try:
                ranks.first(lambda: self._publish(manifest))
            except BaseException as error:
                self._record_failure(manifest, "publishing", error)
                raise
            self._parent = manifest
            enter("available")
            ranks.first(lambda: self._apply_retention(manifest.id))

    def _begin(self, step: int) -> tuple[str, str]:
        """Check that a save of this step continues the run. Returns its id, and the run's."""
        newest = self._check_sole_writer()
        if self._parent and step < self._parent.step:
            problem = f"Step {step} comes before step {self._parent.step}, which this run has reached."
            raise SamerunError("step-order", problem, "To go back, restore an earlier checkpoint first.")
        if not self._parent and newest and step <= (reached := self.find().step):
            problem = f"{self.backend.location} has reached step {reached}, and this run did not restore it."
            raise SamerunError("step-order", problem, "Call restore() first, or use another folder.")
        return next_id(newest, step), min(self._known_runs(), default=secrets.token_hex(8))

    def _check_sole_writer(self) -> str:
        if (newest := self._newest_id()) > self._seen:
            raise SamerunError(
                "second-writer",
                f"{newest} was added to {self.backend.location} since this run last saved or restored.",
                "Stop the other job. After a rollback, call restore() before saving again.",
            )
        return newest

    def _newest_manifest(self) -> Manifest | None:
        with contextlib.suppress(Damaged):
            return self._open(newest).manifest if (newest := self._newest_id()) else None
        return None

    def _make_room(self, length: int, manifest: Manifest) -> None:
        def used() -> int:
            paths = [f"{folder}/{name}" for folder in (DATA, CHECKPOINTS) for name in self.backend.names(folder)]
            return sum(map(self.backend.size, paths))

        if self._quota is None or used() + length <= self._quota:
            return
        self._prune(self._retention, reused=manifest.files)
        if (taken := used()) + length > self._quota:
            raise SamerunError(
                "quota",
                f"This save needs {length:,} bytes, and {taken:,} of {self._quota:,.0f} are in use.",
                "Raise the quota, or keep fewer checkpoints.",
            )

    def _apply_retention(self, saved: str) -> None:
        try:
            if self._retention:
                self._prune(self._retention, sound=saved)
        except (SamerunError, OSError) as error:
            warn("prune-failed", f"{saved} is saved, but older checkpoints were not pruned: {error}")

    def _record_failure(self, manifest: Manifest, phase: str, error: BaseException) -> None:
        if self._ranks.rank == 0:
            with contextlib.suppress(OSError):  # a full disk has no room for the record either
                self._mark(manifest.id, "failed", step=manifest.step, phase=phase, error=str(error) or repr(error))
        self._enter("failed", manifest.step)
