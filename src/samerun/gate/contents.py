"""Compare what two files hold."""

import re

from samerun.formats.contents import Contents, TensorPrint

# The states of torch's CPU and CUDA generators, and of a Mersenne Twister.
_RNG_STATES = {("uint8", (5056,)), ("uint8", (16,)), ("uint8", (816,)), ("uint32", (624,))}
_RNG_KEY = re.compile(r"(^|[._/$])(rng|random)(_?states?)?([._/\[]|$)")


def _is_rng_state(key: str, tensor: TensorPrint) -> bool:
    return (tensor.dtype, tensor.shape) in _RNG_STATES or ("int" in tensor.dtype and bool(_RNG_KEY.search(key)))


def differing_tensors(a: Contents, b: Contents) -> list[str]:
    theirs, ours = (
        {key: tensor for key, tensor in contents.tensors.items() if not _is_rng_state(key, tensor)}
        for contents in (a, b)
    )
    return [key for key in theirs | ours if theirs.get(key) != ours.get(key)]
