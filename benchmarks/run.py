"""Time probgrad beside NumPyro and Pyro on every workload, and print one Markdown table. `make bench` runs this.

Each figure comes from a fresh, pinned process of time_svi.py or time_eager.py. A ratio is the peer's time over
probgrad's, so above 1 probgrad is ahead. First results and losses are those of the first core count.
"""

import argparse
import compileall
import platform
import sys
from statistics import geometric_mean

import workloads
from processes import CORES, HERE, figure, hardware, measure, print_table, versions

import probgrad
from probgrad._kernels import current_variant

PORTED = ("schools", "logistic", "hierarchical")


def compare(name, peers, core_counts):
    """One workload's pairs of (probgrad's figure, the peer's), by heading."""

    def both(script, peer, cores):
        pythons = {"probgrad": sys.executable, peer: peers}
        results = [measure(python, HERE / script, name, cores=cores, PPL=ppl) for ppl, python in pythons.items()]
        print(f"{script} on {cores}:", *results, file=sys.stderr)
        return {key: tuple(result[key] for result in results) for key in results[0]}

    timed = {cores: both("time_svi.py", "numpyro", cores) for cores in core_counts}
    pairs = {f"Step, {cores} core{'s' * (cores > 1)} (µs)": each["step_us"] for cores, each in timed.items()}
    pairs |= {"First result (s)": timed[core_counts[0]]["first_s"], "Loss": timed[core_counts[0]]["loss"]}
    if name in PORTED:
        pairs["Eager step (µs)"] = both("time_eager.py", "pyro", core_counts[0])["step_us"]
    return pairs


def cells(pairs):
    row = {}
    for heading, (ours, theirs) in pairs.items():
        peer = "Pyro" if heading.startswith("Eager") else "NumPyro"
        row[f"{heading}: probgrad / {peer}"] = f"{figure(ours)} / {figure(theirs)}"
        if heading != "Loss":
            row[ratio_heading(heading)] = figure(theirs / ours)
    return row


def ratio_heading(heading):
    return f"{heading.rpartition(' (')[0]}: ratio"


def mean_ratios(results):
    ratios = {}
    for pairs in results:
        for heading, (ours, theirs) in pairs.items():
            if heading != "Loss":
                ratios.setdefault(ratio_heading(heading), []).append(theirs / ours)
    return {heading: f"**{figure(geometric_mean(each))}**" for heading, each in ratios.items()}


def main():
    names = workloads.NAMES
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", required=True, metavar="PYTHON", help="a Python that has NumPyro and Pyro")
    parser.add_argument("--only", nargs="+", choices=names, default=names, metavar="NAME", help=", ".join(names))
    parser.add_argument("--cores", default="1,2" if len(CORES) > 1 else "1", help="core counts (default: %(default)s)")
    options = parser.parse_args()
    core_counts = [int(count) if count.isdecimal() else 0 for count in options.cores.split(",")]
    if not all(1 <= count <= len(CORES) for count in core_counts):
        parser.error(f"--cores takes counts from 1 to {len(CORES)}, separated by commas, not {options.cores!r}")

    print(f"{hardware()}. Python {platform.python_version()}.")
    print(
        f"probgrad {probgrad.__version__} ({current_variant()} kernels), {versions(sys.executable, 'numpy', 'scipy')}."
    )
    print(f"{versions(options.peers, 'numpyro', 'jax', 'pyro-ppl', 'torch')}.\n", flush=True)
    compileall.compile_dir(probgrad.__path__[0], quiet=1)  # as pip has done for the peers
    results = {name: compare(name, options.peers, core_counts) for name in options.only}
    rows = [{"Workload": name} | cells(pairs) for name, pairs in results.items()]
    rows.append({"Workload": "**Geometric mean**"} | mean_ratios(results.values()))
    print_table(rows)


if __name__ == "__main__":
    main()
