"""Running a benchmark in a fresh process on a given number of cores, and saying what it ran on."""

import json
import os
import platform
import subprocess
from pathlib import Path

HERE = Path(__file__).parent
THREAD_COUNTS = ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
# These would keep OpenBLAS from its best kernels, and make a source tree compile its Python at every import.
UNSET = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE")
CAN_PIN = hasattr(os, "sched_setaffinity")
CORES = sorted(os.sched_getaffinity(0)) if CAN_PIN else list(range(os.cpu_count()))


def measure(python, *arguments, cores=1, **variables):
    """The JSON on the last line that `python *arguments` prints, pinned to `cores` cores with as many BLAS threads."""
    environment = {name: value for name, value in os.environ.items() if name not in UNSET}
    environment |= dict.fromkeys(THREAD_COUNTS, str(cores)) | variables
    pin = (lambda: os.sched_setaffinity(0, CORES[:cores])) if CAN_PIN else None
    command = [python, *map(str, arguments)]
    printed = subprocess.run(command, env=environment, preexec_fn=pin, stdout=subprocess.PIPE, check=True).stdout
    return json.loads(printed.splitlines()[-1])


def versions(python, *packages):
    """The versions of `packages` in the environment of `python`, as a phrase."""
    code = "import json, sys, importlib.metadata as m; print(json.dumps([m.version(p) for p in sys.argv[1:]]))"
    return ", ".join(f"{name} {version}" for name, version in zip(packages, measure(python, "-c", code, *packages)))


def hardware():
    """The processor and the system, as a phrase."""
    details = Path("/proc/cpuinfo")
    lines = details.read_text().splitlines() if details.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    processor = names[0] if names else platform.processor() or platform.machine()
    return f"{processor}, {len(CORES)} cores, {platform.system()}" + ("" if CAN_PIN else " (processes are not pinned)")


def figure(value):
    """Three significant digits, with no exponent."""
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:#.3g}"


def print_table(rows):
    """Print dicts as a Markdown table, with a column for each key."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    rule = ["---", *["--:"] * (len(columns) - 1)]
    for cells in (columns, rule, *([row.get(column, "") for column in columns] for row in rows)):
        print("|", " | ".join(cells), "|")
