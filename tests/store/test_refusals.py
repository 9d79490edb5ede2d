import shutil

import pytest
import torch
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from torch import nn

import samerun

SECRET = b"sixteen bytes or more"


def tied():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    model[1].weight = model[0].weight
    return model


def untied():
    return nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))


def with_optimizer(choose, kind=torch.optim.Adam):
    model = untied()
    return {"model": model, "optimizer": kind(choose(model))}


def ordinary():
    return with_optimizer(nn.Module.parameters)


MISFITS = {
    "it lacks ema": (ordinary, lambda: ordinary() | {"ema": untied()}),
    "it has optimizer too": (ordinary, lambda: {"model": untied()}),
    "it lacks m/bias": (lambda: {"m": nn.Linear(2, 2, bias=False)}, lambda: {"m": nn.Linear(2, 2)}),
    "it has m/bias too": (lambda: {"m": nn.Linear(2, 2)}, lambda: {"m": nn.Linear(2, 2, bias=False)}),
    "it lacks log/best": (lambda: {"log": {"epoch": 1}}, lambda: {"log": {"epoch": 0, "best": 0}}),
    r"float32 \[3, 2\], and was saved as float32 \[2, 3\]": (
        lambda: {"w": torch.ones(2, 3)},
        lambda: {"w": torch.ones(3, 2)},
    ),
    "is bfloat16": (lambda: {"m": untied().half()}, lambda: {"m": untied().bfloat16()}),
    "is not tied": (lambda: {"m": tied()}, lambda: {"m": untied()}),
    "is tied to m/0.weight": (lambda: {"m": untied()}, lambda: {"m": tied()}),
    "holds model/1.weight": (ordinary, lambda: with_optimizer(lambda m: [*m[1].parameters(), *m[0].parameters()])),
    "a tensor outside the state": (ordinary, lambda: with_optimizer(lambda _: untied().parameters())),
    r"groups of \[2\]": (ordinary, lambda: with_optimizer(lambda m: m[0].parameters())),
    "is SGD, and was saved as Adam": (ordinary, lambda: with_optimizer(nn.Module.parameters, torch.optim.SGD)),
    "a copy of an optimizer's state": 2 * (lambda: {"o": ordinary()["optimizer"].state_dict()},),
}


@pytest.mark.parametrize("words", MISFITS)
def test_state_that_does_not_fit_is_refused_before_anything_is_loaded(store, refused, words):
    saved, live = (make() for make in MISFITS[words])
    store.save(1, {"first": torch.ones(1)} | saved)
    first = torch.zeros(1)
    with refused("state-mismatch", words):
        store.restore({"first": first} | live)
    assert first.item() == 0


def test_an_optimizer_that_drops_its_step_count_is_caught(store, job, refused):
    job().train(store, [1])
    live = job()
    live.optimizer.register_load_state_dict_post_hook(lambda it: it.state[live.model[0].weight].pop("step"))
    with refused("state-mismatch", "step count"):
        store.restore(live.state)
    with refused("half-loaded"):
        store.save(2, live.state)


@pytest.mark.parametrize("version", ["architecture", "dataset", "preprocessing"])
def test_another_version_is_refused_and_not_skipped(tmp_path, job, refused, version):
    job().train(samerun.Store(tmp_path, **{version: "old"}), [1])
    job().train(samerun.Store(tmp_path, **{version: "new"}), [2])
    with refused("version-mismatch", f"{version}='new'"):
        samerun.Store(tmp_path, **{version: "old"}).restore(job().state)


def test_libraries_are_held_to_the_policy(tmp_path, store, job, files, refused):
    def set_torch(envelope):
        envelope["manifest"]["environment"]["libraries"]["torch"] = f"{torch.__version__[0]}.999.0"

    job().train(store, [1])
    files.forge(1, set_torch)
    assert samerun.Store(tmp_path, libraries={"torch": "major"}).restore(job().state) == 1
    with refused("library-mismatch", "999"):
        samerun.Store(tmp_path, libraries={"torch": "minor"}).restore(job().state)
    job().train(store, [2], capability="replay_oriented")
    files.forge(2, set_torch)
    with refused("library-mismatch"):
        store.restore(job().state)


def test_training_does_not_resume_from_weights_only(store, job, refused):
    saved, live = job().train(store, [1]), job(seed=1)
    store.save(2, {"model": saved.model}, capability="weights_only")
    with refused("weights-only"):
        store.restore(live.state)
    assert store.restore({"model": live.model}, weights_only=True) == 2
    assert live.weights() == saved.weights()


def test_a_newer_format_is_refused_and_not_skipped(store, job, files, refused):
    job().train(store, [1, 2])
    files.forge(2, lambda envelope: envelope["manifest"].update(schema=2))
    with refused("unknown-schema"):
        store.restore(job().state)


@pytest.mark.parametrize("make_key", [lambda: SECRET, Ed25519PrivateKey.generate])
@pytest.mark.parametrize("change", [lambda it: it["manifest"].update(epoch=9), lambda it: it.update(signature="")])
def test_a_rehashed_or_unsigned_manifest_is_refused(tmp_path, job, files, refused, make_key, change):
    store = samerun.Store(tmp_path, key=make_key())
    job().train(store, [1, 2])
    assert store.restore(job().state) == 2
    files.forge(2, change)
    with refused("bad-signature"):
        store.restore(job().state)


def test_a_signed_manifest_of_another_step_is_refused(tmp_path, job, files, refused):
    job().train(store := samerun.Store(tmp_path, key=SECRET), [1, 2])
    shutil.copy(files.manifest(1), files.manifest(2))
    with refused("foreign-checkpoint", "step1"):
        store.restore(job().state)


def test_a_signed_checkpoint_of_another_run_is_refused(tmp_path, job, refused):
    job().train(samerun.Store(tmp_path / "a", key=SECRET), [1])
    job().train(samerun.Store(tmp_path / "b", key=SECRET), [1, 2])
    with refused("foreign-checkpoint", "not to mine"):
        samerun.Store(tmp_path / "b", key=SECRET, run="mine").restore(job().state)
    for path in tmp_path.glob("b/[cd]*/*-step2-*"):
        shutil.copy(path, tmp_path / "a" / path.parent.name)
    with refused("foreign-checkpoint"):
        samerun.Store(tmp_path / "a", key=SECRET).restore(job().state)


def test_only_the_private_key_writes_to_a_signed_store(tmp_path, job, refused):
    private = Ed25519PrivateKey.generate()
    pem = private.public_key().public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
    job().train(samerun.Store(tmp_path, key=private), [1])
    for key in (pem, None):
        store = samerun.Store(tmp_path, key=key)
        assert store.restore(job().state) == 1
        with refused("bad-key"):
            job().train(store, [2])
        with refused("bad-key"):
            store.rollback(1)


@pytest.mark.parametrize(
    "value",
    [
        {"db_password": "hunter2"},
        {"wandb": {"API_KEY": "x"}},
        {"notes": ["use " + "hf_" + "a" * 34]},
        {"url": "postgres://me:pw@localhost/db"},
        {"blob": b"AKIA" + b"A" * 16},
    ],
)
def test_credentials_are_refused_unless_allowed(tmp_path, store, refused, value):
    with refused("credential"):
        store.save(1, {"settings": value})
    with refused("credential"):
        samerun.Store(tmp_path, config=value)
    assert not list(tmp_path.iterdir())
    samerun.Store(tmp_path, allow_secrets=["settings/*"]).save(1, {"settings": value})


def test_tokenizer_settings_are_not_credentials(store):
    store.save(1, {"tokenizer": {"eos_token": "</s>", "token": "the", "password": 17, "hub_token": None}})
    assert store.find().step == 1


@pytest.mark.parametrize(
    ("slug", "step", "state"),
    [
        ("unsupported-value", 1, {"f": print}),
        ("unsupported-value", 1, {"t": torch.ones(2).to_sparse()}),
        ("unsupported-value", 1, {"t": torch.ones(2, device="meta")}),
        ("inexact-loader", 1, {"data": torch.utils.data.DataLoader([1])}),
        ("bad-argument", 1, untied()),
        ("bad-argument", -1, {"a": 1}),
        ("bad-argument", 1.5, {"a": 1}),
    ],
)
def test_what_cannot_be_saved_is_named(store, refused, slug, step, state):
    with refused(slug):
        store.save(step, state)
    assert store.is_empty()


@pytest.mark.parametrize("option", ["quota", "retention", "config", "algorithm", "read_back"])
def test_a_bad_option_is_named_before_training_starts(tmp_path, refused, option):
    with refused("bad-argument", option):
        samerun.Store(tmp_path, **{option: "10GB"})


def test_a_run_that_did_not_restore_cannot_bury_an_earlier_one(tmp_path, store, job, refused):
    job().train(store, [5])
    for writer in (samerun.Store(tmp_path), store):
        with refused("step-order"):
            job().train(writer, [4])


def test_of_two_writers_the_slower_is_stopped(tmp_path, store, job, refused, steps):
    job().train(store, [1])
    other = samerun.Store(tmp_path)
    other.restore(job().state)
    job().train(store, [2])
    with refused("second-writer"):
        job().train(other, [3])
    assert steps(store) == [1, 2]
