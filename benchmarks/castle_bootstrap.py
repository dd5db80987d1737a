"""The castle study's bootstrap test of six sub-models, on a simulated cohort of 62 × 2.

    python benchmarks/castle_bootstrap.py --replicates 1001     # the published size
    python benchmarks/castle_bootstrap.py --calibrate --replicates 19 --cohorts 1

With --calibrate the data come from each sub-model in turn, so about 5% of tests should reject.
With 19, 39, 59 … replicates the level 0.05 can be met exactly.
"""

import argparse
import resource
import sys
from time import perf_counter, process_time

import numpy as np
import pandas as pd

import trialwise as tw
from trialwise.tasks import castle

FULL = castle.CreditAssignment


def test(source, nested, options, seed):
    cohort = castle.cohort(options.participants, seed=seed)
    cohort = cohort.drop(columns=list(source.constraints()))
    trials = tw.simulate(castle.Castle, source, cohort, seed=seed)
    settings = {"seed": seed, "cores": options.cores, "device": options.device}
    return tw.bootstrap_test(FULL, nested, trials, options.replicates, **settings)


def calibrate(models, options):
    rows = []
    for index, (name, model) in enumerate(models.items()):
        seeds = options.seed + index * options.cohorts + np.arange(options.cohorts)
        tests = [test(model, model, options, seed) for seed in seeds]
        p = pd.concat([each.participants()["p_value"] for each in tests])
        group = pd.concat([each.group() for each in tests])
        counts = len(p), (p <= 0.05).sum(), len(group), (group["p_value"] <= 0.05).sum()
        rows.append((name, *counts, group["failed_refits"].sum()))
    columns = ["nested", "sequences", "rejected", "groups", "groups rejected", "failed refits"]
    table = pd.DataFrame(rows, columns=columns).set_index("nested")
    table.loc["all"] = table.sum()
    table.insert(2, "rate", table["rejected"] / table["sequences"])
    table.insert(3, "error", np.sqrt(0.05 * 0.95 / table["sequences"]))
    print(table.round(3).to_string())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--replicates", type=int, default=39)
    parser.add_argument("--calibrate", action="store_true")
    parser.add_argument("--cohorts", type=int, default=1, help="for each sub-model, to calibrate")
    parser.add_argument("--participants", type=int, default=62)
    parser.add_argument("--models", nargs="+", choices=castle.SUBMODELS, default=castle.SUBMODELS)
    parser.add_argument("--cores", type=int)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    models = {name: castle.SUBMODELS[name] for name in options.models}

    wall, cpu = perf_counter(), process_time()
    if options.calibrate:
        calibrate(models, options)
    else:
        print(test(FULL, models, options, options.seed))
    wall, cpu = perf_counter() - wall, process_time() - cpu
    cohorts = options.cohorts if options.calibrate else 1
    sessions = cohorts * len(models) * 2 * options.participants * options.replicates
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(
        f"{sessions:,} simulated sessions in {wall:.0f} s ({cpu:.0f} CPU-seconds, "
        f"{1000 * cpu / sessions:.2f} ms each, compiling included); "
        f"peak memory {peak / (1e9 if sys.platform == 'darwin' else 1e6):.2f} GB"
    )


if __name__ == "__main__":
    main()
