"""Runs the differential benchmark, and exits with status 1 if any case fails.

python -m benchmarks.differential [--seeds 0-199] [--trials 10]
"""

import argparse
import json
import math
import sys
import tempfile
import time
import traceback
from dataclasses import asdict
from pathlib import Path
from typing import Any

from benchmarks.differential.comparison import MAX_OPTIMISM, MAX_REGRET, compare_with_plain_xgboost
from benchmarks.differential.tables import generate_case
from raytune_xgb.cluster.connection import connected

RESULTS_PATH = Path(__file__).parents[2] / "bench-data" / "differential.jsonl"
WORST_CASE_COUNT = 5


def parse_seeds(text: str) -> list[int]:
    """Return the seeds in `text`: integers and inclusive ranges, such as `3,7,10-19`."""
    seeds: list[int] = []
    for item in text.split(","):
        first, separator, last = item.strip().partition("-")
        last = last if separator else first
        if not (first.isdecimal() and last.isdecimal() and int(first) <= int(last)):
            raise argparse.ArgumentTypeError(
                f"{item!r} is neither a seed nor an ascending range such as 0-199"
            )
        seeds.extend(range(int(first), int(last) + 1))
    return seeds


def run_case(seed: int, trials: int) -> dict[str, Any]:
    """Return the JSON record of `seed`. An exception of the run is one of its `failures`."""
    case = generate_case(seed)
    record = {
        "seed": seed,
        "trials": trials,
        "objective": case.objective,
        "row_count": len(case.training_table),
        "column_count": len(case.training_table.columns),
        "traits": case.traits,
        "has_drift": case.has_drift,
    }
    with tempfile.TemporaryDirectory(prefix="differential-") as directory:
        try:
            comparison = compare_with_plain_xgboost(case, Path(directory) / "run", trials)
        except Exception as error:
            return record | {"failures": [repr(error)], "traceback": traceback.format_exc()}
    return record | asdict(comparison) | {"failures": comparison.list_violations()}


def format_record(record: dict[str, Any]) -> str:
    """Return a one-line summary of `record`."""
    status = "FAIL" if record["failures"] else "ok"
    if "traceback" in record:
        outcome = record["failures"][0]
    else:
        optimism = "n/a" if record["optimism"] is None else f"{record['optimism']:+.1%}"
        outcome = f"regret {record['regret']:+7.1%}  optimism {optimism:>7}"
        outcome += f"  {record['seconds']:5.1f} s"
    return (
        f"{record['seed']:>4}  {status:<4}  {outcome}  {record['objective']:<20}  "
        f"{record['row_count']:>6,} x {record['column_count']:<2}  {', '.join(record['traits'])}"
    )


def print_worst_cases(records: list[dict[str, Any]], key: str, limit: float) -> None:
    """Print the `WORST_CASE_COUNT` records with the highest value of `key`, NaN first."""
    measured_records = [record for record in records if record.get(key) is not None]
    measured_records.sort(key=lambda record: (not math.isnan(record[key]), -record[key]))
    print(f"\nHighest {key} of {len(measured_records)} cases (limit {limit:.0%}):")
    for record in measured_records[:WORST_CASE_COUNT]:
        print(format_record(record))


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.differential", description=__doc__)
    parser.add_argument("--seeds", type=parse_seeds, default="0-199", help="such as 3,7,10-19")
    parser.add_argument("--trials", type=int, default=10, help="the number of trials per case")
    arguments = parser.parse_args()

    RESULTS_PATH.parent.mkdir(exist_ok=True)
    start_time = time.perf_counter()
    started_at = time.strftime("%Y-%m-%dT%H:%M:%S%z")
    records = []
    with connected(), RESULTS_PATH.open("a") as results_file:
        for seed in arguments.seeds:
            record = {"started_at": started_at} | run_case(seed, arguments.trials)
            records.append(record)
            print(format_record(record), flush=True)
            print(json.dumps(record), file=results_file, flush=True)

    print_worst_cases(records, "regret", MAX_REGRET)
    print_worst_cases(records, "optimism", MAX_OPTIMISM)
    failed_seeds = [str(record["seed"]) for record in records if record["failures"]]
    minutes = (time.perf_counter() - start_time) / 60
    print(f"\n{len(failed_seeds)} of {len(records)} cases failed in {minutes:.1f} minutes.")
    print(f"Results: {RESULTS_PATH}")
    if failed_seeds:
        print(f"To repeat the failed cases: --seeds {','.join(failed_seeds)}")
    return 1 if failed_seeds else 0


if __name__ == "__main__":
    sys.exit(main())
