"""The Hugging Face Hub: a trial run creates no repository and uploads nothing."""

import functools
from concurrent.futures import Future
from typing import Any

from samerun.probe.adapters.protocol import Adapter
from samerun.probe.events import Note
from samerun.probe.link import link

_CHANGES = ("create_", "upload_", "delete_", "update_", "preupload_", "move_", "super_squash_")


def _withhold_uploads(module: Any) -> None:
    def withheld(name: str) -> Any:
        @functools.wraps(getattr(module.HfApi, name))
        def do_nothing(api: Any, *args: Any, **kwargs: Any) -> Any:
            link.emit(Note("upload", name))
            if name == "create_repo":
                repository = kwargs.get("repo_id") or args[0]
                owned = repository if "/" in repository else f"samerun/{repository}"
                return module.RepoUrl(f"{api.endpoint}/{owned}", endpoint=api.endpoint)
            if kwargs.get("run_as_future"):
                done: Future[None] = Future()
                done.set_result(None)
                return done
            return None

        return do_nothing

    for name in [name for name in vars(module.HfApi) if name.startswith(_CHANGES)]:
        setattr(module.HfApi, name, withheld(name))
        if hasattr(module, name):
            setattr(module, name, getattr(module.api, name))


ADAPTER = Adapter(name="Hugging Face Hub", patches={"huggingface_hub.hf_api": _withhold_uploads})
