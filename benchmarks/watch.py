"""Running a command while watching its time and the memory of all its processes."""

import os
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass

import psutil


@dataclass(frozen=True)
class Usage:
    seconds: float
    peak_bytes: int  # of all processes together, with shared pages counted once
    main_bytes: int  # the first process's own


def watch(command, log, memory=False, package=None):
    """Run a command to its end. Watching all its processes' memory costs a little of its time.

    `package` is a folder to run in and to import from, in Ray's workers too.
    """
    elsewhere = (
        {"cwd": package, "env": os.environ | {"PYTHONPATH": str(package)}} if package else {}
    )
    began, peak, main = time.perf_counter(), 0, 0
    with log.open("a") as output:
        process = psutil.Popen(command, stdout=output, stderr=subprocess.STDOUT, **elsewhere)
        while process.poll() is None:
            with suppress(psutil.Error):  # a process may end while it is being read
                own = process.memory_info()
                main = max(main, own.rss - own.shared)
                family = [process, *process.children(recursive=True)] if memory else []
                peak = max(peak, sum(member.memory_full_info().pss for member in family))
            time.sleep(1 if memory else 0.2)
        if process.wait():
            raise SystemExit(f"{' '.join(map(str, command))} failed. See {log}.")
    return Usage(time.perf_counter() - began, peak, main)
