"""Whether a run of NUTS converged and, if not, what to do about it."""

import numpy as np

from trialwise.design import Design
from trialwise.inference.sampling.chains import Draws
from trialwise.inference.status import Status
from trialwise.inference.summaries import mixing

MOST_RHAT = 1.01


def judge(
    design: Design, draws: Draws, ess: int, max_depth: int, target: float, interrupted: bool
) -> Status:
    labels = [".".join(each) for each in design.quantities]
    table = mixing(draws.points.quantities).set_axis(labels)
    rhat, sizes = table["rhat"].fillna(np.inf), table["ess_bulk"].fillna(0)
    chains, count = draws.statistics["diverging"].shape
    divergences = int(draws.statistics["diverging"].sum())
    problems, notes = [], []
    if interrupted:
        problems.append(f"Sampling was interrupted after {count:,} draws a chain. Run it again.")
    if divergences:
        problems.append(
            f"{divergences:,} of {chains * count:,} transitions diverged at a target acceptance of "
            f"{target}, so the draws may be biased. Raise it (--target-acceptance), narrow the "
            "priors, or fix or tie a parameter that the data say little about."
        )
    more = "" if interrupted else " Allow more draws (--max-draws) or a longer warm-up (--warmup)."
    if rhat.max() > MOST_RHAT:
        problems.append(
            f"R-hat is above {MOST_RHAT} for {(rhat > MOST_RHAT).sum()} of {len(rhat)} group-level "
            f"quantities, and {rhat.max():.3f} for {rhat.idxmax()}: the chains disagree.{more} If "
            "it stays high, the posterior may have several modes; simplify the model."
        )
    if sizes.min() < ess:
        problems.append(
            f"The bulk effective sample size is below {ess} for {(sizes < ess).sum()} of "
            f"{len(sizes)} group-level quantities, and {sizes.min():.0f} for {sizes.idxmin()}.{more}"
        )
    if (deepest := (draws.statistics["tree_depth"] >= max_depth).mean()) > 0.05:
        notes.append(
            f"{deepest:.0%} of transitions reached the greatest tree depth, {max_depth}. "
            "That costs speed, not accuracy."
        )
    measures = {
        "Chains": chains,
        "Draws a chain": count,
        "Largest R-hat": round(float(rhat.max()), 4),
        "Smallest bulk ESS": int(sizes.min()),
        "Divergences": divergences,
        "Gradients a draw": round(float(draws.statistics["n_steps"].mean()), 1),
    }
    return Status(tuple(problems), tuple(notes), measures)
