import itertools
import random

import datasets
import numpy as np
import pytest
import torch
from torch.utils import data
from torchdata.stateful_dataloader import StatefulDataLoader

import samerun

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:'set_vital'")


def augmented(index):
    return torch.tensor([index, random.random(), np.random.rand(), torch.rand(())])


class Indexed(data.Dataset):
    def __len__(self):
        return 7

    def __getitem__(self, index):
        return augmented(index)


class WithOwnGenerator(Indexed):
    def __init__(self):
        self.generator = np.random.default_rng()

    def __getitem__(self, index):
        return augmented(index) + self.generator.random()

    def state_dict(self):
        return self.generator.bit_generator.state

    def load_state_dict(self, state):
        self.generator.bit_generator.state = state


class Stream(data.IterableDataset):
    def indices(self):
        worker = data.get_worker_info()
        assert worker is None or worker.dataset is self
        return range(2 + 3 * worker.id) if worker else range(7)

    def __iter__(self):
        return map(augmented, self.indices())


class StatefulStream(Stream):
    position = 0

    def __iter__(self):
        for index in self.indices()[self.position :]:
            self.position += 1
            yield augmented(index)
        self.position = 0

    def state_dict(self):
        return {"position": self.position}

    def load_state_dict(self, state):
        self.position = state["position"]


def hugging_face_stream():
    stream = datasets.Dataset.from_dict({"index": range(7)}).to_iterable_dataset(num_shards=2)
    return stream.map(lambda row: {"row": augmented(row["index"])})


def rows(samples):
    return torch.stack([sample["row"] for sample in samples])


LOADERS = {
    "shuffled": lambda: {"dataset": Indexed(), "shuffle": True},
    "generator": lambda: {"dataset": Indexed(), "shuffle": True, "generator": torch.Generator().manual_seed(1)},
    "weighted": lambda: {"dataset": Indexed(), "sampler": data.WeightedRandomSampler([1] * 7, 6)},
    "distributed": lambda: {"dataset": Indexed(), "sampler": data.DistributedSampler(Indexed(), 2, 1)},
    "own generator": lambda: {"dataset": WithOwnGenerator(), "shuffle": True},
    "stream": lambda: {"dataset": Stream()},
    "stateful stream": lambda: {"dataset": StatefulStream()},
    "hugging face": lambda: {"dataset": hugging_face_stream(), "collate_fn": rows},
}


def run(loader, epochs=2):
    """Yields at each place where a script could save: after each batch, and between epochs."""
    for _ in range(loader.epoch, epochs):
        for batch in loader:
            yield batch.tolist(), torch.rand(()).item()
        yield "end of epoch"


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("kind", LOADERS)
def test_a_resume_from_any_point_and_a_resume_of_that_see_the_same_batches(tmp_path, store, kind, workers):
    def make():
        return {"data": samerun.DataLoader(batch_size=2, num_workers=workers, **LOADERS[kind]())}

    state, control = make(), []
    store.save(0, state)
    for seen in run(state["data"]):
        control.append(seen)
        store.save(len(control), state)
    for step in range(len(control) // 2 + 2):
        store.restore(state := make(), step)
        again = samerun.Store(tmp_path / f"again-{step}")
        again.save(0, state)
        assert next(resumed := run(state["data"])) == control[step]
        again.save(1, state)
        assert list(resumed) == control[step + 1 :]
        if step in (1, 2):
            for later in (0, 1):
                again.restore(state := make(), later)
                assert list(run(state["data"])) == control[step + later :]


def test_each_epoch_has_every_sample_once_with_new_order_and_noise():
    loader = samerun.DataLoader(Indexed(), batch_size=2, shuffle=True, seed=0)
    first, second = (torch.cat(list(loader)) for _ in range(2))
    assert sorted(first[:, 0].tolist()) == sorted(second[:, 0].tolist()) == list(range(7))
    assert first[:, 0].tolist() != second[:, 0].tolist()
    assert len(torch.cat([first, second])[:, 1:].unique()) == 2 * 7 * 3


def test_batches_do_not_depend_on_the_number_of_workers():
    batches = [torch.cat(list(samerun.DataLoader(Indexed(), 2, True, num_workers=n, seed=1))) for n in (0, 3)]
    assert torch.equal(*batches)


def test_loading_leaves_the_training_rngs_alone():
    loader = samerun.DataLoader(Indexed(), shuffle=True)
    before = torch.get_rng_state().tolist(), random.getstate()
    list(loader)
    assert (torch.get_rng_state().tolist(), random.getstate()) == before


def test_epochs_cut_short_resume_exactly_with_set_epoch_and_warn_without(store, caplog):
    def epoch(loader, number):
        loader.set_epoch(number)
        return torch.cat(list(itertools.islice(loader, 2))).tolist()

    control, resumed = (samerun.DataLoader(Indexed(), shuffle=True) for _ in range(2))
    epoch(control, 0)
    store.save(0, {"data": control})
    store.restore({"data": resumed})
    assert epoch(resumed, 1) == epoch(control, 1)
    assert not caplog.text
    store.save(1, {"data": control})
    next(iter(control))
    assert "[epoch-cut-short]" in caplog.text


def test_a_sampler_with_hidden_state_is_caught(store, refused):
    def make(seed):
        return samerun.DataLoader(Indexed(), 3, sampler=random.Random(seed).sample(range(7), 7))

    next(iter(control := make(0)))
    store.save(0, {"data": control})
    store.restore({"data": (resumed := make(1))})
    with refused("loader-changed", "sampler"):
        next(iter(resumed))


def test_another_batch_size_is_refused(store, refused):
    store.save(0, {"data": samerun.DataLoader(Indexed(), 2)})
    with refused("loader-changed", "batch_size 2"):
        store.restore({"data": samerun.DataLoader(Indexed(), 3)})


def test_a_bare_stateful_loader_is_refused(store, refused):
    with refused("inexact-loader", "StatefulDataLoader"):
        store.save(0, {"data": StatefulDataLoader(Indexed())})
