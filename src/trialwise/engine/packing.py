"""Sequences of unequal length, and their arrangement in blocks of lanes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Sequences:
    """Trials as flat arrays with a row for each, one sequence after another."""

    #: The task's columns, as codes.
    columns: Mapping[str, NDArray[Any]]
    lengths: NDArray[np.intp]
    #: Whether each trial was missed; None if none was.
    missed: NDArray[np.bool_] | None = None
    #: What the layout's slopes multiply.
    predictors: Mapping[str, NDArray[Any]] = field(default_factory=dict)


class Packing:
    """Places sequences in slots, `width` to a block.

    Args:
        slots, size: The slot of each sequence, and how many slots there are. By default,
            sequences of like length go together.

    Attributes:
        blocks: The number of blocks, then each block's first step and the one past its last.
        occupants: The sequence in each slot. Spare slots name one too, but hold no trials.
    """

    def __init__(
        self,
        lengths: NDArray[np.intp],
        width: int | None,
        slots: NDArray[np.intp] | None = None,
        size: int | None = None,
    ) -> None:
        self.slots = np.argsort(np.argsort(-lengths, kind="stable")) if slots is None else slots
        size = size or len(lengths)
        self.width = width = width or size
        self.occupants = np.zeros(size + -size % width, np.intp)
        self.occupants[self.slots] = range(len(lengths))
        block, lane = np.divmod(self.slots, width)
        steps = np.ones(len(self.occupants) // width, np.intp)
        np.maximum.at(steps, block, lengths)
        ends = np.cumsum(steps)
        self.blocks = np.array([(len(ends), 0), *zip(ends - steps, ends, strict=True)], np.int64)
        shift = (ends - steps)[block] - (np.cumsum(lengths) - lengths)
        self._steps = np.arange(lengths.sum()) + np.repeat(shift, lengths)
        self._lanes = np.repeat(lane, lengths)

    def pack(self, rows: NDArray[Any]) -> NDArray[Any]:
        """From row × column to step × column × lane, padded with zeros."""
        data = np.zeros((self.blocks[-1, 1], rows.shape[1], self.width), rows.dtype)
        data[self._steps, :, self._lanes] = rows
        return data

    def unpack(self, outputs: NDArray[Any]) -> NDArray[Any]:
        """The inverse of `pack`."""
        return outputs[self._steps, :, self._lanes]
