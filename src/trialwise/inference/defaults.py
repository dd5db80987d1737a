"""Whether default priors or bounds, and not the data, decided a fit."""

from collections.abc import Iterator

import numpy as np

from trialwise.inference.fit import Fit

_MOST_PRIOR_SCALES = 4
_FEWEST_SEQUENCES = 5


def conflicts(fit: Fit) -> list[str]:
    """Problems for the fit's status. What a user chose is their own affair."""
    return list(_with_priors(fit) if fit.specification.priors else _with_bounds(fit))


def _with_priors(fit: Fit) -> Iterator[str]:
    priors = fit.specification.priors
    assert priors
    scalars = (*priors.coefficients, *priors.sds)
    for prior, (parameter, term, source), estimate in zip(
        scalars, priors.rows, fit.effects()["estimate"], strict=False
    ):
        if source == "default":
            centre, scale = (0.0, *prior.arguments)[-2:]
            if abs(estimate - centre) > _MOST_PRIOR_SCALES * scale:
                yield (
                    f"{parameter}.{term} is {estimate:.3g}, far out in its default prior, {prior}, "
                    "which therefore distorts it. Set that prior, or give the parameter a "
                    "`typical` and a `spread` that suit the data's units."
                )


def _with_bounds(fit: Fit) -> Iterator[str]:
    table = fit.participants()
    for name, parameter in fit.specification.model.parameters().items():
        if name in table and name not in fit.settings["bounds"]:
            estimates = table[name].dropna()
            # The lower bound of a positive parameter stands for zero, where its range does end.
            ends = parameter.bounds[parameter.link == "log" :]
            for end in set(ends) - {parameter.lower, parameter.upper}:
                stuck = np.isclose(estimates, end, rtol=1e-9).sum()
                if len(estimates) >= _FEWEST_SEQUENCES and stuck > len(estimates) / 2:
                    yield (
                        f"In {stuck} of {len(estimates)} sequences {name} stopped at {end:g}, "
                        "where only its default search ends. Set its bounds, or give it a "
                        "`typical` and a `spread` that suit the data's units."
                    )
