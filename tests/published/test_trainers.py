"""Trainers from PyPI, unedited."""

SFT = (
    "trl sft --dataset_name data --model_name_or_path gpt2 --per_device_train_batch_size 4 --max_steps 18 "
    "--learning_rate 1e-3 --report_to none --use_cpu --bf16 false --output_dir {dir}"
)
LIGHTNING = (
    "python cli.py fit --seed_everything 1 --trainer.max_epochs 3 --trainer.accelerator cpu "
    "--trainer.default_root_dir {dir} --trainer.enable_progress_bar false --trainer.limit_train_batches 12 "
    "--model lightning.pytorch.demos.boring_classes.BoringModel "
    "--data lightning.pytorch.demos.boring_classes.BoringDataModule"
)
PPO = (
    "python -m rl_zoo3.train --algo ppo --env CartPole-v1 -n 512 --seed 1 --save-freq 128 --eval-freq -1 "
    "--device cpu -f {dir} -params n_envs:1 n_steps:32 batch_size:32 n_epochs:2"
)


def verdicts(outcome):
    return {point["step"]: point["verdict"] for point in outcome.result["points"] if not point["after_kill"]}


def test_trl_with_lora_resumes_a_stream_exactly_in_its_first_pass_only(project, tiny_gpt2):
    options = "--resume", "--resume_from_checkpoint {checkpoint}", "--save-every", 5, "--at", 5, "--at", 15
    outcome = project.check(*options, command=f"{SFT} --dataset_streaming --use_peft --lora_target_modules c_attn")
    assert verdicts(outcome) == {5: "same", 15: "diverged"}
    assert [cause["kind"] for cause in outcome.confirmed] == ["data", "rng.torch"]
    assert "the library changes it at transformers/" in outcome.confirmed[1]["fix"]
    assert "--save-every made Hugging Face Trainer save every 5 steps" in outcome.result["notes"][0]


def test_lightning_resumes_exactly_between_epochs_and_restarts_its_loader_within_one(project):
    project.write("cli.py", "from lightning.pytorch.cli import LightningCLI\n\nLightningCLI()\n")
    outcome = project.check("--resume", "--ckpt_path {checkpoint}", "--save-every", 15, command=LIGHTNING)
    assert verdicts(outcome)[15] == "diverged"
    assert [cause["kind"] for cause in outcome.confirmed] == ["data"]
    assert "StatefulDataLoader" in outcome.confirmed[0]["fix"]
    assert verdicts(project.check("--resume", "--ckpt_path {checkpoint}", command=LIGHTNING)) == {
        12: "same",
        24: "same",
    }


def test_rl_zoo_restores_its_weights_and_optimizer_and_little_else(project):
    outcome = project.check("--resume", "-i {checkpoint}", "--no-diagnose", "--at", 14, command=PPO)
    assert verdicts(outcome) == {14: "diverged"}
    assert outcome.check("restored-parameters") == outcome.check("restored-optimizer") == {"passed"}
    assert outcome.check("batches") == outcome.check("learning-rates") == {"failed"}
