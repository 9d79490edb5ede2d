"""The scratch folder in which all of a job's runs take place, always at the same paths."""

import contextlib
import itertools
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Self

import msgspec
import psutil

from samerun.errors import SamerunError
from samerun.jobs import confine, environment, janitor, mirror
from samerun.jobs.calls import Places
from samerun.jobs.cluster import Cluster
from samerun.jobs.job import Job, filled, placeholders
from samerun.jobs.snapshots import Tree
from samerun.probe import ENTER_VARIABLE, HOME_VARIABLE, RUN_VARIABLE, SCRATCH_VARIABLE, hosts
from samerun.probe.plan import Plan

CONFIG_SUFFIXES = (".yaml", ".yml", ".json", ".jsonnet", ".toml", ".ini", ".cfg", ".conf", ".gin", ".env", ".args")
MAX_CONFIG_BYTES = 1 << 20


class Workspace:
    tree: Tree

    def __init__(self, job: Job) -> None:
        self.job = job
        self.origin = job.folder.resolve()
        self.scratch = Path(tempfile.gettempdir()).resolve() / f"samerun-{os.urandom(5).hex()}"
        self.short = janitor.short_name(str(self.scratch))
        self.files = self.scratch / "files"
        self.logs = self.scratch / "logs"
        self.root, self.dir = self.files / "root", self.files / "dir"
        self.folder = mirror.stand_in(self.root, self.origin)
        self.hidden: set[Path] = set()
        """The user's files and folders that the job does not see."""
        self.trace: Callable[[], None] | None = None
        """Puts a process that is being launched under a tracer."""
        self._mounts: dict[Path, Path] = {}
        self._diverted: dict[Path, bool] = {}
        """Paths that lead into the workspace, with whether each is a folder."""
        self._numbers = itertools.count()

    def __enter__(self) -> Self:
        self._janitor = janitor.Janitor()
        self.processes = Cluster(self.short, strangers=psutil.pids())
        confine.adopt_orphans(True)
        try:
            self._janitor.own(str(self.scratch))
            self.scratch.mkdir(mode=0o700)
            if self.short != str(self.scratch):
                self._link(Path(self.short), self.scratch)
            for name in ("hosts", "logs", "runs", "tmp"):
                (self.scratch / name).mkdir()
            self._caches = environment.caches()
            for output in self.job.outputs:
                self._take_over(output)
            self.reset()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._janitor.clean(self.processes)
        confine.adopt_orphans(False)

    def reset(self) -> None:
        """Lay out the job's files afresh. Fork servers go too, as they stand in the old folders."""
        self.processes.kill()
        self.processes.reap()
        for name in ("files", "store", "servers"):
            shutil.rmtree(self.scratch / name, ignore_errors=True)
            (self.scratch / name).mkdir()
        self.dir.mkdir()
        mirror.build(self.root, self.origin, self.hidden)
        for real in (*self._mounts, *self._diverted):
            ours = mirror.stand_in(self.root, real)
            (ours if self._diverted.get(real, True) else ours.parent).mkdir(parents=True, exist_ok=True)
        for output in self.job.outputs:
            if (real := Path(os.path.abspath(self.origin / output))).is_dir():
                mirror.stand_in(self.root, real).mkdir(exist_ok=True)
        self._templates = self._find_templates()
        self.tree = Tree(self.files, self.scratch / "store")

    def _take_over(self, output: Path) -> None:
        real = Path(os.path.abspath(self.origin / output))
        if self.origin.is_relative_to(real) or self.scratch.is_relative_to(real):
            raise SamerunError(
                "bad-output",
                f"--output {output} holds the working folder or the temporary one, so it cannot be emptied.",
                "Name the folder that the job's checkpoints go in.",
            )
        if not output.is_absolute():
            self.hidden.add(real)
        elif real.exists():
            self.hidden.add(real)
            self._mounts[real] = mirror.stand_in(self.root, real)
        else:
            self.divert(real, is_folder=True)

    def divert(self, path: Path, is_folder: bool) -> bool:
        """Make a path that does not exist yet lead into the workspace, for as long as that lasts."""
        missing = [part for part in (path, *path.parents) if not os.path.lexists(part)]
        if not missing or not os.access(missing[-1].parent, os.W_OK):
            return False
        self.hidden.add(missing[-1])
        self._diverted[missing[-1]] = is_folder or len(missing) > 1
        self._link(missing[-1], mirror.stand_in(self.root, missing[-1]))
        return True

    def _link(self, link: Path, target: Path) -> None:
        self._janitor.own(str(link))
        link.symlink_to(target)

    def _find_templates(self) -> dict[Path, str]:
        """Config files with placeholders: those that a command names, or any if no command holds `{dir}`."""
        words = (*self.job.command, *self.job.resuming)
        pieces = {piece for word in words for piece in re.split(r"[=\s@]", word)} | set(words)
        named = [Path(os.path.abspath(self.origin / piece)) for piece in pieces if piece.endswith(CONFIG_SUFFIXES)]
        templates = self._with_placeholders(named)
        if "dir" not in placeholders(" ".join((*words, *templates.values()))):
            copied = (Path(folder, name) for folder, _, names in os.walk(self.folder) for name in names)
            configs = [self.real(path) for path in copied if path.suffix in CONFIG_SUFFIXES]
            templates |= {p: text for p, text in self._with_placeholders(configs).items() if "{dir}" in text}
        for real in templates:
            mirror.open_up(self.root, real.parent, self.hidden)
        return templates

    @staticmethod
    def _with_placeholders(paths: list[Path]) -> dict[Path, str]:
        small = (path for path in paths if os.path.isfile(path) and path.stat().st_size <= MAX_CONFIG_BYTES)
        texts = {path: path.read_bytes().decode(errors="surrogateescape") for path in small}
        return {path: text for path, text in texts.items() if placeholders(text)}

    def resumes_by_name(self) -> bool:
        return "checkpoint" in placeholders(" ".join((*self.job.resuming, *self._templates.values())))

    def real(self, path: Path) -> Path:
        """What a path under `root` stands in for."""
        return Path(self.origin.anchor) / path.relative_to(self.root)

    @property
    def places(self) -> Places:
        return Places(self.scratch, tuple(self._mounts))

    def name_of(self, path: str) -> str:
        """The name in the tree of a path that the job used."""
        inside = f"{self.files}/"
        return path.removeprefix(inside) if path.startswith(inside) else os.path.relpath(path, self.files)

    def shown(self, name: str) -> str:
        """A name in the tree, as the user would write it."""
        path = self.files / name
        for base in (self.dir, self.folder):
            if path.is_relative_to(base):
                return str(path.relative_to(base))
        return str(self.real(path)) if path.is_relative_to(self.root) else name

    def server_pids(self) -> set[int]:
        return {int(path.read_text() or 0) for path in (self.scratch / "servers").glob("*.pid")}

    def new_folder(self) -> Path:
        folder = Path(self.short, "runs", str(next(self._numbers)))
        folder.mkdir()
        return folder

    def fill_templates(self, values: dict[str, str]) -> None:
        for real, text in self._templates.items():
            ours = mirror.stand_in(self.root, real)
            ours.unlink(missing_ok=True)
            ours.write_bytes(filled(text, values | {"dir": str(self.dir)}).encode(errors="surrogateescape"))

    def launch(
        self,
        words: tuple[str, ...],
        values: dict[str, str],
        plan: Plan,
        variables: dict[str, str],
        run: Path,
        log: Path,
    ) -> subprocess.Popen[bytes]:
        aliases = {str(real): str(mirror.stand_in(self.root, real)) for real in (*self._mounts, *self._diverted)}
        writable = [str(self.files), str(self.scratch), *self._caches, *map(str, self._mounts)]
        plan = msgspec.structs.replace(
            plan, writable=writable, origin=str(self.origin), aliases=aliases, traced=bool(self.trace)
        )
        (run / "plan").write_bytes(msgspec.msgpack.encode(plan))
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("SAMERUN_")}
        inherited["PYTHONPATH"] = self._rehomed(inherited.get("PYTHONPATH", ""))
        own = {SCRATCH_VARIABLE: self.short, RUN_VARIABLE: str(run), "PWD": str(self.folder), **variables}
        own[HOME_VARIABLE] = f"{hosts.host_of()}:{os.getpid()}:{self.scratch}"
        own[ENTER_VARIABLE] = str(run.resolve() / "enter")
        settled = environment.with_probe(inherited) | environment.for_trials(f"{self.short}/tmp") | own
        environment.write_entry(Path(own[ENTER_VARIABLE]), self.folder, settled)
        self.processes.pause_address = str(run / "pause")
        command = [filled(self._rehomed(word), values | {"dir": str(self.dir)}) for word in words]
        with open(log, "wb") as output, _explained(words[0]):
            return subprocess.Popen(
                command,
                cwd=self.folder,
                env=settled,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                preexec_fn=confine.confinement(writable, self._mounts, self.trace),
            )

    def _rehomed(self, text: str) -> str:
        """Point absolute paths into the working folder, and to config files, at their stand-ins."""
        for real in (self.origin, *self._templates):
            if real.parent != real:
                whole = rf"(?<![^=:,\s'\"]){re.escape(str(real))}(?![^/:,\s'\"])"
                text = re.sub(whole, lambda found: f"{self.root}{found[0]}", text)
        return text


@contextlib.contextmanager
def _explained(program: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SamerunError(
            "cannot-start",
            f"Cannot run {program}: {error.strerror}.",
            "Give the command just as you would run it here.",
        ) from error
    except subprocess.SubprocessError as error:
        raise SamerunError(
            "cannot-hide-output",
            "This system does not allow the private mount that hides an existing --output folder from the job.",
            "Have the job write to {dir} or to a relative path, or move that folder away first.",
        ) from error
