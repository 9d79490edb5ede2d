import re
import shutil

WORKERS = """
class Noisy(torch.utils.data.Dataset):
    def __len__(self):
        return 24

    def __getitem__(self, n):
        return inputs.view(24, 5)[n] + torch.rand(5), labels.view(24, 1)[n]

def forever(loader):
    while True:
        yield from loader

batches = forever(torch.utils.data.DataLoader(Noisy(), 4, shuffle=True, num_workers=1))
"""


def weights_in(outcome):
    assert outcome.status == 0, outcome.text
    return re.search("weights.*", outcome.text)[0]


def test_a_verified_repair_keeps_real_training_the_same_and_refuses_what_does_not_fit(project):
    project.script(
        setup="jitter = random.Random(0)",
        before="x = x * jitter.random()\nif os.environ.get('DIE') == str(step): os.kill(os.getpid(), 9)",
        finish="print('weights', model[0].weight.tolist())",
    )
    repair = project.check("--repair").result["repair"]
    assert repair["verified"]
    assert [(action["action"], action["slot"]["name"]) for action in repair["actions"]] == [("restore-state", "jitter")]

    def train(folder, *settings):
        (project.folder / folder).mkdir(exist_ok=True)
        return project.run(
            "samerun", "run", "--repair", repair["file"], "--", "env", *settings, "python", "train.py", folder
        )

    assert train("killed", "DIE=6").status == -9
    for name in ("missing", "stale", "damaged"):
        shutil.copytree(project.folder / "killed", project.folder / name)
    assert weights_in(resumed := train("killed")) == weights_in(train("whole"))
    assert "Traceback" not in resumed.text

    (project.folder / "missing/.last.pt.samerun-0").unlink()
    shutil.copy(project.folder / "whole/last.pt", project.folder / "stale")
    with open(project.folder / "damaged/.last.pt.samerun-0", "ab") as sidecar:
        sidecar.write(b"\0")
    for name in ("missing", "stale", "damaged"):
        outcome = train(name)
        assert (outcome.status, f"[sidecar-{name}]" in outcome.text) == (2, True)

    project.script(steps=13)
    assert "[repair-misfit]" in train("edited").text


def test_a_loader_with_augmenting_workers_is_wound_on_to_its_batch(project):
    project.script(setup=WORKERS, before="x, y = next(batches)", steps=11)
    outcome = project.check("--repair")
    assert "data" in {cause["kind"] for cause in outcome.confirmed}
    assert outcome.result["repair"]["verified"]
    assert {"action": "restore-loader"} in outcome.result["repair"]["actions"]


def test_a_loop_that_resumes_one_short_has_its_start_shifted(project):
    project.script(load="start -= 1")
    outcome = project.check("--repair")
    assert [(cause["kind"], cause["variable"]) for cause in outcome.confirmed] == [("counter", "step")]
    repair = outcome.result["repair"]
    assert repair["verified"]
    assert [(action["action"], action["slot"]["name"], action["by"]) for action in repair["actions"]] == [
        ("shift-counter", "start", 1)
    ]


def test_a_file_that_is_no_verified_repair_is_refused(project):
    for text in (
        "{",
        '{"actions": [{"action": "exec", "code": "1"}]}',
        '{"actions": [], "checkpoints": [], "is_folder": false}',
    ):
        project.write("repair.json", text)
        outcome = project.run("samerun", "run", "--repair", "repair.json", "--", "true")
        assert (outcome.status, "[bad-repair-file]" in outcome.text) == (2, True)
