"""A million samples, a thousand a step, of which a resume loses those in flight: python many.py DIR"""

import sys
from pathlib import Path

from samerun import ledger

STEPS, BATCH = 1000, 1000
path = Path(sys.argv[1], "cursor.json")
first = int(path.read_text()) if path.exists() else 0
ledger.issued(range(first * BATCH, (first + 1) * BATCH))
for step in range(first, STEPS):
    ledger.trained(range(step * BATCH, (step + 1) * BATCH))
    if step + 1 < STEPS:
        ledger.issued(range((step + 1) * BATCH, (step + 2) * BATCH))
    if step + 1 == STEPS // 2:
        path.write_text(str(step + 2))
