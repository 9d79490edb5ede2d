"""`--compare samples` on jobs that train with torch."""

from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_example_survives_kills_with_partly_generated_groups(project):
    words = ["python", ROOT / "examples/rl/grpo.py", "--out", "{dir}", "--prompts", "96", "--save-every", "3"]
    outcome = project.check("--compare", "samples", "--kills", "5", "--at", "3", command=words)
    assert (outcome.status, outcome.result["kills"]) == (0, 5)


def test_a_job_with_no_ledger_is_judged_on_its_rows_in_any_order(project):
    """A resume reverses the order of the steps that remain. From step 8, it also swaps a batch for an old one."""
    project.script(
        setup="inputs, labels = torch.randn(12, 4, 5), torch.randn(12, 4, 1)",
        before="row = 11 + start - step if start else step\nx = inputs[0 if (start, row) == (8, 9) else row]",
        every=4,
        save="if not start: torch.save(state, path)",
    )
    result = project.check("--compare", "samples").result
    assert {point["step"]: point["verdict"] for point in result["points"]} == {4: "same", 8: "diverged"}
    assert (result["samples"]["lost"], result["samples"]["repeated"]) == ([36, 37, 38, 39], [0, 1, 2, 3])


def test_a_backward_pass_before_the_first_ledger_call_is_no_step(project):
    after = "from samerun import ledger\nledger.issued([step])\nledger.trained([step])"
    project.script(after=after, load="start += 1")
    result = project.check("--compare", "samples", "--kills", "1").result
    assert (result["samples"]["lost"], result["control_steps"]) == ([4], 12)
