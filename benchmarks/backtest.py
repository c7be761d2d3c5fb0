"""Replays finished sweeps, and counts whom `behind` would have named.

    python benchmarks/backtest.py SWEEP...

`tests/trainer/sweep_job.py` trains such sweeps. It exits 1 if an eventual winner is named.
"""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.runs import read
from support.sweeps import named_behind, winners

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("sweeps", nargs="+", metavar="SWEEP")
    faults = 0
    for sweep in parser.parse_args().sweeps:
        runs = read(sweep).runs
        named, best = named_behind(runs), winners(runs)
        saved = sum(1 - named[run.name] / run.max_steps for run in runs if run.name in named)
        faults += len(best & named.keys())
        losers = f"{len(named.keys() - best)} of {len(runs) - len(best)} losers"
        wrongly = f"{len(best & named.keys())} of {len(best)} winners"
        print(f"{sweep}: named {losers} and {wrongly}; {saved / len(runs):.0%} of steps saved")
    sys.exit(bool(faults))
