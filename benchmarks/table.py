"""Time every feature beside its peers and limits, and print one table: python benchmarks/table.py [NAME...]

It wants Linux, an idle machine, 20 GiB of memory, and 25 GiB under TMPDIR on a real disk. A peer that is not installed
is left out. Each ratio is ours over theirs, from one run, so less is better.
"""

import importlib
import shutil
import sys
import tempfile
import time
import traceback
from pathlib import Path

from measure import BENCHMARKS, JOBS

MODULES = ("commands", "check", "drill", "formats", "store", "rl", "scale")


def shown(value, unit):
    if unit == "s" and value < 0.1:
        return f"{value * 1e3:.3g} ms"
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def line(name, row):
    ratio = row.ours / row.theirs
    target = "" if row.most is None else f"{row.most:g}" + ", **missed**" * (round(ratio, 2) > row.most)
    against = f"{row.against}: {shown(row.theirs, row.unit)}"
    return f"| {name} | {row.what} | {shown(row.ours, row.unit)} | {against} | {ratio:.3g} | {target} |"


def print_rows(name):
    with tempfile.TemporaryDirectory() as scratch:
        for number, row in enumerate(BENCHMARKS[name](Path(shutil.copytree(JOBS, Path(scratch, "jobs"))))):
            print(line("" if number else f"`{name}`", row), flush=True)


def main(names):
    for module in MODULES:
        importlib.import_module(module)
    if set(names) - BENCHMARKS.keys():
        raise SystemExit(f"{__doc__}\nThe names: {' '.join(BENCHMARKS)}")
    print("| name | what | ours | against | ratio | at most |\n| --- | --- | --- | --- | --- | --- |", flush=True)
    began, failed = time.monotonic(), []
    for name in names or BENCHMARKS:
        try:
            print_rows(name)
        except Exception:  # The rest of a long run is still worth having.
            traceback.print_exc()
            failed.append(name)
    print(f"\nIt took {(time.monotonic() - began) / 60:.0f} min.")
    if failed:
        raise SystemExit(f"These failed: {' '.join(failed)}")


if __name__ == "__main__":
    main(sys.argv[1:])
