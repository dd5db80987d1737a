"""The posterior's log density and gradient in the sampler's coordinates.

One evaluation is a chain of five native calls: group → participants → trials, and back. In the
middle three a lane is a participant, so nothing is gathered or scattered between them.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from trialwise.design import Design, Priors
from trialwise.engine import Batch, Engine
from trialwise.engine.packing import Packing
from trialwise.inference.sampling.group import Group
from trialwise.inference.sampling.whitening import Approximation, colour, whiten
from trialwise.inference.summaries import Floats


class Geometry(NamedTuple):
    """What warm-up learns. The group's vector is centre + root × the position's first part."""

    centre: Floats
    root: Floats
    approximation: Approximation


class Point(NamedTuple):
    """A draw in terms that do not depend on the geometry."""

    group: Any
    coefficients: Any
    #: L, and v (effect × participant): the participants' effects are L v.
    factor: Any
    standard: Any
    quantities: Any

    @property
    def effects(self) -> Floats:
        """Participant × effect."""
        return (self.factor @ self.standard).T


class Density:
    """Attributes:
    size: The length of a position: the group's vector, then z (effect × participant).
    """

    def __init__(self, design: Design, priors: Priors, batch: Batch, engine: Engine) -> None:
        self.design, self.batch, self.engine = design, batch, engine
        self.group = Group(design, priors)
        self._runner = batch.likelihood.runner
        self._people, effects = int(design.participant.max()) + 1, len(design.effects)
        self.size = self.group.size + effects * self._people

        # A participant's k-th sequence goes in the k-th row of slots.
        counts = np.bincount(design.participant)
        firsts, self._turns = np.cumsum(counts) - counts, int(counts.max())
        # Most of the design is zero for everybody; only the rest is loaded and multiplied.
        matrix = np.concatenate([design.fixed, design.random, design.offset[..., None]], axis=-1)
        turn = np.arange(len(matrix)) - firsts[design.participant]
        self._used = np.zeros((self._turns, *matrix.shape[1:]), bool)
        np.logical_or.at(self._used, turn, matrix != 0)
        self._compile()

        width = max(self._forward.width, self._runner.width or 1)
        self._lanes = self._people + -self._people % width
        self._order = np.argsort(-np.bincount(design.participant, batch.lengths), kind="stable")
        self._places = np.argsort(self._order)
        slots = turn * self._lanes + self._places[design.participant]
        packing = Packing(batch.lengths, self._runner.width, slots, self._turns * self._lanes)
        slotted = matrix[packing.occupants].reshape(self._turns, self._lanes, *matrix.shape[1:])
        weights = np.moveaxis(slotted, 1, -1)[self._used]
        with engine.scope():
            self._data = jax.device_put((weights, packing.blocks, packing.pack(batch.rows)))

    def prepare(self, geometry: Geometry) -> Any:
        """The `constants` of `evaluate`. As arguments, they change without compiling again."""
        approximation = [self._in_lanes(each) for each in geometry.approximation]
        with self.engine.scope():
            return jax.device_put((geometry.centre, geometry.root, approximation)), self._data

    def evaluate(self, position: Array, constants: Any) -> tuple[Array, Array, Point]:
        """The log density, its gradient, and the point. To be staged by JAX."""
        (centre, root, approximation), (weights, blocks, data) = constants
        group = centre + root @ position[: len(centre)]
        white = position[len(centre) :].reshape(-1, self._people)
        own = jnp.pad(white, ((0, 0), (0, self._lanes - self._people))), weights, *approximation

        beta, factor, quantities, log_prior = (x[..., 0] for x in self._constrain.staged(group))
        inputs, standard = self._forward.staged(beta, factor, *own)
        results, _ = self._runner.staged(blocks, inputs.reshape(len(inputs), -1), data)
        by_lane = results.reshape(-1, self._turns, self._lanes)
        sums, by_white = self._backward.staged(beta, factor, *own, by_lane)
        sums = sums.sum(axis=-1)
        (by_group,) = self._unconstrain.staged(group, sums)

        gradient = jnp.append(by_group[:, 0] @ root, by_white[:, : self._people])
        point = Point(group, beta, factor, standard[:, self._places], quantities)
        return log_prior + sums[0], gradient, point

    def position(self, point: Point, constants: Any) -> Floats:
        """Where a point lies in the sampler's coordinates."""
        centre, root, approximation = jax.tree.map(np.asarray, constants[0])
        standard = self._in_lanes(point.standard)
        (white,) = self._whiten(point.coefficients, point.factor, standard, *approximation)
        return np.append(np.linalg.solve(root, point.group - centre), white[:, : self._people])

    def constrain(self, group: Floats) -> list[Any]:
        """`Group.constrain`, on NumPy arrays."""
        return [each[..., 0] for each in self._constrain(group)]

    def pull_back(self, group: Floats, by_coefficient: Floats, by_factor: Floats) -> Floats:
        """The gradient in the group's vector of its log prior plus a function of β and L."""
        slopes = np.concatenate([[0], by_coefficient, by_factor[self._free]])
        return self._unconstrain(group, slopes)[0][:, 0]

    def _in_lanes(self, by_participant: Floats) -> Floats:
        lanes = np.zeros((*by_participant.shape[:-1], self._lanes))
        lanes[..., self._places] = by_participant
        return lanes

    def _compile(self) -> None:
        design, compile_map = self.design, self.engine.compile_map
        count, effects = len(design.coefficients), len(design.effects)
        block = np.array([each.block for each in design.effects])
        self._free = free = np.tril(block[:, None] == block)

        def forward(
            coefficients: Array, factor: Array, white: Array, weights: Array, *own: Any
        ) -> Any:
            factor = jnp.where(free, factor, 0)
            standard, log_prior = colour(coefficients, factor, white, Approximation(*own))
            matrix = jnp.zeros(self._used.shape).at[self._used].set(weights)
            inputs = matrix @ jnp.concatenate([coefficients, factor @ standard, jnp.ones(1)])
            return inputs.T, standard, log_prior

        def backward(*arguments: Array) -> Any:
            *own, results = arguments

            def linearised(*arguments: Array) -> tuple[Array, Array]:
                inputs, _, log_prior = forward(*arguments)
                return log_prior + jnp.vdot(inputs, results[1:]), log_prior + results[0].sum()

            (by_coefficient, by_factor, by_white), value = jax.grad(linearised, (0, 1, 2), True)(
                *own
            )
            return jnp.hstack([value, by_coefficient, by_factor[free]]), by_white

        def unconstrain(group: Array, sums: Array) -> Any:
            def linearised(group: Array) -> Array:
                coefficients, factor, _, log_prior = self.group.constrain(group)
                return log_prior + jnp.append(coefficients, factor[free]) @ sums[1:]

            return (jax.grad(linearised)(group),)

        def inverse(coefficients: Array, factor: Array, standard: Array, *own: Any) -> Any:
            return (
                whiten(coefficients, jnp.where(free, factor, 0), standard, Approximation(*own)),
            )

        shared = [(count,), (effects, effects)]
        approximation = [(effects, effects), (effects,), (effects, count)]
        own = [(effects,), (int(self._used.sum()),), *approximation]
        results = (1 + len(design.layout.inputs), self._turns)
        vector, sums = (self.group.size,), (1 + count + int(free.sum()),)
        self._constrain = compile_map(self.group.constrain, [vector], [], width=1)
        self._unconstrain = compile_map(unconstrain, [vector, sums], [], width=1)
        self._forward = compile_map(lambda *each: forward(*each)[:2], shared, own)
        self._backward = compile_map(backward, shared, [*own, results])
        self._whiten = compile_map(inverse, shared, [(effects,), *approximation])
