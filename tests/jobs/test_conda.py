# Conda builds Python against an old C library, which leaves these out.
AS_CONDA = """
import os

del os.pidfd_open, os.memfd_create, os.copy_file_range
spawn = os.posix_spawn

def posix_spawn(*words, setsid=False, **options):
    if setsid:
        raise NotImplementedError("posix_spawn: setsid unavailable on this platform")
    return spawn(*words, **options)

os.posix_spawn = posix_spawn
"""


def test_resumes_are_forked_in_a_python_that_lacks_the_newer_system_calls(project):
    project.write("site/sitecustomize.py", AS_CONDA)
    project.environment["PYTHONPATH"] = f"{project.folder / 'site'}:{project.environment.get('PYTHONPATH', '')}"
    project.script(setup="import gc; print('forked', gc.get_freeze_count() > 10000)")
    assert project.check("--at", 4).result["verdict"] == "same"
    assert "forked True" in (project.folder / ".samerun/last/resume-from-step-8-after-a-kill.log").read_text()
