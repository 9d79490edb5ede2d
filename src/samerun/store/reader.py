"""Reads a checkpoint's bytes. Nothing is handed over that was not checked against its digest."""

import contextlib
import errno
from collections.abc import Collection, Iterable, Iterator

from samerun.store.backend import DATA, Backend
from samerun.store.manifest import HASHES, Manifest, Object
from samerun.store.pace import THREADS, run_all
from samerun.store.problems import Damaged

SHORTEST_READ, LONGEST_READ = 1 << 20, 8 << 20

# An object, the number of one of its chunks, the chunk's length, and where to put it (None: nowhere).
Chunk = tuple[Object, int, int, memoryview | None]


@contextlib.contextmanager
def reading(path: str) -> Iterator[None]:
    """Tell damage from an outage: only the first may make a restore give up newer work."""
    try:
        yield
    except FileNotFoundError:
        raise Damaged(problem=f"{path} is missing") from None
    except EOFError:
        raise Damaged(problem=f"{path} is cut short") from None
    except OSError as error:
        # fsspec reports a server's errors as EIO too, but always with the cause attached.
        if error.errno == errno.EIO and error.__cause__ is None:
            raise Damaged(problem=f"the disk cannot read {path}") from None
        raise


class Reader:
    def __init__(self, backend: Backend, manifest: Manifest) -> None:
        self.backend, self.manifest = backend, manifest
        self.once = False  # whether nobody will want these bytes again soon

    def check_lengths(self, names: Iterable[str]) -> None:
        for name in names:
            path, expected = f"{DATA}/{name}", self.manifest.files[name].length
            with reading(path):
                if (length := self.backend.size(path)) != expected:
                    raise Damaged(problem=f"{path} has {length:,} bytes, not {expected:,}")

    def check_files(self, names: Iterable[str]) -> None:
        """Check lengths and headers, but no tensor's bytes."""
        for name in names:
            self.check_lengths([name])
            path, file = f"{DATA}/{name}", self.manifest.files[name]
            header = memoryview(bytearray(min(file.header_length, file.length)))
            with reading(path):
                self.backend.read_into(path, 0, [header])
            if HASHES[self.manifest.algorithm](header).hexdigest() != file.header_digest:
                raise Damaged(problem=f"the header of {path} does not match its digest")

    def verify(self, files: Collection[str] | None = None) -> None:
        """Check every byte that the checkpoint needs, or that it needs from some files."""
        files = self.manifest.files if files is None else files
        self.check_files(files)
        self.fill((item, None) for item in self.manifest.objects if item.file in files)

    def fill(self, wanted: Iterable[tuple[Object, memoryview | None]]) -> None:
        """Read whole objects straight into the given memory."""
        chunks: list[Chunk] = []
        for item, view in sorted(wanted, key=lambda pair: (pair[0].file, pair[0].offset)):
            if len(item.digests) == 1:
                chunks.append((item, 0, item.length, view))
            else:
                chunks += self._chunks(item, range(len(item.digests)), view)
        self._read(chunks)

    def read(self, item: Object, start: int, end: int) -> memoryview:
        """Part of an object. Only the chunks that it touches are read and checked."""
        size = self.manifest.chunk
        numbers = range(start // size, -(-end // size))
        base = numbers.start * size
        view = memoryview(bytearray(min(numbers.stop * size, item.length) - base))
        self._read(list(self._chunks(item, numbers, view)))
        return view[start - base : end - base]

    def _chunks(self, item: Object, numbers: range, view: memoryview | None) -> Iterator[Chunk]:
        size = self.manifest.chunk
        for number in numbers:
            at, length = (number - numbers.start) * size, min(size, item.length - number * size)
            yield item, number, length, None if view is None else view[at : at + length]

    def _read(self, chunks: list[Chunk]) -> None:
        runs: list[list[Chunk]] = []
        file, begin, end = "", 0, 0
        longest = min(LONGEST_READ, max(SHORTEST_READ, sum(chunk[2] for chunk in chunks) // THREADS))
        for chunk in chunks:
            item, number, length, _ = chunk
            offset = item.offset + number * self.manifest.chunk
            if offset != end or item.file != file or end + length - begin > longest:
                runs.append([])
                file, begin = item.file, offset
            runs[-1].append(chunk)
            end = offset + length
        run_all(self._read_run, runs, [chunk[2] for chunk in chunks])

    def _read_run(self, run: list[Chunk]) -> None:
        views = [memoryview(bytearray(length)) if view is None else view for _, _, length, view in run]
        first, number, _, _ = run[0]
        path = f"{DATA}/{first.file}"
        with reading(path):
            self.backend.read_into(path, first.offset + number * self.manifest.chunk, views, self.once)
        for (item, number, _, _), view in zip(run, views, strict=True):
            if HASHES[item.algorithm](view).hexdigest() != item.digests[number]:
                raise Damaged(problem=f"chunk {number} of {item.name} in {path} does not match its digest")
