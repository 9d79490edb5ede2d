import fcntl
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from click.testing import CliRunner

from samerun.cli import main


@pytest.fixture(scope="session")
def real(tmp_path_factory):
    """A folder of checkpoints that the real frameworks wrote, shared by all workers and never changed."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "real-checkpoints"
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "written").exists():
            folder.mkdir()
            writer = Path(__file__).with_name("write_checkpoints.py")
            subprocess.run([sys.executable, writer, folder], check=True, timeout=600)
            (folder / "written").touch()
    return folder


@pytest.fixture
def copy_of(real, tmp_path):
    def copy(name):
        source = real / name
        return (shutil.copytree if source.is_dir() else shutil.copy)(source, tmp_path / source.name)

    return copy


class Run(NamedTuple):
    status: int
    output: str
    report: dict

    @property
    def slugs(self):
        return {fault["slug"] for fault in self.report["faults"]}

    @property
    def differences(self):
        return {difference["key"]: difference["kind"] for difference in self.report["differences"]}


@pytest.fixture(scope="session")
def samerun(tmp_path_factory):
    """Run the command. An exception that would have been a traceback fails the test."""
    file = tmp_path_factory.mktemp("reports") / "report.json"

    def run(*words):
        file.unlink(missing_ok=True)
        result = CliRunner().invoke(main, [*map(str, words), "--json", str(file)], catch_exceptions=False)
        return Run(result.exit_code, result.output, json.loads(file.read_text()) if file.exists() else {})

    return run
