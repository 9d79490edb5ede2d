"""How often a language model names a right kind of cause, beside always guessing the commonest.

    python benchmarks/advisor.py URL --cases DIR [--save DIR]   # check each diverged run, then ask
    python benchmarks/advisor.py URL --requests DIR             # ask again what --save kept
    python benchmarks/advisor.py URL --requests DIR --cases DIR # the same, with the cases' labels

A case is a folder with a `case.toml`, as in tests/cases. A folder of requests holds a `CASE.json` for each
run, as `--advisor-payload` writes it, and a `kinds.json` of the form {"CASE": ["a right kind", ...]}.
"""

import argparse
import json
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import tomllib
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from samerun.diagnosis import advisor


class Run(NamedTuple):
    folder: Path
    resume: str
    command: str
    kinds: list[str]


def labelled_runs(cases: Path) -> dict[str, Run]:
    """An answer holds one kind, so where a run has several causes, any of them counts."""
    runs = {}
    for path in sorted(cases.glob("*/case.toml")):
        spec = tomllib.loads(path.read_text())
        labelled = [run for run in spec["run"] if run.get("cause") or run.get("causes_all")]
        for number, run in enumerate(labelled, 1):
            name = path.parent.name + (f".{number}" if number > 1 else "")
            kinds = sorted({*run.get("cause", []), *run.get("causes_all", [])})
            runs[name] = Run(path.parent, spec.get("resume", ""), run["command"], kinds)
    return runs


def make_request(run: Run, target: Path) -> None:
    """The job is copied without its label, to a folder whose name gives nothing away."""
    target.unlink(missing_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        project = Path(scratch, "project")
        shutil.copytree(run.folder, project, ignore=shutil.ignore_patterns("case.toml", "__pycache__"))
        project.chmod(0o755)
        words = [sys.executable, "-m", "samerun", "check", "--no-diagnose", f"--resume={run.resume}"]
        words += ["--advisor-payload", str(target.resolve()), "--", *shlex.split(run.command)]
        done = subprocess.run(words, cwd=project, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if not target.exists():
        print(f"{target.stem} gave no request:\n{done.stdout}{done.stderr}", file=sys.stderr)


def score(options: argparse.Namespace, requests: Path, labels: dict[str, list[str]]) -> None:
    asked = {name: kinds for name, kinds in labels.items() if (requests / f"{name}.json").exists()}
    if not asked:
        sys.exit("No labelled run has a request.")
    right, answers, statuses, seconds = 0, Counter(), Counter(), []
    for name, kinds in asked.items():
        body = (requests / f"{name}.json").read_bytes()
        if options.model:
            body = json.dumps(json.loads(body) | {"model": options.model}).encode()
        started = time.monotonic()
        advice = advisor.ask(options.url, body, options.timeout)
        seconds.append(time.monotonic() - started)
        right += advice.kind in kinds
        statuses[advice.status] += 1
        said = f"{advice.kind}, {advice.action}" if advice.kind else advice.status
        answers[said] += 1
        note = "right" if advice.kind in kinds else f"wrong: {' or '.join(kinds)}"
        print(f"{name:38} {said:34} {note if advice.kind else advice.reason}", flush=True)

    commonest, hits = Counter(kind for kinds in asked.values() for kind in kinds).most_common(1)[0]
    print()
    for who, count in (("the model", right), (f"always {commonest}", hits)):
        print(f"{who}: {count}/{len(asked)} right ({count / len(asked):.0%})")
    for title, counts in (("statuses", statuses), ("answers", answers)):
        print(f"{title}: {'; '.join(f'{count} {what}' for what, count in counts.most_common())}")
    print(f"median answer: {statistics.median(seconds):.1f} s")
    if missing := sorted(labels.keys() - asked.keys()):
        print(f"left out, for want of a request: {', '.join(missing)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("url", help="the base URL of an OpenAI-compatible API")
    parser.add_argument("--cases", type=Path, metavar="DIR")
    folders = parser.add_mutually_exclusive_group()
    folders.add_argument("--requests", type=Path, metavar="DIR")
    folders.add_argument("--save", type=Path, metavar="DIR")
    parser.add_argument("--model", help="ask for this model, not the one that the requests name")
    parser.add_argument("--timeout", type=float, default=600, help="seconds for one answer")
    options = parser.parse_args()

    if not options.cases:
        if not options.requests or not (options.requests / "kinds.json").exists():
            parser.error("give --cases, or --requests with a kinds.json in it")
        score(options, options.requests, json.loads((options.requests / "kinds.json").read_bytes()))
        return
    runs = labelled_runs(options.cases)
    labels = {name: run.kinds for name, run in runs.items()}
    with tempfile.TemporaryDirectory() as scratch:
        requests = options.requests or options.save or Path(scratch)
        if not options.requests:
            requests.mkdir(parents=True, exist_ok=True)
            (requests / "kinds.json").write_text(json.dumps(labels, indent=2) + "\n")
            for name, run in runs.items():
                make_request(run, requests / f"{name}.json")
        score(options, requests, labels)


if __name__ == "__main__":
    main()
