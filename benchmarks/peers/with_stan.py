"""The hierarchical models in CmdStan, compiled with its optimiser on and range checks off."""

import logging
import resource
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import cmdstanpy
import numpy as np

from peers import arrays


@contextmanager
def compiled(study):
    cmdstanpy.utils.get_logger().setLevel(logging.ERROR)
    name, data = (
        ("last_outcome", arrays.two_step()) if study == "two-step" else ("hgf", arrays.trust())
    )
    data |= {"people": len(data["answered"]), "trials": data["answered"].shape[-1]}
    with tempfile.TemporaryDirectory() as folder:
        source = shutil.copy(Path(__file__).with_name(f"{name}.stan"), folder)
        yield (
            cmdstanpy.CmdStanModel(
                stan_file=source,
                stanc_options={"O1": True},
                cpp_options={"STAN_NO_RANGE_CHECKS": True},
            ),
            data,
        )


def sample(study, chains, warmup, draws, seed):
    with compiled(study) as (model, data):
        fit = model.sample(
            data,
            chains=chains,
            parallel_chains=1,
            seed=seed,
            iter_warmup=warmup,
            iter_sampling=draws,
            show_progress=False,
        )
        found = {k: v.reshape(chains, draws, *v.shape[1:]) for k, v in fit.stan_variables().items()}
        steps = int(fit.method_variables()["n_leapfrog__"].sum())
        return arrays.named(study, found), int(np.sum(fit.divergences)), steps


def gradient_seconds(study):
    """From two runs of fixed step size that differ only in their number of leapfrog steps."""
    with compiled(study) as (model, data):
        costs = []
        for depth in (1, 7):
            before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
            fit = model.sample(
                data,
                chains=1,
                seed=1,
                inits=0.5,
                iter_warmup=0,
                iter_sampling=8,
                adapt_engaged=False,
                step_size=1e-6,
                max_treedepth=depth,
                show_progress=False,
            )
            seconds = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before
            costs.append((seconds, fit.method_variables()["n_leapfrog__"].sum()))
    (short, few), (long, many) = costs
    return (long - short) / (many - few)
