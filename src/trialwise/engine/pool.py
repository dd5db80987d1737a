"""Likelihoods for an optimiser, which needs its sequences at different times and rates."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from trialwise.engine.likelihood import Batch, Floats
from trialwise.engine.loop import Runner


class Pool:
    """Slots that take any of a batch's sequences in turn, so that lanes never wait for others.

    `size` is rounded up to whole blocks. A pool belongs to one thread.

    Args:
        runner: Another loop over the batch's rows, in place of its likelihood's.
    """

    def __init__(self, batch: Batch, size: int, runner: Runner | None = None) -> None:
        self._runner, self._batch = runner or batch.likelihood.runner, batch
        self.width = width = self._runner.width or size
        count, steps = -(-size // width), max(batch.lengths.max(), 1)
        if not self._runner.width:
            steps += -steps % 16  # XLA compiles anew for every length.
        self.size = count * width
        self._source = np.zeros((len(batch.lengths), steps, batch.rows.shape[1]), batch.rows.dtype)
        self._source[np.arange(steps) < batch.lengths[:, None]] = batch.rows
        self._data: NDArray[Any] = np.zeros(
            (count, *self._source.shape[1:], width), batch.rows.dtype
        )
        self._held = np.full(self.size, -1)
        self._lengths = np.zeros((count, width), np.int64)
        self._blocks = np.zeros((count + 1, 2), np.int64)
        self._blocks[:, 0] = count, *(np.arange(count) * steps)

    def load(self, slots: NDArray[np.intp], sequences: NDArray[np.intp]) -> None:
        self._lengths.flat[slots] = self._batch.lengths[sequences]
        changed = self._held[slots] != sequences
        block, lane = np.divmod(slots[changed], self.width)
        self._data[block, :, :, lane] = self._source[sequences[changed]]
        self._held[slots] = sequences

    def release(self, slots: NDArray[np.intp]) -> None:
        """The slots' results become meaningless, and a block with none in use is skipped."""
        self._lengths.flat[slots] = 0

    def results(self, inputs: Floats) -> Floats:
        """From input × slot to result × slot. Fewer slots, in whole blocks, mean the first ones."""
        count = inputs.shape[1] // self.width
        blocks = self._blocks[: count + 1]
        blocks[0, 0], blocks[1:, 1] = count, blocks[1:, 0] + self._lengths[:count].max(axis=1)
        return self._runner(blocks, inputs, self._data.reshape(-1, *self._data.shape[2:]))[0]

    def __call__(self, inputs: Floats) -> tuple[Floats, Floats]:
        """From input × slot to the log-likelihoods and their gradients (input × slot)."""
        results = self.results(inputs)
        return results[0], results[1 : 1 + len(inputs)]
