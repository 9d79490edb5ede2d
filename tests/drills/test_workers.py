import pytest

RANKS = """
import os, sys
from pathlib import Path
import torch, torch.distributed as dist, torch.multiprocessing as mp

def train(rank, ranks, out):
    meeting = f"file://{os.environ['TMPDIR']}/meeting-{os.getppid()}"
    dist.init_process_group("gloo", meeting, rank=rank, world_size=ranks)
    torch.manual_seed(0)
    data, model, path = torch.randn(24, 2, 4), torch.nn.Linear(4, 300), out / "last.pt"
    step = seen = 0
    if path.exists():
        weights, step, seen = torch.load(path)
        model.load_state_dict(weights)
        seen = POSITION
    while seen < 48:
        model.zero_grad()
        model(data[(seen + rank) % 24]).square().mean().backward()
        for parameter in model.parameters():
            dist.all_reduce(parameter.grad)
            parameter.data -= parameter.grad / ranks
        step, seen = step + 1, seen + ranks
        if step % 5 == 0 and not rank:
            torch.save((model.state_dict(), step, seen), path)

ranks = int(sys.argv[3])
mp.start_processes(train, (ranks, Path(sys.argv[1])), ranks, start_method="fork")
"""


@pytest.mark.parametrize(("position", "expected"), [("seen", "recovered"), ("step * ranks", "silent")])
def test_with_fewer_ranks_no_sample_may_be_lost_or_repeated(project, position, expected):
    project.write("train.py", RANKS.replace("POSITION", position))
    outcome = project.drill("--no-timed", "--only", "workers", command="python train.py {dir} --devices 2")
    (drill,) = outcome.result["drills"]
    assert (drill["what"], drill["outcome"]) == ("1 rank in place of 2", expected)
    assert "samples" in (drill["oracle"] or drill["detail"])


def test_a_stream_that_is_skipped_by_batches_fails_with_another_number_of_workers(project, saver):
    stream = """
rows = torch.randn(24, 4, 5)
class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        worker = torch.utils.data.get_worker_info()
        return iter(rows.repeat(2, 1, 1)[worker.id :: worker.num_workers][start // 2 :])
loader = torch.utils.data.DataLoader(Stream(), None, num_workers=2)
"""
    before = "if step == start: batches = iter(loader)\nx = next(batches)"
    saver(setup=stream, before=before, steps=30)
    outcome = project.drill("--no-timed", "--only", "workers")
    assert outcome.outcomes("workers") == {"silent"}
    assert "3 loader workers in place of 2" in outcome.findings["position-per-worker"]["summary"]
