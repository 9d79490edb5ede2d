import pytest

NOISY_LAYER = """
class Racing(nn.Linear):
    def forward(self, x):
        order = random.SystemRandom().sample(range(self.in_features), self.in_features)
        return nn.functional.linear(x[:, order], self.weight[:, order], self.bias)

inputs = torch.randn(6, 4, 200)
model[0] = Racing(200, 8)
"""


def test_a_sound_job_is_the_same_at_every_kind_of_point_that_it_offers(project):
    project.script(steps=16, every=3, finish="torch.save(model.state_dict(), out / 'final.pt')")
    outcome = project.check()
    assert (outcome.status, outcome.result["verdict"], outcome.result["evidence"]) == (0, "same", "bitwise")
    kinds = {point["step"]: point["kinds"] for point in outcome.result["points"] if not point["after_kill"]}
    assert kinds[3] == ["mid-epoch"]
    assert kinds[6] == ["epoch boundary"]
    assert kinds[9] == ["mid-epoch", "later epoch"]
    assert [point["kinds"] for point in outcome.result["points"] if point["after_kill"]] == [["resume of a resume"]]
    assert outcome.result["kinds_not_offered"] == ["mid-accumulation"]
    for name in ("real-kill", "new-process", "restored-rng-torch", "batches", "later-checkpoints", "final-files"):
        assert outcome.check(name) == {"passed"}


def test_the_kill_is_real_and_takes_the_whole_tree_without_forking_too(project):
    setup = """
    import atexit, subprocess
    subprocess.Popen(["setsid", "sleep", "600"])
    atexit.register(print, "ended by itself")
    """
    project.script(setup=setup, steps=6)
    outcome = project.check("--no-fork")
    assert outcome.result["verdict"] == "same"
    logs = {path.name: path.read_text() for path in (project.folder / ".samerun/last").iterdir()}
    assert "ended by itself" not in logs["resume-from-step-4.log"]
    assert "ended by itself" in logs["resume-from-step-4-after-a-kill.log"]


def test_repeated_and_skipped_samples_are_counted(project):
    project.script(before="x, y = inputs[(step - start) % 6], labels[(step - start) % 6]")
    outcome = project.check("--no-diagnose", "--at", 4)
    assert (outcome.status, outcome.result["first_divergent_step"]) == (1, 5)
    assert outcome.result["first_difference"].startswith("the batch")
    assert outcome.result["data"] == {"repeated": 8, "skipped": 8, "altered": 0, "last_step": 6}
    assert [(cause["kind"], cause["confirmed"]) for cause in outcome.result["causes"]] == [("data", False)]


def test_forked_resumes_do_not_share_the_entropy_of_an_unseeded_job(project):
    project.script(setup="torch.seed()\nscale = {word: n for n, word in enumerate({*'abcdefghijkl'})}",
                   before="x = x + torch.tensor([scale[word] for word in 'abcde']) / 10")  # fmt: skip
    outcome = project.check()
    assert [(cause["kind"], cause["variable"]) for cause in outcome.confirmed] == [("data", "scale")]


def test_a_fault_that_shows_only_after_a_second_interruption(project):
    project.script(steps=16, save="torch.save(state | {'step': step + 1 - start}, path)")
    outcome = project.check("--no-diagnose")
    assert [point["kinds"] for point in outcome.result["points"] if point["verdict"] == "diverged"] == [
        ["resume of a resume"]
    ]


def test_a_lost_tensor_in_a_final_file_counts_and_a_clock_does_not(project):
    clock = "torch.save({'seconds': torch.tensor(time.perf_counter_ns()), 'total': total}, out / 'final.pt')"
    parts = {"setup": "total = torch.zeros(8, 5)", "finish": clock}
    project.script(**parts)
    assert project.check().result["verdict"] == "same"
    project.script(**parts, after="total += model[0].weight.detach()")
    assert project.check("--no-diagnose").result["first_difference"] == "a final file (total in final.pt)"


@pytest.mark.parametrize(
    ("setup", "after", "status", "expected"),
    [
        ("shown = 0.0", "shown += 1.5", 0, "Lost, with no effect so far: shown"),
        (
            "mean = torch.zeros(8, 5)",
            "mean.lerp_(model[0].weight.detach(), 0.1)",
            1,
            "live state at the last step (mean)",
        ),
        ("class StopCallback: waited = 0\nstop = StopCallback()", "stop.waited += 1", 3, "stop.waited differs"),
    ],
)
def test_an_endless_job_is_stopped_and_judged_by_its_live_state(project, setup, after, status, expected):
    project.script(steps=10**9, setup=setup, after=after)
    outcome = project.check("--steps", 10, "--no-diagnose")
    assert (outcome.status, outcome.result["control_steps"], outcome.result["control_finished"]) == (status, 10, False)
    assert expected in outcome.text


def test_noise_is_inconclusive_and_located_unless_weaker_evidence_is_asked_for(project):
    project.script(setup=NOISY_LAYER, steps=7)
    outcome = project.check("--no-diagnose")
    assert (outcome.status, outcome.result["evidence"]) == (3, "none")
    assert "Racing (0)" in outcome.result["reason"]
    assert outcome.check("restored-parameters") == outcome.check("batches") == {"passed"}

    close = project.check("--no-diagnose", "--tolerance", 1e-3)
    assert (close.status, close.result["evidence"]) == (0, "close")
    assert "not by proof" in close.text


def test_lost_state_that_noise_hides_lies_outside_the_spread_of_repeats(project):
    project.script(setup=NOISY_LAYER + "gain = 1.0", steps=7, after="gain *= 0.9", before="y = y * gain")
    outcome = project.check("--no-diagnose", "--repeats", 4)
    assert (outcome.status, outcome.result["evidence"]) == (1, "statistical")


def test_a_resume_that_takes_no_step_is_never_the_same(project):
    project.script(load="sys.exit()")
    outcome = project.check()
    assert (outcome.status, outcome.check("observed")) == (3, {"unknown"})


def test_an_older_checkpoint_taken_for_the_newest_is_a_fault(project):
    newest = "path = max(out.glob('step-*.pt'), default=path)"
    project.script(steps=14, setup=newest, save="torch.save(state, out / f'step-{step + 1}.pt')")
    outcome = project.check()
    assert outcome.check("resumed-step") == {"failed"}
    assert outcome.confirmed[0]["summary"] == "the job never opens step-12.pt, and goes back to step 8, not 12"


def test_two_optimizers_and_accumulation_count_as_one_step(project):
    project.write(
        "train.py",
        """
        import sys, torch
        from pathlib import Path

        torch.manual_seed(0)
        nets = torch.nn.ModuleList([torch.nn.Linear(3, 3), torch.nn.Linear(3, 1)])
        optimizers = [torch.optim.Adam(net.parameters()) for net in nets]
        path, start = Path(sys.argv[1], "state.pt"), 0
        if path.exists():
            weights, states, rng, start = torch.load(path)
            nets.load_state_dict(weights)
            for optimizer, state in zip(optimizers, states):
                optimizer.load_state_dict(state)
            torch.set_rng_state(rng)
        for batch in range(start, 12):
            nets[1](nets[0](torch.randn(2, 3))).square().mean().backward()
            for optimizer in optimizers if batch % 2 else ():
                optimizer.step()
                optimizer.zero_grad()
            if batch in (3, 6):
                states = [optimizer.state_dict() for optimizer in optimizers]
                torch.save((nets.state_dict(), states, torch.get_rng_state(), batch + 1), path)
        """,
    )
    outcome = project.check()
    assert outcome.result["control_steps"] == 6
    verdicts = {
        p["step"]: (p["verdict"], "mid-accumulation" in p["kinds"])
        for p in outcome.result["points"]
        if not p["after_kill"]
    }
    assert verdicts == {2: ("same", False), 3: ("diverged", True)}
    assert {cause["kind"] for cause in outcome.confirmed} == {"gradients"}


def test_samples_are_told_apart_by_their_inputs_though_the_labels_are_passed_first(project):
    setup = """
    class ByKeyword(nn.Sequential):
        def forward(self, labels, features):
            return super().forward(features)

    model = ByKeyword(*model)
    """
    project.script(setup=setup, before="x, y = inputs[(step - start) % 6], labels[(step - start) % 6]")
    script = project.folder / "train.py"
    script.write_text(script.read_text().replace("model(x)", "model(labels=torch.ones(4), features=x)"))
    result = project.check("--no-diagnose", "--at", 4).result
    assert result["data"] == {"repeated": 8, "skipped": 8, "altered": 0, "last_step": 6}
    assert "resume of a resume" not in result["kinds_not_offered"]
