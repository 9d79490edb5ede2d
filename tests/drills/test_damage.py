import pickle

import pytest
import torch
from safetensors.torch import load_file, save_file

from samerun.drills import edits

WITH_A_MANIFEST = {
    "setup": """
def sound(manifest):
    digest = json.loads(manifest.read_text())["sha256"]
    return hashlib.sha256(manifest.with_suffix(".pt").read_bytes()).hexdigest() == digest
manifests = sorted(out.glob("*.json"))
path = max(filter(sound, manifests)).with_suffix(".pt") if manifests else out / "none"
""",
    "save": """
publish(numbered(), data := encoded(state))
publish(numbered().with_suffix(".json"), json.dumps(dict(sha256=hashlib.sha256(data).hexdigest())).encode())
""",
}


def test_a_checksum_catches_all_damage_but_a_forged_one(project, saver):
    saver(**WITH_A_MANIFEST)
    outcome = project.drill("--no-timed", "--only", "missing,truncate,bit-flip,wrong-generation,manifest,version")
    assert outcome.outcomes("bit-flip") == {"recovered"}
    assert {drill["resumed_from"] for drill in outcome.result["drills"] if drill["family"] == "bit-flip"} == {4}
    assert [name for name, status in outcome.families.items() if status != "passed"] == ["manifest"]
    assert list(outcome.findings) == ["unsigned"]


def test_a_lenient_loader_is_caught_by_each_kind_of_damage(project, saver):
    lenient = """
extra, average = dict(version=2), torch.zeros(5000)
strict = model.load_state_dict
model.load_state_dict = lambda state: strict(state, strict=False)
"""
    saver(
        setup=lenient,
        load="average = saved.get('average', average) * (saved['version'] == 2)",
        after="average = average + model[0].bias.data[0]",
        save="publish(path, encoded(state | dict(average=average)))",
    )
    outcome = project.drill("--no-timed", "--only", "bit-flip,version,missing-key")
    silent = {drill["what"]: drill["detail"] for drill in outcome.result["drills"] if drill["outcome"] == "silent"}
    assert silent.keys() == {
        "last.pt has one bit flipped, in average",
        "last.pt gives version as 999",
        "last.pt lacks 0.weight",
        "last.pt lacks average",
    }
    assert "a later checkpoint" in silent["last.pt lacks average"]


def test_a_base_that_later_checkpoints_need_is_taken_away(project, saver):
    saver(
        setup="scale = torch.ones(900)",
        load="scale = torch.load(out / 'base.pt') if (out / 'base.pt').exists() else scale",
        before="x = x * scale[0]",
        after="if step == 3: publish(out / 'base.pt', encoded(scale := scale * 2))",
    )
    outcome = project.drill("--no-timed", "--only", "dependency")
    assert outcome.outcomes("dependency") == {"silent"}
    assert outcome.findings["part-optional"]["summary"].startswith("without base.pt")


def test_a_job_that_never_resumes_fails_before_any_drill(project, saver):
    saver(resuming="path.exists() and path.read_bytes() and False")
    outcome = project.drill()
    assert outcome.status == 1
    assert list(outcome.findings) == ["does-not-resume"]
    assert set(outcome.families.values()) <= {"skipped", "failed"}


def test_a_load_that_passes_the_memory_cap_is_killed(project, saver):
    saver(load="ballast = torch.ones(1 << 28); time.sleep(1); del ballast")
    outcome = project.drill("--only", "truncate", "--memory-cap", "1G")
    assert list(outcome.findings) == ["out-of-memory"]


@pytest.mark.parametrize(
    ("words", "said"),
    [(["--only", "bitflip"], "Did you mean bit-flip?"), (["--mtbf", "soon"], "not a positive number")],
)
def test_a_bad_option_is_named(project, words, said):
    outcome = project.drill(*words)
    assert outcome.status == 2
    assert said in outcome.text


@pytest.mark.parametrize("protocol", [2, 4, "torch"])
def test_each_key_of_a_pickle_can_be_dropped_and_no_other(tmp_path, protocol):
    state = {"step": 3, "model": {"a.weight": [1.0], "a.bias": [2.0]}, "optimizer": {"step": 4}, "version": "1.2"}

    def edited(edit, name, *words):
        path = tmp_path / "state"
        torch.save(state, path) if protocol == "torch" else path.write_bytes(pickle.dumps(state, protocol))
        entry = min((e for e in edits.entries(edits.pickle_in(path)) if e.name == name), key=lambda e: e.depth)
        edit(path, entry, *words)
        loaded = torch.load(path) if protocol == "torch" else pickle.loads(path.read_bytes())
        return {key: value for key, value in loaded.items() if isinstance(key, str)}

    for name in state:
        assert edited(edits.drop_entry, name) == {key: value for key, value in state.items() if key != name}
    assert edited(edits.drop_entry, "a.weight") == state | {"model": {"a.bias": [2.0]}}
    assert edited(edits.set_entry, "version", 9) == state | {"version": "9.0.0"}
    assert edited(edits.set_entry, "step", 900) == state | {"step": 900}


def test_a_tensor_can_be_dropped_from_a_safetensors_file(tmp_path):
    tensors = {name: torch.randn(size) for name, size in (("a", 3), ("b", 5), ("c", 2))}
    for name in tensors:
        save_file(tensors, tmp_path / "file", {"format": "pt"})
        edits.drop_tensor(tmp_path / "file", name)
        torch.testing.assert_close(load_file(tmp_path / "file"), {k: v for k, v in tensors.items() if k != name})


def test_a_scheduler_that_loads_without_one_of_its_keys_is_still_observed(project, saver):
    saver(
        optimizer="torch.optim.SGD(model.parameters(), lr=0.1)",
        setup="scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda n: 1 / (n + 1))",
        load="scheduler.load_state_dict(torch.load(out / 'scheduler.bin'))",
        after="scheduler.step()",
        save="torch.save(state, path); torch.save(scheduler.state_dict(), out / 'scheduler.bin')",
    )
    drills = project.drill("--no-timed", "--only", "missing-key", "--states", 0).result["drills"]
    (lacking,) = [drill for drill in drills if drill["what"] == "scheduler.bin lacks last_epoch"]
    assert lacking["outcome"] == "silent"
    assert "first to differ" in lacking["detail"]


def test_a_text_file_that_holds_the_step_is_a_part_of_the_checkpoint(project, saver):
    saver(
        load="start = int((out / 'step.txt').read_text())",
        save="publish(path, encoded(state)); publish(out / 'step.txt', b'%d' % (step + 1))",
    )
    outcome = project.drill("--no-timed", "--only", "manifest,wrong-generation")
    silent = {drill["what"] for drill in outcome.result["drills"] if drill["outcome"] == "silent"}
    assert silent == {"step.txt gives its number as 9", "step.txt is that of step 4", "last.pt is that of step 4"}
