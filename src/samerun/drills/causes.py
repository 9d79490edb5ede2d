"""What a failed drill says about the job's code, and the way out."""

from typing import NamedTuple

_ATOMIC = "write to a temporary name, fsync it, os.replace it into place, and fsync the folder"
_VERIFY = "save a digest of each file, check it before loading, and fall back to an older checkpoint or stop"

_CAUSES = {
    "written-in-place": ("{0} is written under its final name, so a crash leaves part of it there", _ATOMIC),
    "folder-in-place": (
        "{0} is filled under its final name, and the job takes it for a checkpoint before it is whole",
        "fill a temporary folder and rename it, or resume only from a folder that holds a marker written last",
    ),
    "deleted-too-early": (
        "{0} is deleted before the checkpoint that replaces it is complete",
        "delete old checkpoints only once the new one is in place and synced",
    ),
    "replaced-in-parts": (
        "the checkpoint's files are replaced one by one, so a crash leaves {0} from one step and the rest from another",
        "save one file, or a new folder for each step, and publish it with one rename",
    ),
    "half-deleted": (
        "the job stumbles on an old checkpoint that is partly deleted ({0})",
        "rename an old checkpoint out of the loader's sight before deleting it",
    ),
    "left-over": (
        "the job stumbles on what an interrupted save leaves behind ({0})",
        "ignore, overwrite or remove temporary files and locks when starting",
    ),
    "file-not-synced": (
        "{0} is never synced before the job relies on it, so its name can outlive its data",
        "call file.flush() and os.fsync(file.fileno()) before it is renamed, or an older checkpoint deleted",
    ),
    "folder-not-synced": (
        "the folder that holds {0} is not synced after that name changes, so later changes can outlive it",
        "os.fsync a descriptor of the folder after the rename, before anything is deleted or replaced",
    ),
    "error-swallowed": (
        "writing {0} failed, and the job went on without a word",
        "let the error out; in a background save, keep it and raise it in the training loop",
    ),
    "restore-changes-files": (
        "resuming changes {0}, and cannot be begun again once interrupted",
        "leave the checkpoint as it is while loading; stage a copy under a temporary name, and rename it when whole",
    ),
    "unsound-last-save": (
        "what the job saves on {0} does not resume the same run",
        "have the handler only set a flag, and make the usual save at the end of the step",
    ),
    "grace-too-short": (
        "the save that {0} begins does not end within the grace period, and spoils the checkpoint",
        f"{_ATOMIC}, so that a late save costs only steps",
    ),
    "rank-lost": (
        "after {0} is lost, the job does not go on as the same run",
        "have every rank load the newest complete checkpoint each time that it starts, also on an elastic restart",
    ),
    "damage-unnoticed": ("damage to {0} is loaded without an error", _VERIFY),
    "starts-over": (
        "when {0} is damaged or gone, the job starts over, and may overwrite what was left",
        "start over only if there is no trace of a checkpoint; otherwise fall back to an older one, or stop",
    ),
    "part-optional": (
        "without {0} the job trains on, as another run",
        "list the checkpoint's files in a manifest, and refuse one that lacks any",
    ),
    "generations-unchecked": (
        "{0} from another step is loaded together with the rest",
        "put the step in every part and compare them when loading, or list each part's digest in a manifest",
    ),
    "manifest-unchecked": (
        "{0} is believed as it stands",
        "cover it with a digest, and check what it says against the rest of the checkpoint",
    ),
    "unsigned": (
        "a change to {0} passes once its checksum is made to match",
        "sign the manifest, as samerun.Store(..., key=...) does, and refuse one that does not verify",
    ),
    "version-unchecked": ("{0} is misread when it has an unknown version", "refuse a version that the code lacks"),
    "key-optional": (
        "with {0} missing, the job uses a fresh value and trains on",
        "load with strict=True, and index the checkpoint rather than calling .get()",
    ),
    "resharded-wrongly": (
        "with {0}, the state is not restored exactly",
        "save and load with torch.distributed.checkpoint, or refuse another topology",
    ),
    "position-per-worker": (
        "with {0}, samples are lost or repeated",
        "save the position as a count of samples over all ranks and workers, or refuse another topology",
    ),
    "does-not-resume": ("the job does not resume even from an undamaged {0}", "run samerun check, which finds out why"),
    "out-of-memory": (
        "loading {0} takes more memory than the cap allows",
        "load with mmap=True or straight into the live tensors, and drop the loaded dict before training",
    ),
}


class Cause(NamedTuple):
    slug: str
    subject: str
    where: str | None

    @property
    def summary(self) -> str:
        return _CAUSES[self.slug][0].format(self.subject)

    @property
    def fix(self) -> str:
        return _CAUSES[self.slug][1]
