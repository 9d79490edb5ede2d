import re

import pytest

ADAM = "torch.optim.AdamW(model.parameters(), lr=0.01, {})"
KEEP_RNG = {
    "save": "torch.save(state | {'cuda': torch.cuda.get_rng_state()}, path)",
    "load": "torch.cuda.set_rng_state(saved['cuda'])",
}
WEIGHTS = "print('weights', [p.detach().cpu().numpy().tobytes().hex() for p in model.parameters()])"


def on_gpu(project, options="fused=True", setup="", **changes):
    """A sound job but for `changes`."""
    moved = f"model.cuda()\ninputs, labels = inputs.cuda(), labels.cuda()\noptimizer = {ADAM.format(options)}\n"
    project.script(setup=moved + setup, **{"finish": WEIGHTS} | KEEP_RNG | changes)


def rewrite(project, old, new):
    text = (project.folder / "train.py").read_text()
    assert old in text
    project.write("train.py", text.replace(old, new))


def with_scaler(project, options, load):
    """Its scale starts too high, so that steps are skipped, and grows again."""
    on_gpu(
        project,
        options,
        setup="scaler = torch.amp.GradScaler(init_scale=2.0**18, growth_interval=3)",
        after="scaler.update()\nextra['scaler'] = scaler.state_dict()\nprint('scale', scaler.get_scale())",
        load=f"{KEEP_RNG['load']}\n{load}",
        steps=16,
    )
    rewrite(
        project,
        "nn.functional.mse_loss(model(x), y).backward()",
        "with torch.autocast('cuda'): loss = nn.functional.mse_loss(model(x), y)\n    scaler.scale(loss).backward()",
    )
    rewrite(project, "optimizer.step()", "scaler.step(optimizer)")


def log(project, name="control"):
    return (project.folder / f".samerun/last/{name}.log").read_text()


def weights_in(text):
    return re.search("weights .*", text)[0]


def assert_same_and_unchanged_by_the_probe(project):
    result = project.check().result
    assert (result["verdict"], result["evidence"]) == ("same", "bitwise")
    (project.folder / "plain").mkdir()
    assert weights_in(log(project)) == weights_in(project.run("python", "train.py", "plain").text)
    return result


def causes(outcome):
    return [(cause["kind"], cause["variable"]) for cause in outcome.confirmed]


@pytest.mark.parametrize("options", ["fused=True", "foreach=True", "foreach=True, capturable=True"])
def test_a_sound_job_is_the_same_and_the_probe_changes_no_bit(project, options):
    on_gpu(project, options)
    assert assert_same_and_unchanged_by_the_probe(project)["control_steps"] == 12


def test_so_is_a_compiled_one(project):
    on_gpu(project, setup="model = torch.compile(model)")
    assert_same_and_unchanged_by_the_probe(project)


def test_a_lost_cuda_stream_is_confirmed_and_repaired(project):
    on_gpu(project, load="", before="if os.environ.get('DIE') == str(step): os.kill(os.getpid(), 9)")
    outcome = project.check("--repair")
    assert causes(outcome) == [("rng.torch", "cuda RNG")]
    assert (outcome.confirmed[0]["manner"], outcome.confirmed[0]["first_used_by"]) == ("not-restored", "Dropout")
    assert outcome.result["repair"]["verified"]

    def train(folder, *settings):
        (project.folder / folder).mkdir(exist_ok=True)
        job = "env", *settings, "python", "train.py", folder
        return project.run("samerun", "run", "--repair", outcome.result["repair"]["file"], "--", *job)

    assert not re.search("Warning|Traceback", log(project))
    assert train("killed", "DIE=6").status == -9
    assert weights_in(train("killed").text) == weights_in(log(project))


def test_a_lost_private_generator_is_confirmed(project):
    noise = "x = x + torch.randn(x.shape, device='cuda', generator=noise)"
    on_gpu(project, setup="noise = torch.Generator('cuda').manual_seed(1)", before=noise)
    assert causes(project.check()) == [("rng.generator", "noise")]


@pytest.mark.parametrize("options", ["fused=True", "foreach=True"])
def test_optimizer_state_that_is_saved_but_not_restored_is_confirmed(project, options):
    on_gpu(project, options)
    rewrite(project, 'optimizer.load_state_dict(saved["optimizer"])', "pass")
    outcome = project.check()
    assert causes(outcome) == [("optimizer", "optimizer")]
    assert outcome.confirmed[0]["manner"] == "not-restored"


@pytest.mark.parametrize("options", ["fused=True", "foreach=True"])
def test_mixed_precision_with_skipped_steps_is_the_same(project, options):
    with_scaler(project, options, "scaler.load_state_dict(saved['scaler'])")
    assert assert_same_and_unchanged_by_the_probe(project)["control_steps"] == 16
    scales = [float(scale) for scale in re.findall(r"scale (\S+)", log(project))]
    assert min(scales) < 2**18


@pytest.mark.parametrize("options", ["fused=True", "foreach=True"])
def test_a_lost_scaler_is_confirmed(project, options):
    with_scaler(project, options, "")
    assert causes(project.check()) == [("scaler", "scaler")]


def test_atomic_adds_are_told_from_a_fault_in_deterministic_mode(project):
    scatter = """
many, bins = torch.randn(1 << 20).cuda(), torch.randint(8, (1 << 20,)).cuda()

class Scatter(nn.Module):
    def forward(self, x):
        return x + torch.zeros(8, device="cuda").index_add(0, bins, many) / 1000

model.insert(1, Scatter())
"""
    on_gpu(project, setup=scatter)
    result = project.check().result
    assert result["verdict"] == "same"
    assert any("deterministic mode" in note for note in result["notes"])


ATTENTION = """
class Attend(nn.Module):
    def forward(self, x):
        query = (x.repeat(1, 8)[:, None, None] + context).bfloat16()
        return x + nn.functional.scaled_dot_product_attention(query, query, query).float().mean((1, 2))[:, :8]

context = torch.randn(4, 2, 4096, 64).cuda()
model.insert(1, Attend())
"""


def test_fused_attention_is_the_same_in_deterministic_mode(project):
    on_gpu(project, setup=ATTENTION)
    result = project.check().result
    assert (result["verdict"], result["evidence"]) == ("same", "bitwise")
    assert any("deterministic mode" in note for note in result["notes"])


def test_a_cause_is_proved_and_repaired_in_a_job_with_fused_attention(project):
    on_gpu(project, setup=ATTENTION, load="")
    outcome = project.check("--repair")
    assert causes(outcome) == [("rng.torch", "cuda RNG")]
    assert outcome.result["repair"]["verified"]


def test_atomic_adds_that_build_the_batch_are_no_fault(project):
    setup = "many, bins = torch.randn(1 << 20).cuda(), torch.randint(5, (1 << 20,)).cuda()"
    on_gpu(project, setup=setup, before="x = x + torch.zeros(5, device='cuda').index_add(0, bins, many) / 1000")
    result = project.check().result
    assert result["verdict"] == "same"
    assert any("deterministic mode" in note for note in result["notes"])


def test_a_kernel_with_no_deterministic_version_is_inconclusive(project):
    resample = """
class Resample(nn.Module):
    def forward(self, x):
        grid = torch.linspace(-1, 1, 1 << 19, device="cuda").view(1, 512, 512, 2)
        return x + nn.functional.grid_sample(x[None, None], grid, align_corners=True).square().mean()

model.insert(1, Resample())
"""
    on_gpu(project, setup=resample)
    result = project.check("--no-diagnose").result
    assert result["verdict"] == "inconclusive"
    assert "noise enters in the backward pass" in result["reason"]


def test_resumes_are_forked_and_an_unseeded_stream_is_still_found(project):
    on_gpu(project, setup="print('parent', os.getppid())", load="")
    rewrite(project, "torch.manual_seed(0)", "torch.default_generator.manual_seed(0)")
    assert causes(project.check()) == [("rng.torch", "cuda RNG")]
    logs = sorted((project.folder / ".samerun/last").glob("resume*.log"))
    parents = {re.search(r"parent (\d+)", text)[1] for text in (path.read_text() for path in logs)}
    assert len(parents) == 1
    assert f"parent {parents.pop()}\n" not in log(project)


def test_a_save_that_lands_steps_later_is_known_by_its_weights(project):
    on_gpu(
        project,
        setup="import copy, threading\nheld = None",
        before="""
        if held and step % 4 == 2:
            writer = threading.Thread(target=torch.save, args=(held, path))
            writer.start(), writer.join()
        """,
        save="held = copy.deepcopy(state | {'cuda': torch.cuda.get_rng_state()})",
    )
    result = project.check().result
    assert result["verdict"] == "same"
    assert {point["step"] for point in result["points"]} == {4, 8}


def test_the_waits_for_the_gpu_do_not_grow_with_the_number_of_tensors(project):
    """In this debug mode torch raises on any blocking copy to the host, and that would blind the probe."""
    deep = f"""
model.extend(nn.Sequential(nn.Linear(1, 1), nn.BatchNorm1d(1)).cuda() for _ in range(50))
optimizer = {ADAM.format("fused=True")}
waits, wait = [], torch.cuda.Event.synchronize
torch.cuda.Event.synchronize = lambda event: waits.append(wait(event))
"""
    on_gpu(
        project,
        setup=deep,
        before="torch.cuda.set_sync_debug_mode('error')",
        after="torch.cuda.set_sync_debug_mode('default')\nprint('waits', len(waits))\nwaits.clear()",
    )
    assert project.check().result["verdict"] == "same"
    _, *after_the_first = map(int, re.findall(r"waits (\d+)", log(project)))
    assert 0 < max(after_the_first) <= 12


def test_a_cuda_graph_can_be_captured_under_the_probe(project):
    graphed = "model = torch.cuda.make_graphed_callables(model, (inputs[0].clone(),))"
    on_gpu(project, setup=graphed)
    assert_same_and_unchanged_by_the_probe(project)


@pytest.mark.parametrize(("load", "verdict"), [(KEEP_RNG["load"], "same"), ("", "diverged")])
def test_a_step_that_is_one_cuda_graph_is_checked_by_its_reports(project, load, verdict):
    captured = """
from samerun import adapt
static, graph = inputs[0].clone(), torch.cuda.CUDAGraph()

def train():
    model(static).square().mean().backward()
    optimizer.step()

with torch.cuda.stream(torch.cuda.Stream()):
    train()
torch.cuda.synchronize()
model.zero_grad()
with torch.cuda.graph(graph):
    train()
"""
    on_gpu(project, "fused=True, capturable=True", setup=captured, load=load)
    # The graph holds the addresses of the optimizer's state, which load_state_dict would replace.
    in_place = "[optimizer.state[p][k].copy_(v) for n, p in enumerate(model.parameters()) for k, v in state[n].items()]"
    rewrite(
        project, 'optimizer.load_state_dict(saved["optimizer"])', f'state = saved["optimizer"]["state"]; {in_place}'
    )
    text = (project.folder / "train.py").read_text()
    step = text[text.index("    model.zero_grad()\n    nn.") : text.index("    if (step + 1)")]
    reported = """\
    adapt.begin_step(model, optimizer=optimizer, batch=x)
    static.copy_(x)
    graph.replay()
    adapt.end_step(model, optimizer=optimizer)
"""
    rewrite(project, step, reported)
    assert project.check("--no-diagnose").result["verdict"] == verdict
