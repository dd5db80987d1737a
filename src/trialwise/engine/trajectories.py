"""What happens on each observed trial: its log-likelihood and the quantities a model records."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike, NDArray

from trialwise.engine.backend import Engine
from trialwise.engine.loop import Loop
from trialwise.engine.packing import Packing, Sequences
from trialwise.engine.rows import Rows, choose
from trialwise.engine.rules import Rules
from trialwise.model import Layout, Task


class Replay:
    """A model run over observed sequences, packed once for any number of parameter values.

    Attributes:
        shapes: The shape of each quantity on one trial, `log_likelihood` first.
    """

    def __init__(
        self, layout: Layout, task: Task, sequences: Sequences, engine: Engine | None = None
    ) -> None:
        rules = Rules(layout, task)
        rows = Rows(rules)
        self.shapes = {"log_likelihood": (), **rules.recorded}
        self._runner = (engine or Engine()).compile_loop(rules.name, _loop(rules, rows))
        self._packing = Packing(sequences.lengths, self._runner.width)
        self._data = self._packing.pack(rows.encode(sequences))

    def __call__(self, inputs: ArrayLike) -> dict[str, NDArray[np.float64]]:
        """From sequence × input to each quantity on every row; NaN on missed trials."""
        slotted = np.asarray(inputs, dtype=float).T[:, self._packing.occupants]
        outputs = self._packing.unpack(self._runner(self._packing.blocks, slotted, self._data)[1])
        ends = np.cumsum([math.prod(shape) for shape in self.shapes.values()])
        parts = zip(self.shapes.items(), np.split(outputs, ends[:-1], axis=1), strict=True)
        return {name: part.reshape(len(part), *shape) for (name, shape), part in parts}


def _loop(rules: Rules, rows: Rows) -> Loop:
    layout = rules.layout

    def begin(inputs: Array, row: Array) -> Any:
        return rules.start(layout.agent(inputs, rows.predictors(row))), jnp.array(False)

    def step(inputs: Array, carry: Any, row: Array) -> tuple[Any, Array]:
        state, begun = carry
        agent, values = layout.agent(inputs, rows.predictors(row)), rows.values(row)
        answered = rows.answered(row)
        if layout.predictors and not rules.handles_misses:
            # As in the likelihood, which never sees missed trials: start at the first answer.
            state = choose(begun, state, rules.start(agent))
        weight, normaliser = rules.score(agent, state, values)
        learnt = rules.learn(agent, state, values)
        recorded = [agent._recorded[name].ravel() for name in rules.recorded]
        outputs = jnp.hstack([weight - jnp.log(normaliser), *recorded])
        state = choose(answered, learnt, rules.miss(agent, state, values))
        return (state, begun | answered), jnp.where(answered, outputs, jnp.nan)

    return Loop(len(layout.inputs), rows.ranges, begin, step, lambda *_: jnp.zeros(0))
