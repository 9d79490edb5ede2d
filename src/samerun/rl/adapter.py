"""What the scenario matrix needs of a buffer."""

from pathlib import Path


class Adapter:
    """Subclass it at the top level of a module. Any method may be `async`, and groups are numbered."""

    def __init__(self, sampler: str, lag: int, group_size: int) -> None:
        """Make an empty buffer."""

    def reserve(self, group: int, version: int, target_step: int | None) -> object:
        """The data cursor hands the group out."""
        raise NotImplementedError("The adapter needs reserve().")

    def finish(self, group: int, rollout: int) -> object:
        """One of its rollouts finishes. Leave this out if the buffer hears only of whole groups."""
        return None

    def commit(self, group: int) -> object:
        """All of its rollouts have finished. Leave this out if the buffer sees that for itself."""
        return None

    def select(self, groups: list[int]) -> object:
        """A step takes these committed groups, and trains on them."""
        raise NotImplementedError("The adapter needs select().")

    def evict(self, groups: list[int]) -> object:
        """These committed groups are discarded on purpose."""
        raise NotImplementedError("The adapter needs evict().")

    def save(self, folder: Path) -> object:
        raise NotImplementedError("The adapter needs save().")

    def restore(self, folder: Path) -> object:
        """In a new process. Return the groups that came back, ready or not, and any that will be handed out again."""
        raise NotImplementedError("The adapter needs restore().")

    def stored(self, folder: Path) -> object:
        """Optional, after `restore`: return the groups whose rows are in storage, indexed or not."""
        return None
