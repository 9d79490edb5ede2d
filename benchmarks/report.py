"""The size of the report of a real check of a long job, and how long it takes to open.

python benchmarks/report.py [--steps 100000] [--keep FOLDER]
"""

import argparse
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

import samerun

JOB = """
import sys
from pathlib import Path

import torch

torch.manual_seed(0)
model, rows = torch.nn.Linear(4, 1, bias=False), torch.randn(101, 4, 4)
path, steps, start = Path(sys.argv[1], "last.pt"), int(sys.argv[2]), 0
if path.exists():
    saved = torch.load(path)
    model.load_state_dict(saved["model"])
    start = saved["step"]
for step in range(start, steps):
    model.weight.grad = None
    (model(rows[step % 101]) - 4 * rows[step % 101, :, :1] + torch.randn(4, 1)).square().mean().backward()
    model.weight.data -= 2 / steps * model.weight.grad
    if step + 1 in (steps * 9 // 10, steps * 19 // 20):
        torch.save({"model": model.state_dict(), "step": step + 1}, path)
"""
QUIET = "--disable-gpu --disable-quic --disable-background-networking --disable-component-update --disable-sync"
PAINTED = "new Promise((done) => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))"


def seconds_to_open(report: Path) -> float:
    """From the navigation to the first frame after the load, as the median of five new tabs."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET.split())
        times = []
        for _ in range(5):
            page = browser.new_page()
            page.goto(report.resolve().as_uri())
            times.append(page.evaluate(PAINTED) / 1000)
            page.close()
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--keep", type=Path, help="Copy the report's folder here.")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "train.py").write_text(JOB)
        command = [sys.executable, "train.py", "{dir}", str(args.steps)]
        result = samerun.check(command, cwd=folder, settings=samerun.Settings(steps=args.steps + 1, diagnose=False))
        report = Path(folder, result.report)
        if args.keep:
            shutil.copytree(report.parent, args.keep, dirs_exist_ok=True)
        print(f"{result.control_steps:,} steps, {len(result.points)} resumes, {result.verdict}")
        print(f"report.html {report.stat().st_size:,} bytes; result.json {len(result.to_json()):,} bytes")
        print(f"opens in {seconds_to_open(report):.2f} s")


if __name__ == "__main__":
    main()
