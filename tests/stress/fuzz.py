"""Run seeded cases in child processes, so that a crash or a hang is reported with its seed like any other fault.

python -m tests.stress.fuzz arrays 0 5000    # a kind of case, the first seed, and the one to stop at
python -m tests.stress.fuzz arrays 1234      # one case, here, with its arguments and traceback
"""

import importlib
import multiprocessing
import sys
import traceback

import numpy as np

KINDS = {
    "arrays": "calls",
    "indexing": "calls",
    "layers": "calls",
    "distributions": "calls",
    "extents": "extents",
    "damage": "damage",
    "programs": "programs",
    "axes": "programs",
    "scans": "programs",
    "flows": "programs",
    "steps": "programs",
    "regressions": "regressions",
    "models": "models",
    "files": "models",
}
SECONDS = 60  # after which one case counts as a hang


def run_case(kind, seed, note):
    case = getattr(importlib.import_module(f"tests.stress.{KINDS[kind]}"), f"{kind}_case")
    with np.errstate(all="ignore"):
        case(np.random.default_rng(seed), note)


def _work(kind, seeds, pipe):
    for seed in seeds:
        try:
            run_case(kind, seed, lambda subject, *details: pipe.send(("subject", subject)))
            pipe.send(("done", None))
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            text = " ".join(str(error).split())[:240]
            pipe.send(("done", f"{type(error).__name__} in {frame.name}, line {frame.lineno}: {text}"))


def faults(kind, seeds, seconds=SECONDS):
    """A line for each case that fails."""
    context, seeds = multiprocessing.get_context("spawn"), list(seeds)
    while seeds:
        ours, theirs = context.Pipe(duplex=False)
        child = context.Process(target=_work, args=(kind, seeds, theirs), daemon=True)
        child.start()
        theirs.close()
        subject, alive = "", True
        while seeds and alive:
            try:
                alive = ours.poll(seconds)
                event, text = ours.recv() if alive else ("done", "it hangs")
            except EOFError:
                child.join()
                alive, event, text = False, "done", f"it crashed with code {child.exitcode}"
            if event == "subject":
                subject = text
                continue
            seed = seeds.pop(0)
            if text:
                yield f"{kind} {seed} {subject}: {text}"
        child.kill()
        child.join()


if __name__ == "__main__":
    kind, *bounds = sys.argv[1:]
    if len(bounds) == 1:
        run_case(kind, int(bounds[0]), print)
    else:
        for fault in faults(kind, range(*map(int, bounds))):
            print(fault, flush=True)
