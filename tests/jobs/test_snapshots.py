import os
import random
import shutil

import pytest

from samerun.errors import SamerunError
from samerun.jobs.snapshots import Tree


@pytest.fixture
def tree(tmp_path):
    for name in ("files", "store"):
        (tmp_path / name).mkdir()
    return Tree(tmp_path / "files", tmp_path / "store")


def listing(root):
    return {
        path: os.readlink(path) if path.is_symlink() else path.is_dir() or (path.read_bytes(), path.stat().st_mtime_ns)
        for path in root.rglob("*")
    }


def disturb(root, chance):
    path = root.joinpath(*chance.choices("ab", k=chance.randint(1, 3)))
    for above in reversed(path.relative_to(root).parents[:-1]):
        if (root / above).is_symlink() or (root / above).is_file():
            (root / above).unlink()
        (root / above).mkdir(exist_ok=True)
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    elif path.is_symlink() or chance.random() < 0.3:
        path.unlink(missing_ok=True)
        path.symlink_to(f"nowhere-{chance.random()}")
    else:
        path.write_bytes(chance.randbytes(chance.randint(1, 1000)))


@pytest.mark.parametrize("seed", range(20))
def test_any_snapshot_comes_back_whatever_has_happened_since(tree, seed):
    chance, taken = random.Random(seed), []
    for _ in range(30):
        disturb(tree.root, chance)
        if chance.random() < 0.5:
            taken.append((tree.snapshot(), listing(tree.root)))
        elif taken:
            snapshot, expected = chance.choice(taken)
            tree.restore(snapshot)
            assert listing(tree.root) == expected


def test_an_unchanged_file_is_stored_once(tree):
    (tree.root / "weights").write_bytes(bytes(1000))
    for step in range(3):
        (tree.root / "step").write_text(str(step) * (step + 1))
        tree.snapshot()
    assert tree.stored_bytes == 1006


def test_a_snapshot_that_would_fill_the_disk_is_refused_first(tree):
    with open(tree.root / "huge", "wb") as sparse:
        sparse.truncate(shutil.disk_usage(tree.root).free + 1)
    with pytest.raises(SamerunError, match="disk-full"):
        tree.snapshot()
    assert tree.stored_bytes == 0


def test_a_large_file_is_kept_once_unless_a_byte_of_it_differs(tree):
    data = bytearray(random.Random(0).randbytes(2 << 20))
    sources = []
    for flipped in (0, 0, 1):
        data[1000] ^= flipped
        (tree.root / "file").unlink(missing_ok=True)
        (tree.root / "file").write_bytes(data)
        sources.append(tree.snapshot()["file"].source)
    assert sources[0] == sources[1] != sources[2]
    with tree.temporarily():
        (tree.root / "file").write_bytes(data[::-1])
        passing = tree.snapshot()["file"].source
    assert not os.path.exists(passing) and all(map(os.path.exists, sources))
