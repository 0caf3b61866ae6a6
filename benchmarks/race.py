"""Run raytune_xgb and its peers one after another on the same files, and compare them."""

import argparse
import compileall
import io
import json
import subprocess
import sys
import tarfile
import tempfile
import time
import timeit
import warnings
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from statistics import fmean

from benchmarks.peers.frames import read
from benchmarks.watch import watch
from benchmarks.workloads import ROOT, WORKLOADS
from raytune_xgb import load_model

RELEASE = "207a6a6"
PEERS = {
    "wide123": ["release", "expert", "flaml", "flaml-2x", "recipe", "floor"],
    "clicks": ["release", "expert", "flaml", "flaml-2x", "floor"],
    "weak": ["release", "floor"],
    "wide3391": ["release", "floor"],
    "batch": ["release", "expert", "floor"],
    "real": ["release", "default", "catboost", "bagged", "flaml-2x"],
    "suite": ["release", "default", "catboost", "bagged", "flaml-2x"],
}
PUBLIC = ("real", "suite")  # whose tables are separate races
# These are raced for their loss alone, which no later run would change.
REMEMBERED = ("default", "catboost", "bagged")


def release_folder():
    """Return a copy of the last release, whose own package and contestant then run there."""
    folder = ROOT / f"release-{RELEASE}"
    if not folder.exists():
        archive = subprocess.check_output(["git", "archive", RELEASE], cwd=ROOT.parent)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder, filter="data")
        compileall.compile_dir(folder, quiet=1)
    return folder


def run(name, tables, seed, ours, options):
    """Run one contestant in a process of its own. `ours` is raytune_xgb's result on this seed."""
    began = time.time()
    peer, given, folder = name.partition("-")[0], {}, None
    if peer == "flaml":
        given = {"deadline": began + ours["seconds"] * (2 if name.endswith("-2x") else 1)}
    elif peer == "floor":
        given = {"winners": ours["details"]}
    elif name == "ours-ray-up":
        peer = "ours_ray_up"
    elif options.mlflow and peer in ("ours", "release"):
        given = {"mlflow": {"uri": options.mlflow, "experiment": "benchmarks"}}
    if peer == "release":
        peer, folder = "ours", release_folder()
    with tempfile.TemporaryDirectory() as out:
        task = {"peer": peer, "tables": list(map(asdict, tables)), "seed": seed, "given": given}
        Path(out, "task.json").write_text(json.dumps(task))
        command = [sys.executable, "-m", "benchmarks.contestant", out]
        usage = watch(command, ROOT / "race.log", options.memory, folder)
        answers = json.loads(Path(out, "answers.json").read_text())
        is_timed = peer == "ours" and options.workload in PUBLIC
        rate = rows_a_second(out, tables[0]) if is_timed else None
    began = answers[0]["started_at"] or began
    return {
        "contestant": name,
        "seed": seed,
        "seconds": max(answer["saved_at"] for answer in answers) - began,
        "loss": answers[0]["loss"] and fmean(answer["loss"] for answer in answers),
        "peak_bytes": usage.peak_bytes,
        "rows_a_second": rate,
        "trace": [(at - began, loss) for at, loss in answers[0]["trace"]],
        "details": [answer["details"] for answer in answers],
    }


def rows_a_second(out, table):
    """Return how fast a run's model predicts its test table."""
    model, rows = load_model(out), read(table.test)
    with warnings.catch_warnings(action="ignore"):
        return len(rows) / min(timeit.repeat(lambda: model.predict(rows), number=1, repeat=2))


def race(title, tables, options):
    results = []
    for seed in range(options.seeds):
        ours = None
        for name in ["ours", *options.peers]:
            file = ROOT / f"{title}-{name}-{seed}-xgboost-{version('xgboost')}.json"
            if name in REMEMBERED and not file.exists():
                file.write_text(json.dumps(run(name, tables, seed, ours, options)))
            is_known = name in REMEMBERED
            results.append(
                json.loads(file.read_text()) if is_known else run(name, tables, seed, ours, options)
            )
            ours = ours or results[-1]
            (ROOT / f"{title}.json").write_text(json.dumps(results, indent=1))
            print(
                f"{name}, seed {seed}: {results[-1]['seconds']:.0f} s, loss {results[-1]['loss']}",
                file=sys.stderr,
            )
    return results


def print_table(title, results):
    def mean(name, key):
        values = [result.get(key) for result in results if result["contestant"] == name]
        return fmean(values) if all(values) else None

    print(
        f"\n{title}\n\n| Contestant | Seconds | Times ours | Test loss | "
        "Ours against it | Peak, GB | Rows predicted a second |"
    )
    print("| --- |" + " ---: |" * 6)
    for name in dict.fromkeys(result["contestant"] for result in results):
        seconds, loss, peak = (mean(name, key) for key in ("seconds", "loss", "peak_bytes"))
        losses = f"{loss:.5g} | {mean('ours', 'loss') / loss - 1:+.2%}" if loss else " | "
        rate = mean(name, "rows_a_second")
        memory = f"{peak / 1e9:.1f}" if peak else ""
        print(
            f"| {name} | {seconds:,.0f} | {seconds / mean('ours', 'seconds'):.2f} | "
            f"{losses} | {memory} | {f'{rate:,.0f}' if rate else ''} |",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--rows", type=int, help="of the largest table")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--peers", nargs="*", help="also ours-ray-up, which finds Ray running")
    parser.add_argument("--tables", nargs="*", help="only the tables of these names")
    parser.add_argument("--trials", type=int)
    parser.add_argument("--rounds", type=int)
    parser.add_argument("--memory", action="store_true", help="also measure peak memory")
    parser.add_argument("--mlflow", metavar="URI", help="a tracking server for raytune_xgb")
    options = parser.parse_args()
    options.peers = PEERS[options.workload] if options.peers is None else options.peers
    make, rows = WORKLOADS[options.workload]
    changed = {name: vars(options)[name] for name in ("trials", "rounds") if vars(options)[name]}
    tables = [replace(t, settings=t.settings | changed) for t in make(options.rows or rows)]
    tables = [table for table in tables if table.name in (options.tables or [table.name])]
    # The public tables are separate races. The others are one each.
    heats = (
        {t.name: [t] for t in tables}
        if options.workload in PUBLIC
        else {f"{options.workload}-{options.rows or rows}": tables}
    )
    for title, heat in heats.items():
        results = race(title, heat, options)
        print_table(f"{title}, xgboost {version('xgboost')}, {options.seeds} seed(s)", results)
        print(f"\nJSON: {ROOT / title}.json")


if __name__ == "__main__":
    main()
