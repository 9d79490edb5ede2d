import itertools

import pytest
import torch

from samerun.probe import fingerprint
from samerun.probe.events import salt
from samerun.probe.gpu import batching, checksum, kernel


def random_bytes(size):
    return torch.randint(256, (size,), dtype=torch.uint8, device="cuda")


def as_defined(tensor):
    values = tensor.cpu().contiguous()
    name = str(values.dtype).removeprefix("torch.")
    return checksum.on_host([bytes(fingerprint.memory(values))]) ^ salt(name, tuple(values.shape))


def test_the_kernel_gives_the_defined_checksum_at_any_size_and_alignment():
    block = kernel.BLOCK_BYTES
    sizes = [*range(1, 18), 2047, 2048, 2049, block - 1, block, block + 1, 3 * block + 12, 40_000_003]
    tensors = [random_bytes(size + offset)[offset:] for size in sizes for offset in (0, 1, 4, 8)]
    assert fingerprint.digests(tensors) == list(map(as_defined, tensors))


def test_a_fingerprint_is_of_the_values_whatever_their_type_and_layout(monkeypatch):
    monkeypatch.setattr(batching, "MOST_COPIED_BYTES", 1000)
    base = torch.randn(3, 4, 5, 6, device="cuda")
    types = (torch.float64, torch.bfloat16, torch.float8_e4m3fn, torch.int64, torch.bool, torch.complex64)
    layouts = [
        base.to(memory_format=torch.channels_last),
        base.mT,
        base[:, ::2],
        base[0, 0, 0].expand(9, 6),
        base.sum(),
    ]
    tensors = [*(base.to(dtype) for dtype in types), *layouts]
    assert fingerprint.digests(tensors) == list(map(as_defined, tensors))
    odd = [base.to_sparse(), (base * 2).to_sparse(), base[:0], base.cpu(), base]
    assert len(set(fingerprint.digests(odd))) == len(odd)


def test_every_flipped_bit_and_every_swapped_pair_changes_the_fingerprint():
    base = torch.randperm(67, device="cuda", dtype=torch.int32)
    variants = [base]
    for position, bit in itertools.product(range(base.nbytes), range(8)):
        variants.append(base.clone())
        variants[-1].view(torch.uint8)[position] ^= 1 << bit
    for a, b in itertools.combinations(range(len(base)), 2):
        variants.append(base.clone())
        variants[-1][[a, b]] = base[[b, a]]
    assert len(set(fingerprint.digests(variants))) == len(variants)


def test_a_change_beyond_four_gibibytes_and_a_swap_of_whole_blocks_are_seen():
    large = torch.zeros((4 << 30) + 5, dtype=torch.uint8, device="cuda")
    seen = {fingerprint.digest(large)}
    for position in (0, 4 << 30, kernel.BLOCK_BYTES, -1):
        large[position] = 1
        seen |= {fingerprint.digest(large) for _ in range(3)}
        large[position] = 0
    assert len(seen) == 5


def test_rows_are_known_again_in_another_batch():
    samples = torch.randn(6, 7, device="cuda")
    rows = list(map(int, fingerprint.rows(samples)))
    assert len(set(rows)) == 6
    assert list(map(int, fingerprint.rows(samples[[5, 0]]))) == [rows[5], rows[0]]


@pytest.mark.parametrize("is_default", [True, False])
def test_a_fingerprint_is_of_the_tensor_as_it_was_in_the_jobs_stream(is_default):
    with torch.cuda.stream(torch.cuda.current_stream() if is_default else torch.cuda.Stream()):
        tensor = torch.zeros(1 << 20, device="cuda")
        torch.cuda._sleep(100_000_000)
        tensor += 1
        (begun,) = fingerprint.begin([tensor])
        tensor += 1
    assert int(begun) == as_defined(torch.ones(1 << 20))


def test_many_tensors_cost_one_launch_and_one_small_copy_back():
    tensors = [torch.randn(100_000, device="cuda") for _ in range(500)]
    fingerprint.digests(tensors)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        fingerprint.digests(tensors)
    on_gpu = sorted(event.name[:11] for event in profile.events() if event.device_type.name == "CUDA")
    assert on_gpu == ["Memcpy DtoH", "Memcpy HtoD", "checksum"]
