ONLY = ("--no-timed", "--only", "preempt")
FLAG = "told = []\nsignal.signal(signal.SIGUSR1, lambda *_: told.append(1))"
SAVE_NOW = "publish(path, encoded(dict(model=model.state_dict(), rng=torch.get_rng_state(), step=step + 1)))"


def once(outcome):
    return next(drill for drill in outcome.result["drills"] if drill["case"] == "preempt/once")


def test_a_job_that_saves_when_told_loses_no_step(project, saver):
    saver(setup=FLAG, after=f"if told: {SAVE_NOW}; sys.exit(1)", steps=20)
    outcome = project.drill(*ONLY, "--notice", "slurm-signal")
    assert outcome.status == 0
    assert [drill["case"] for drill in outcome.result["drills"]] == [
        "preempt/once",
        "preempt/in-a-row",
        "preempt/in-save",
    ]
    assert (once(outcome)["saved_in_time"], once(outcome)["steps_lost"], once(outcome)["resumed_from"]) == (True, 0, 7)
    assert 0 < once(outcome)["margin_seconds"] <= 60


def test_a_save_that_outlasts_the_grace_period_costs_steps(project, saver):
    saver(setup=FLAG, after=f"if told: time.sleep(600); {SAVE_NOW}")
    outcome = project.drill("--case", "preempt/once", "--signal", "SIGUSR1", "--grace", 1)
    assert (once(outcome)["outcome"], once(outcome)["saved_in_time"]) == ("recovered", False)
    assert once(outcome)["steps_lost"] >= 2


def test_a_handler_that_saves_in_mid_step_resumes_as_another_run(project, saver):
    saver(setup=f"def handler(*_):\n    {SAVE_NOW}\n    sys.exit(0)\nsignal.signal(signal.SIGTERM, handler)")
    outcome = project.drill("--case", "preempt/once")
    assert outcome.findings["unsound-last-save"]["outcomes"] == ["silent"]


def test_a_routine_save_just_before_the_signal_is_not_one_made_in_time(project, saver):
    saver(every=1)
    outcome = project.drill("--case", "preempt/once")
    assert (once(outcome)["outcome"], once(outcome)["saved_in_time"]) == ("recovered", False)
