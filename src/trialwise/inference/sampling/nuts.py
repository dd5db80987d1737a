"""Hierarchical Bayesian fits: warm up, then sample until the draws can be trusted."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import xarray as xr

from trialwise.inference.hierarchical import HierarchicalFit, posterior_groups
from trialwise.inference.job import Job, whole_number
from trialwise.inference.sampling.chains import Chains
from trialwise.inference.sampling.density import Density
from trialwise.inference.sampling.verdict import MOST_RHAT, judge
from trialwise.inference.sampling.warmup import Warmup
from trialwise.inference.summaries import mixing
from trialwise.model import InputError

#: After a divergence, sampling starts again at the next of these targets.
_SAFER_TARGETS = (0.95, 0.99)
_DRAWS_BETWEEN_LOOKS = 100
_FEWEST_DRAWS = 10
_RETUNING = 60


@dataclass(frozen=True)
class NUTS:
    """The No-U-Turn sampler. Counts are for each chain.

    Attributes:
        draws: The fewest to take. Sampling goes on until every group-level quantity has
            R-hat ≤ 1.01 and a bulk effective sample size of `ess`, or until `max_draws`.
        target_acceptance: By default 0.8, raised as far as 0.99 if transitions diverge.
        whiten: Learn each participant's geometry and modes. If not, this is plain NUTS on the
            non-centred form: slower, and of use as a check.
    """

    chains: int = 4
    warmup: int = 300
    draws: int | None = None
    max_draws: int | None = None
    ess: int = 400
    target_acceptance: float | None = None
    max_depth: int = 10
    whiten: bool = True

    def __post_init__(self) -> None:
        whole_number("chains", self.chains, least=2, most=256)
        whole_number("warmup", self.warmup, least=10, most=10**6)
        whole_number("ess", self.ess, least=100, most=10**7)
        whole_number("max_depth", self.max_depth, least=1, most=20)
        if self.max_draws is not None:
            whole_number("max_draws", self.max_draws, least=_FEWEST_DRAWS, most=10**6)
        if self.draws is None:
            object.__setattr__(self, "draws", min(1000, self.max_draws or 1000))
        draws = whole_number("draws", self.draws, least=_FEWEST_DRAWS, most=self.max_draws or 10**6)
        object.__setattr__(self, "max_draws", self.max_draws or max(10_000, draws))
        if self.target_acceptance is not None and not 0 < self.target_acceptance < 1:
            raise InputError(
                f"target_acceptance must lie between 0 and 1, not {self.target_acceptance}."
            )

    def run(self, job: Job) -> HierarchicalFit:
        specification = job.specification.with_priors(job.priors)
        assert specification.priors
        batch = specification.batch(job.engine)
        density = Density(specification.design, specification.priors, batch, job.engine)
        random, *randoms = np.random.default_rng(job.seed).spawn(1 + self.chains)
        chains = Chains(density, randoms, self.max_depth, job.cores)
        warmup = Warmup(chains, random, self.whiten)
        targets = [self.target_acceptance] if self.target_acceptance else [0.8, *_SAFER_TARGETS]
        target = targets.pop(0)
        warmup.run(self.warmup, target, lambda done: job.report("Warming up", done, self.warmup))
        interrupted = False
        try:
            while not self._sample(chains, job, give_up=bool(targets)):
                warmup.learn(find_modes=False)
                target = targets.pop(0)
                what = f"Diverged; tuning for an acceptance of {target}"
                warmup.tune(_RETUNING, target, partial(_report, job, what, 0, _RETUNING))
        except KeyboardInterrupt:
            # Draws made while the step size is being tuned are not from the posterior.
            if chains.kept < _FEWEST_DRAWS or np.ptp(chains.statistics()["step_size"]):
                raise
            interrupted = True

        quantities, statistics = chains.gather(lambda point: point.quantities), chains.statistics()
        effects = chains.gather(lambda point: point.effects)
        groups = posterior_groups(specification, batch, quantities, effects)
        types = {"diverging": bool, "n_steps": int, "tree_depth": int}
        groups["sample_stats"] = xr.Dataset(
            {k: (("chain", "draw"), v.astype(types.get(k, float))) for k, v in statistics.items()},
            {name: groups["posterior"][name] for name in ("chain", "draw")},
        )
        labels = [".".join(each) for each in specification.design.quantities]
        table = mixing(quantities).set_axis(labels)
        status = judge(table, statistics, self.ess, self.max_depth, target, interrupted)
        settings = {"backend": batch.likelihood.backend, "target_acceptance": target}
        return HierarchicalFit(specification, groups, status, settings)

    def _sample(self, chains: Chains, job: Job, give_up: bool) -> bool:
        """Sample until done; or, if `give_up`, return False at the first divergence."""
        assert self.draws
        assert self.max_draws
        goal = self.draws
        while True:
            while (done := chains.kept) < goal:
                count = min(_DRAWS_BETWEEN_LOOKS, goal - done)
                chains.run(count, partial(_report, job, "Sampling", done, goal))
                if give_up and chains.statistics()["diverging"].any():
                    return False
            table = mixing(chains.gather(lambda point: point.quantities))
            ess, rhat = table["ess_bulk"].min(skipna=False), table["rhat"].max(skipna=False)
            if goal == self.max_draws or (ess >= self.ess and rhat <= MOST_RHAT):
                return True
            growth = np.clip(np.nan_to_num(1.1 * self.ess / ess, nan=2), 1.25, 2)
            goal = min(int(goal * growth), self.max_draws)


def _report(job: Job, what: str, before: int, total: int, more: float) -> None:
    job.report(what, before + more, total)
