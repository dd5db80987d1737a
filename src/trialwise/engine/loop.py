"""A computation over one sequence's trials, in the form that both back ends run."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from jax import Array

#: The least and greatest value of a column of integers; None for any other column.
Range = tuple[int, int] | None


@dataclass(frozen=True)
class Loop:
    """A scan in pure JAX. `inputs`, `row` and what is returned beside the carry are vectors.

    Sequences are padded with rows of zeros, which `step` must recognise.
    """

    inputs: int
    columns: tuple[Range, ...]
    #: (inputs, first row) → carry
    begin: Callable[[Array, Array], Any]
    #: (inputs, carry, row) → carry, this trial's outputs
    step: Callable[[Array, Any, Array], tuple[Any, Array]]
    #: (inputs, carry) → the sequence's results
    finish: Callable[[Array, Any], Array]


class Runner(Protocol):
    """A compiled loop. It maps packed sequences to their results and their trials' outputs.

    Its arguments are `blocks` (see `Packing`), inputs (input × slot) and data (step × column ×
    lane). It returns results (result × slot) and outputs (step × output × lane).
    """

    #: Lanes in a block; None if all sequences go in one block.
    width: int | None

    def __call__(self, blocks: Any, inputs: Any, data: Any) -> tuple[Any, Any]:
        """On NumPy arrays."""

    def staged(self, blocks: Any, inputs: Any, data: Any) -> tuple[Any, Any]:
        """Inside a JAX program."""
