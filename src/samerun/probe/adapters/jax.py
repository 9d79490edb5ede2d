"""JAX's arrays and keys, and Orbax, which reads and writes in other threads and in native code."""

from typing import Any

from samerun.probe.adapters import python
from samerun.probe.adapters.protocol import Adapter


def _teach() -> None:
    import jax
    import numpy as np

    from samerun import adapt

    def is_typed_key(array: Any) -> bool:
        return bool(jax.numpy.issubdtype(array.dtype, jax.dtypes.prng_key))

    def encode(array: Any) -> Any:
        if is_typed_key(array):
            return {"data": np.asarray(jax.random.key_data(array)), "impl": str(jax.random.key_impl(array))}
        return np.asarray(array)

    def decode(data: Any, old: Any) -> Any:
        if isinstance(data, dict):
            array = jax.random.wrap_key_data(jax.numpy.array(data["data"]), impl=data["impl"])
        elif old is not None and old.weak_type and not data.ndim and data.dtype == old.dtype:
            array = jax.numpy.array(data.item())  # It must go on taking the type of what it is multiplied with.
        else:
            array = jax.numpy.array(data)
        is_placed = old is not None and old.shape == array.shape and old.committed
        return jax.device_put(array, old.sharding) if is_placed else array

    def is_key(array: Any) -> bool:
        return is_typed_key(array) or (array.dtype, array.shape) == (np.uint32, (2,))

    adapt.register_value(jax.Array, encode, decode)
    adapt.register(jax.Array, encode, lambda old, data: decode(data, old), part="rng.generator", when=is_key)


def _report_files(orbax: Any) -> None:
    from samerun import adapt
    from samerun.probe.observing import wrap

    def save(original: Any, saver: Any, directory: Any, *args: Any, **kwargs: Any) -> Any:
        adapt.saving(directory, wait=getattr(saver, "wait_until_finished", None))
        return original(saver, directory, *args, **kwargs)

    def save_and_prune(original: Any, manager: Any, *args: Any, **kwargs: Any) -> Any:
        adapt.saving(wait=manager.wait_until_finished)
        return original(manager, *args, **kwargs)

    def restore(original: Any, loader: Any, directory: Any, *args: Any, **kwargs: Any) -> Any:
        restored = original(loader, directory, *args, **kwargs)
        adapt.loaded(directory)
        return restored

    wrap(orbax.Checkpointer, "save", save)
    wrap(orbax.AsyncCheckpointer, "save", save)
    wrap(orbax.CheckpointManager, "save", save_and_prune)
    wrap(orbax.Checkpointer, "restore", restore)


ADAPTER = Adapter(
    name="JAX",
    packages=("jax", "jaxlib"),
    teaches={"jax": _teach},
    patches={"orbax.checkpoint": _report_files},
    fixes={**python.ADAPTER.fixes, "*": "keep {name} in what is saved{save}, and take it from what is restored{load}"},
)
