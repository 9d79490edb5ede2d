"""Jobs whose noise, like that of fused attention on a GPU, ends only in torch's deterministic mode."""

RACING = """
class Racing(nn.Linear):
    def forward(self, x):
        order = list(range(self.in_features))
        if not torch.are_deterministic_algorithms_enabled() or {also_if}:
            random.SystemRandom().shuffle(order)
        return nn.functional.linear(x[:, order], self.weight[:, order], self.bias)

inputs = torch.randn(6, 4, 200)
model[0] = Racing(200, 8)
"""
UNLESS_STRICT = RACING.format(also_if="torch.is_deterministic_algorithms_warn_only_enabled()")


def test_a_lost_stream_is_proved_in_that_mode(project):
    project.script(setup=UNLESS_STRICT, steps=7, load="torch.manual_seed(0)")
    outcome = project.check()
    assert [cause["kind"] for cause in outcome.confirmed] == ["rng.torch"]
    assert any("deterministic mode" in note for note in outcome.result["notes"])


def test_a_kernel_that_the_strict_mode_refuses_still_lets_a_sound_job_pass(project):
    refused = "torch.zeros(1).put_(torch.tensor([0]), torch.ones(1))"
    project.script(setup=RACING.format(also_if=False), steps=7, before=refused)
    outcome = project.check("--no-diagnose")
    assert (outcome.status, outcome.result["evidence"]) == (0, "bitwise")


def test_a_fault_that_does_not_show_again_in_that_mode_is_never_the_same(project):
    spoil = "model[3].bias.data += not torch.are_deterministic_algorithms_enabled()"
    project.script(setup=UNLESS_STRICT, steps=7, load=spoil)
    outcome = project.check()
    assert outcome.status == 3
    assert "the parameters after the load" in outcome.result["reason"]


def test_a_drill_sees_damage_that_noise_would_hide(project):
    load = "if 'whole' not in saved: torch.manual_seed(0)"
    project.script(setup=f"{UNLESS_STRICT}extra['whole'] = 1", steps=11, load=load)
    outcome = project.drill("--only", "missing-key", "--no-timed")
    assert outcome.result["baseline"] == "control"
    assert "silent" in outcome.outcomes("missing-key")
