"""All that warm-up and the chains know, as arrays and JSON values, and back."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from trialwise.inference.sampling.chains import Chain
from trialwise.inference.sampling.density import Geometry
from trialwise.inference.sampling.interweaving import Interweaving
from trialwise.inference.sampling.jumps import Modes
from trialwise.inference.sampling.program import Point
from trialwise.inference.sampling.warmup import Warmup
from trialwise.inference.sampling.whitening import Approximation


def take(warmup: Warmup) -> dict[str, Any]:
    chains, (centre, root, approximation) = warmup.chains, warmup.geometry
    state = {"random": warmup.random.bit_generator.state, "centre": centre, "root": root}
    state |= _named("approximation", approximation._asdict())
    for name, move in (("modes", chains.modes), ("interweaving", chains.interweaving)):
        if move:
            state |= _named(
                name, {k: v for k, v in vars(move).items() if isinstance(v, np.ndarray)}
            )
    for index, chain in enumerate(chains.members):
        own = {
            "random": chain.random.bit_generator.state,
            "position": chain.position,
            "step_size": float(chain.step_size),
            "statistics": np.array(chain.statistics),
            **{x: np.array([getattr(point, x) for point in chain.points]) for x in Point._fields},
        }
        state |= _named(f"chain{index}", own)
    return state | {"redraws": chains.redraws}


def restore(warmup: Warmup, state: Mapping[str, Any]) -> None:
    """Into a warm-up that was begun for the same fit."""
    chains = warmup.chains
    warmup.random.bit_generator.state = state["random"]
    approximation = Approximation(**_under("approximation", state))
    warmup.geometry = Geometry(state["centre"], state["root"], approximation)
    chains.use(warmup.geometry)
    chains.redraws = state["redraws"]
    if arrays := _under("modes", state):
        chains.modes = _revived(Modes, arrays)
    if arrays := _under("interweaving", state):
        chains.interweaving = _revived(Interweaving, arrays | {"_density": chains.density})
    for index, chain in enumerate(chains.members):
        own = _under(f"chain{index}", state)
        chain.random.bit_generator.state = own["random"]
        points = list(map(Point, *(own[name] for name in Point._fields)))
        chains.members[index] = Chain(
            chain.random, own["position"], own["step_size"], points, list(own["statistics"])
        )


def _revived(kind: type, members: Mapping[str, Any]) -> Any:
    """A move as it was tuned. Its constructor would tune it again."""
    move: Any = object.__new__(kind)
    vars(move).update(members)
    return move


def _named(owner: str, values: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{owner}.{name}": value for name, value in values.items()}


def _under(owner: str, state: Mapping[str, Any]) -> dict[str, Any]:
    return {k.partition(".")[2]: v for k, v in state.items() if k.startswith(f"{owner}.")}
