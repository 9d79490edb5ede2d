"""The model of a save, against a real file that takes the same calls."""

import random

import pytest

from samerun.drills.disk import Crash, Disk
from samerun.drills.journal import Journal
from samerun.jobs.calls import Call
from samerun.jobs.snapshots import Tree


def recorded(folder, edits):
    """Each edit is an offset and the bytes to write there, or a size and None. Also gives the file after each."""
    (root := folder / "root").mkdir()
    (store := folder / "store").mkdir()
    tree, versions = Tree(root, store), [b""]
    (journal := Journal(tree.new_file())).add(Call("create", "file"))
    with open(root / "file", "wb", buffering=0) as file:
        for at, data in edits:
            if data is None:
                file.truncate(at)
                journal.add(Call("resize", "file", size=at))
            else:
                file.seek(at)
                file.write(data)
                journal.add(Call("write", "file", offset=at, size=len(data), read=lambda data=data: [data]))
            versions.append((root / "file").read_bytes())
    return Disk(tree, tree.base, tree.snapshot(), journal), versions


@pytest.mark.parametrize("seed", range(20))
def test_each_state_is_the_file_as_it_was_after_that_call(tmp_path, seed):
    chance, edits, end = random.Random(seed), [], 0
    for _ in range(12):
        at = end if chance.random() < 0.7 else chance.randrange(end + 20)
        edits.append((at, chance.randbytes(chance.randint(1, 30)) if chance.random() < 0.85 else None))
        end = max(end, at + len(edits[-1][1])) if edits[-1][1] else at
    disk, versions = recorded(tmp_path, edits)
    for number, version in enumerate(versions, start=1):
        with open(disk.state(Crash(number))["file"].source, "rb") as built:
            assert built.read() == version


def test_only_overwritten_bytes_are_kept_beside_the_finished_file(tmp_path):
    recorded(tmp_path, [(0, bytes(10)), (0, b"header...."), (10, bytes(100_000)), (100_010, b"index")])
    assert sorted(path.stat().st_size for path in (tmp_path / "store").iterdir()) == [10, 100_015]
