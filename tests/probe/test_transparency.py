import re

PRINT_WEIGHTS = (
    "print('weights', [p.detach().cpu().numpy().tobytes().hex() for p in model.parameters()], random.random())"
)
COMPILED = """
random.seed(0)
plain = model
model = torch.compile(plain)

@torch.compile
def second_opinion(x):
    plain(x).square().mean().backward()
"""


def weights_in(text):
    return re.search(r"weights .*", text)[0]


def test_the_probe_changes_no_bit_of_a_run_compiled_or_not(project):
    project.script(
        optimizer="torch.optim.AdamW(model.parameters())",
        setup=COMPILED,
        after="second_opinion(x)\nplain(x).sum().backward()\noptimizer.step()",
        finish=PRINT_WEIGHTS,
        steps=6,
    )
    (project.folder / "plain").mkdir()
    unprobed = weights_in(project.run("python", "train.py", "plain").text)
    assert project.check().result["verdict"] == "same"
    assert weights_in((project.folder / ".samerun/last/control.log").read_text()) == unprobed


def test_another_sitecustomize_still_runs_and_no_signal_handler_is_installed(project):
    project.write("site/sitecustomize.py", "import builtins; builtins.theirs = 'ran'")
    project.environment["PYTHONPATH"] = str(project.folder / "site")
    program = "import signal; print(theirs, signal.getsignal(signal.SIGTERM) == signal.SIG_DFL)"
    assert "| ran True" in project.check(command=["python", "-c", program]).text


def test_a_variable_set_before_importing_torch_takes_effect_in_forked_resumes(project):
    project.script(steps=6, setup="print('threads', torch.get_num_threads(), os.getppid())")
    text = (project.folder / "train.py").read_text()
    project.write("train.py", "import os\nos.environ['OMP_NUM_THREADS'] = '1'" + text)
    project.environment["OMP_NUM_THREADS"] = "2"
    assert project.check().result["verdict"] == "same"
    said = [path.read_text().split() for path in sorted(project.folder.glob(".samerun/last/*.log"))]
    assert {words[1] for words in said} == {"1"}
    control, *resumes = (words[-1] for words in said)
    assert len(set(resumes)) == 1
    assert control not in resumes


def test_resumes_are_forked_under_any_environment_and_inherit_what_the_control_did(project):
    project.environment |= {"BASH_FUNC_module%%": "() {  echo\n}", "INPUT_LEARNING-RATE": "1", "spark.master": "local"}
    inherited = "signal.getsignal(signal.SIGINT).__class__.__name__, os.environ['spark.master']"
    project.script(steps=6, setup=f"import signal\nprint(os.getppid(), {inherited})")
    assert project.check().result["verdict"] == "same"
    control, *resumes = [path.read_text().split() for path in sorted(project.folder.glob(".samerun/last/*.log"))]
    assert len({words[0] for words in resumes}) == 1
    assert resumes[0][0] != control[0]
    assert {tuple(words[1:]) for words in resumes} == {tuple(control[1:])}


def test_a_checkout_of_a_library_is_imported_by_each_resume_and_the_rest_only_once(project):
    project.write("timm/__init__.py", "print('imported')")
    finish = (
        "class Cycle: pass\nit = Cycle()\nit.me, it.file = it, open(1, 'w', closefd=False)\nit.file.write('flushed')"
    )
    project.script(steps=6, setup="import gc, timm\nprint(gc.isenabled(), os.getppid())", finish=finish)
    assert project.check().result["verdict"] == "same"
    control, *resumes = [path.read_text().split() for path in sorted(project.folder.glob(".samerun/last/*.log"))]
    assert {tuple(words[:2]) for words in (control, *resumes)} == {("imported", "True")}
    assert len({words[2] for words in resumes} - {control[2]}) == 1
    assert control[-1] == resumes[0][-1] == "flushed"
