"""One prior distribution, written as text."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from typing import Any

from trialwise.model import InputError, unknown

_REAL, _POSITIVE = (-math.inf, math.inf), (0.0, math.inf)

#: Each family's numpyro class, its arguments in that class's order, and its support.
_FAMILIES: dict[str, tuple[str, tuple[str, ...], tuple[float, float]]] = {
    "normal": ("Normal", ("loc", "scale"), _REAL),
    "student_t": ("StudentT", ("df", "loc", "scale"), _REAL),
    "cauchy": ("Cauchy", ("loc", "scale"), _REAL),
    "half_normal": ("HalfNormal", ("scale",), _POSITIVE),
    "half_cauchy": ("HalfCauchy", ("scale",), _POSITIVE),
    "half_student_t": ("FoldedDistribution", ("df", "scale"), _POSITIVE),
    "exponential": ("Exponential", ("rate",), _POSITIVE),
    "gamma": ("Gamma", ("shape", "rate"), _POSITIVE),
    "lognormal": ("LogNormal", ("loc", "scale"), _POSITIVE),
    "beta": ("Beta", ("a", "b"), (0.0, 1.0)),
    "uniform": ("Uniform", ("low", "high"), _REAL),
    "lkj": ("LKJCholesky", ("eta",), (-1.0, 1.0)),
    "flat": ("ImproperUniform", (), _REAL),
}


@dataclass(frozen=True)
class Prior:
    """A prior: `Prior.parse("normal(0, 1.5)")`, which is `Prior("normal", (0, 1.5))`."""

    family: str
    arguments: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        if self.family not in _FAMILIES:
            raise unknown("family of priors", self.family, _FAMILIES)
        object.__setattr__(self, "arguments", tuple(map(float, self.arguments)))
        names = _FAMILIES[self.family][1]
        form = f"{self.family}({', '.join(names)})"
        if len(self.arguments) != len(names):
            raise InputError(f"The prior {self} must have the form {form}, with decimal points.")
        for name, value in zip(names, self.arguments, strict=True):
            signed = name in ("loc", "low", "high")
            if not math.isfinite(value) or not (signed or value > 0):
                kind = "finite" if signed else "positive"
                raise InputError(f"In the prior {self}, {name} must be a {kind} number: {form}.")
        if self.support[0] >= self.support[1]:
            raise InputError(f"In the prior {self}, low must be below high.")

    @classmethod
    def parse(cls, text: str | Prior) -> Prior:
        if isinstance(text, Prior):
            return text
        refusal = InputError(f"Cannot read the prior {text!r}. Write it like 'normal(0, 1.5)'.")
        if not (found := re.fullmatch(r"([\w-]+)\s*(?:\((.*)\))?", str(text).strip())):
            raise refusal
        family, inside = found[1].lower().replace("-", "_"), (found[2] or "").strip()
        try:
            arguments = [float(each) for each in inside.split(",")] if inside else []
        except ValueError:
            raise refusal from None
        # Papers often write a half distribution with its location: half_cauchy(0, 2).
        if family.startswith("half_") and family in _FAMILIES:
            extra = len(arguments) - len(_FAMILIES[family][1])
            if extra == 1 and arguments[-2] == 0:
                del arguments[-2]
        return cls(family, tuple(arguments))

    def __str__(self) -> str:
        shown = ", ".join(f"{value:g}" for value in self.arguments)
        return f"{self.family}({shown})" if self.arguments else self.family

    @property
    def support(self) -> tuple[float, float]:
        if self.family == "uniform":
            return self.arguments[0], self.arguments[1]
        return _FAMILIES[self.family][2]

    def halved(self) -> Prior:
        """The positive half, if this is a zero-centred normal, t or Cauchy; otherwise itself."""
        if f"half_{self.family}" in _FAMILIES and self.arguments[-2] == 0:
            return Prior(f"half_{self.family}", self.arguments[:-2] + self.arguments[-1:])
        return self

    def distribution(self, dimension: int = 2) -> Any:
        """The numpyro distribution. For `lkj`, that of a Cholesky factor of size `dimension`."""
        from numpyro import distributions  # Slow to import, and a design seldom needs it.

        make = getattr(distributions, _FAMILIES[self.family][0])
        if self.family == "flat":
            return make(distributions.constraints.real, (), ())
        if self.family == "half_student_t":
            return make(distributions.StudentT(self.arguments[0], 0.0, self.arguments[1]))
        return make(dimension, *self.arguments) if self.family == "lkj" else make(*self.arguments)
