"""Starts the probe in each Python process of a job. Any Python must be able to run this file."""

import os
import sys


def _run_other_sitecustomize() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    this = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this)


def _start_probe() -> None:
    try:
        from samerun.probe.startup import start

        start()
    except (ImportError, SyntaxError):
        import importlib.util

        run = os.environ.get("SAMERUN_RUN")
        if run:
            with open(os.path.join(run, "unprobed"), "a") as note:
                note.write(("torch " if importlib.util.find_spec("torch") else "- ") + sys.executable + "\n")
        elif "SAMERUN_REPAIR" in os.environ:
            sys.stderr.write("samerun is not installed for " + sys.executable + ". [not-installed]\n")
            os._exit(2)


try:
    _run_other_sitecustomize()
finally:
    _start_probe()
