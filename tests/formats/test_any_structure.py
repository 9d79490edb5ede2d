"""Whatever is saved, and whatever it is called, nothing is lost on the way to the logical state."""

import argparse
import itertools

import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from samerun import diff_checkpoints, inspect_checkpoint

WORDS = (
    "model module state_dict optimizer opt state param_groups params param_names exp_avg step epoch scheduler "
    "last_epoch rng data weight _modules _parameters _orig_mod skipped_steps loss version head 0 1 ²"
).split()
keys = st.lists(st.sampled_from([*WORDS, ""]), min_size=1, max_size=3).map(".".join) | st.integers(0, 2)
tensors = st.sampled_from([(), (1,), (2, 2)]).map(lambda shape: lambda value: torch.full(shape, float(value)))
leaves = tensors | st.sampled_from([int, float, str])
structures = st.recursive(
    leaves,
    lambda inner: (
        st.dictionaries(keys, inner, min_size=1, max_size=4)
        | st.lists(inner, min_size=1, max_size=2)
        | st.dictionaries(st.sampled_from(WORDS), inner, min_size=1, max_size=2).map(lambda d: argparse.Namespace(**d))
    ),
    max_leaves=12,
)


def filled(structure, values):
    if isinstance(structure, argparse.Namespace):
        return argparse.Namespace(**filled(vars(structure), values))
    if isinstance(structure, dict):
        return {key: filled(inner, values) for key, inner in structure.items()}
    if isinstance(structure, list):
        return [filled(inner, values) for inner in structure]
    return structure(next(values))


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(structures)
def test_a_change_to_any_one_leaf_is_seen(tmp_path_factory, structure):
    a, b = (tmp_path_factory.getbasetemp() / name for name in ("structure-a", "structure-b"))
    torch.save(filled(structure, counter := itertools.count()), a)
    inspect_checkpoint(a)
    assert diff_checkpoints(a, a).differences == []
    for changed in range(next(counter)):
        torch.save(filled(structure, (n + 100 * (n == changed) for n in itertools.count())), b)
        assert diff_checkpoints(a, b).verdict == "different"
