"""Prints the CPU time of ledger calls, in microseconds an id: python timed.py DIR"""

import sys
import time
from pathlib import Path

from samerun import ledger

path = Path(sys.argv[1], "done.json")
first = 200_000 if path.exists() else 0
for size in () if first else (1, 64):
    batches = [list(range(start, start + size)) for start in range(first, first + 100_000 - size + 1, size)]
    first += 100_000
    for call in (ledger.issued, ledger.trained):
        started = time.process_time()
        for batch in batches:
            call(batch)
        print(f"{call.__name__}, {size} a call: {(time.process_time() - started) / len(batches) / size * 1e6:.3f} µs")
path.write_text("1")
ledger.issued([-1])
ledger.trained([-1])
