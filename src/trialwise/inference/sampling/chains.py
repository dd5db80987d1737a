"""Chains of BlackJAX's NUTS, stepped from threads. Each transition runs in XLA, free of the GIL."""

import math
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import jax
import numpy as np

from trialwise.inference.sampling.density import Density, Geometry
from trialwise.inference.sampling.interweaving import Interweaving
from trialwise.inference.sampling.jumps import Conditional, Modes
from trialwise.inference.sampling.program import STATISTICS, Point
from trialwise.inference.sampling.redraws import Redraws
from trialwise.inference.summaries import Floats

_DRAWS_BETWEEN_JUMPS = 4
_Move = Callable[[Conditional, Floats, np.random.Generator], Floats]


@dataclass
class Chain:
    random: np.random.Generator
    position: Any = None
    step_size: float = 0.1
    points: list[Point] = field(default_factory=list)
    statistics: list[Floats] = field(default_factory=list)
    moving: bool = False


class Chains:
    """Each chain has its own stream of random numbers, so the threads' order changes nothing.

    Attributes:
        modes: Where participants may jump to, if anywhere.
        interweaving: The move of the group that follows each transition, once it is tuned.
        redraws: How many follow each transition, each with a move of the group.
    """

    def __init__(
        self, density: Density, randoms: Sequence[np.random.Generator], depth: int, cores: int
    ) -> None:
        self.density, self._cores = density, cores
        self.modes: Modes | None = None
        self.interweaving: Interweaving | None = None
        self.redraws = 0
        self.members = [Chain(random) for random in randoms]
        self._evaluate, self._transition = density.compiled(depth)
        self._constants: Any = None

    def __len__(self) -> int:
        return len(self.members)

    @property
    def kept(self) -> int:
        """How many draws every chain holds."""
        return min(len(chain.points) for chain in self.members)

    @property
    def at_rest(self) -> bool:
        """Whether no chain is part of the way through a draw, as after a second Ctrl-C."""
        return not any(chain.moving for chain in self.members)

    @cached_property
    def _redrawing(self) -> Redraws:
        return Redraws(self.density.design)

    def use(self, geometry: Geometry) -> None:
        """Change coordinates. The chains must be restarted before they run again."""
        self._constants = self.density.prepare(geometry)
        self._on_host = (jax.tree.map(np.array, self._constants[0]),)

    def evaluate(self, position: Floats) -> tuple[Floats, Floats, Point]:
        with self.density.engine.scope():
            return jax.tree.map(np.asarray, self._evaluate(position, self._constants))

    def position(self, point: Point) -> Floats:
        return self.density.position(point, self._on_host)

    def restart(self, points: Sequence[Point], step_size: float) -> None:
        """Forget the draws so far, and go on from these points."""
        self.members = [
            Chain(chain.random, self.position(point), step_size)
            for chain, point in zip(self.members, points, strict=True)
        ]

    def run(
        self,
        count: int,
        tick: Callable[[float], None],
        target: float | None = None,
        pause: Callable[[], bool] = bool,
    ) -> None:
        """Go on until every chain holds `count` draws, or until `pause` says so.

        Args:
            target: The acceptance to tune the step size for, if any.
        """
        stop = threading.Event()

        def advance(chain: Chain) -> None:
            with self.density.engine.scope():
                while len(chain.points) < count and not stop.is_set():
                    chain.moving = True
                    self._advance(chain, target)
                    chain.moving = False

        def held() -> float:
            return sum(len(chain.points) for chain in self.members) / len(self)

        with ThreadPoolExecutor(self._cores) as pool:
            try:
                futures = [pool.submit(advance, chain) for chain in self.members]
                while wait(futures, timeout=0.2).not_done and not pause():
                    tick(held())
            finally:
                stop.set()
        for future in futures:
            future.result()
        tick(held())

    def some(self, most: int) -> list[Point]:
        """Up to `most` draws, spread over all chains."""
        points = [point for chain in self.members for point in chain.points]
        return [points[i] for i in np.unique(np.linspace(0, len(points) - 1, most).astype(int))]

    def latest(self) -> list[Point]:
        return [chain.points[-1] for chain in self.members]

    def statistics(self) -> dict[str, Floats]:
        """Each as chain × draw."""
        values = np.array([chain.statistics[: self.kept] for chain in self.members])
        return dict(zip(STATISTICS, np.moveaxis(values, -1, 0), strict=True))

    def gather(self, part: Callable[[Point], Floats]) -> Floats:
        """Something of every draw, as chain × draw × its own axes."""
        return np.array([list(map(part, chain.points[: self.kept])) for chain in self.members])

    def _advance(self, chain: Chain, target: float | None) -> None:
        key = chain.random.integers(2**32, size=2, dtype=np.uint32)
        results = self._transition(key, chain.position, chain.step_size, self._constants)
        chain.position, statistics, point = jax.tree.map(np.array, results)
        chain.statistics.append(statistics)
        chain.points.append(point)
        if target:  # Robbins-Monro, which settles within far shorter windows than dual averaging.
            excess = statistics[STATISTICS.index("acceptance_rate")] - target
            chain.step_size *= math.exp(2 * excess / math.sqrt(len(chain.points)))
        moved = point
        if self.modes and len(chain.points) % _DRAWS_BETWEEN_JUMPS == 0:
            moved = self._move_participants(self.modes.jump, moved, chain.random)
        moved = self._move_group(moved, chain.random)
        for _ in range(self.redraws):
            moved = self._move_participants(self._redrawing.redraw, moved, chain.random)
            moved = self._move_group(moved, chain.random)
        if moved is not point:
            chain.position = self.position(moved)

    def _move_participants(self, move: _Move, point: Point, random: np.random.Generator) -> Point:
        design, batch = self.density.design, self.density.batch
        posterior = Conditional(design, batch, point.coefficients, point.factor)
        return point._replace(standard=move(posterior, point.standard.T, random).T)

    def _move_group(self, point: Point, random: np.random.Generator) -> Point:
        return self.interweaving.move(point, random) if self.interweaving else point
