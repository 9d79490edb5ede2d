import sys

PYTEST = (sys.executable, "-m", "pytest", "-q", "-p", "samerun.pytest_plugin")


def test_a_resume_test_passes_or_fails_with_the_commands_own_report(project):
    project.environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    project.script(setup="random.seed(0)", before="x = x + random.random() * len(sys.argv[2:])")
    project.write(
        "test_job.py",
        """
        import sys

        def test_nothing_is_imported_unasked():
            assert [name for name in sys.modules if name.startswith("samerun.")] == ["samerun.pytest_plugin"]

        def test_sound(samerun):
            result = samerun.drill("python train.py {dir}", only="truncate", states=1, timed=False)
            assert [drill.family for drill in result.drills] == ["truncate"]

        def test_faulty(samerun):
            samerun.check("python train.py {dir} noisy", at=4)

        def test_absent(samerun):
            samerun.check("no-such-program")
        """,
    )
    text = project.run(*PYTEST).text
    assert "2 failed, 2 passed" in text, text
    assert "DIVERGED at step 5" in text and "[rng.python, confirmed]" in text and "[cannot-start]" in text
    assert "pytest_plugin.py" not in text
    assert project.leftovers() == []
