"""Chains of BlackJAX's NUTS, stepped from threads. Each transition runs in XLA, free of the GIL."""

import math
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from trialwise.inference.sampling.density import Density, Geometry, Point
from trialwise.inference.summaries import Floats

#: What is recorded of each transition, by ArviZ's names.
STATISTICS = ("lp", "acceptance_rate", "diverging", "n_steps", "tree_depth", "energy", "step_size")


class Draws(NamedTuple):
    """Every array starts with the axes chain × draw."""

    points: Point
    statistics: dict[str, Floats]

    def pooled(self) -> Point:
        return Point(*(x.reshape(x.shape[0] * x.shape[1], *x.shape[2:]) for x in self.points))


@dataclass
class _Chain:
    random: np.random.Generator
    position: Any = None
    step_size: float = 0.1
    rows: list[Floats] = field(default_factory=list)


class Chains:
    """Each chain has its own stream of random numbers, so the threads' order changes nothing."""

    def __init__(
        self, density: Density, randoms: Sequence[np.random.Generator], depth: int, cores: int
    ) -> None:
        self.density, self._cores = density, cores
        self._chains = [_Chain(random) for random in randoms]
        self._transition = jax.jit(
            lambda *arguments: self._step(depth, *arguments), compiler_options=OPTIONS
        )
        self._evaluate = jax.jit(density.evaluate, compiler_options=OPTIONS)
        self._constants: Any = None
        self._shapes: list[tuple[int, ...]] = []

    def __len__(self) -> int:
        return len(self._chains)

    @property
    def kept(self) -> int:
        """How many draws every chain holds."""
        return min(len(chain.rows) for chain in self._chains)

    def diverged(self, since: int) -> bool:
        column = STATISTICS.index("diverging")
        return any(row[column] for chain in self._chains for row in chain.rows[since:])

    def use(self, geometry: Geometry) -> None:
        self._constants = self.density.prepare(geometry)

    def evaluate(self, position: Floats) -> tuple[Floats, Floats, Point]:
        with self.density.engine.scope():
            return jax.device_get(self._evaluate(position, self._constants))

    def restart(self, positions: Floats, step_size: float) -> None:
        """Forget the draws so far, and go on from these positions."""
        self._shapes = [np.shape(each) for each in self.evaluate(positions[0])[2]]
        for chain, position in zip(self._chains, positions, strict=True):
            chain.position, chain.step_size, chain.rows = position, step_size, []

    def run(self, count: int, tick: Callable[[float], None], target: float | None = None) -> None:
        """Add `count` draws to every chain, tuning the step size if there is a target."""
        stop, before = threading.Event(), self.kept

        def advance(chain: _Chain) -> None:
            with self.density.engine.scope():
                for index in range(count):
                    if stop.is_set():
                        return
                    key = chain.random.integers(2**32, size=2, dtype=np.uint32)
                    row = np.array(
                        self._transition(key, chain.position, chain.step_size, self._constants)
                    )
                    chain.position = row[: self.density.size].copy()
                    chain.rows.append(row[self.density.size :].copy())
                    if (
                        target
                    ):  # Robbins-Monro: it settles within far shorter windows than dual averaging.
                        acceptance = chain.rows[-1][STATISTICS.index("acceptance_rate")]
                        chain.step_size *= math.exp(
                            2 * (acceptance - target) / math.sqrt(index + 1)
                        )

        with ThreadPoolExecutor(self._cores) as pool:
            try:
                futures = [pool.submit(advance, chain) for chain in self._chains]
                while wait(futures, timeout=0.2).not_done:
                    tick(sum(len(chain.rows) for chain in self._chains) / len(self) - before)
                for future in futures:
                    future.result()
            finally:
                stop.set()

    def draws(self) -> Draws:
        rows = np.array([chain.rows[: self.kept] for chain in self._chains])
        ends = np.cumsum([len(STATISTICS), *map(math.prod, self._shapes)])
        statistics, *parts = np.split(rows, ends[:-1], axis=-1)
        shaped = (
            x.reshape(*rows.shape[:2], *shape) for x, shape in zip(parts, self._shapes, strict=True)
        )
        return Draws(
            Point(*shaped), dict(zip(STATISTICS, np.moveaxis(statistics, -1, 0), strict=True))
        )

    def _step(
        self, depth: int, key: Array, position: Array, step_size: Array, constants: Any
    ) -> Array:
        import blackjax  # Slow to import.

        @jax.custom_vjp
        def log_density(position: Array) -> Array:
            return self.density.evaluate(position, constants)[0]

        log_density.defvjp(
            lambda position: self.density.evaluate(position, constants)[:2],
            lambda gradient, scale: (scale * gradient,),
        )
        state, info = blackjax.nuts.build_kernel(getattr(blackjax.mcmc.integrators, INTEGRATOR))(
            jax.random.wrap_key_data(key, impl="threefry2x32"),
            blackjax.nuts.init(position, log_density),
            log_density,
            step_size,
            jnp.ones(len(position)),
            depth,
        )
        statistics = (
            state.logdensity,
            info.acceptance_rate,
            info.is_divergent,
            info.num_integration_steps,
            info.num_trajectory_expansions,
            info.energy,
            step_size,
        )
        point = self.density.evaluate(state.position, constants)[2]
        return jnp.hstack([state.position, *statistics, *map(jnp.ravel, point)])


OPTIONS = {"xla_cpu_use_fusion_emitters": False}
INTEGRATOR = "velocity_verlet"
