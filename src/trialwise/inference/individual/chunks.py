"""Work in pieces whose sizes and order do not depend on the number of cores."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from trialwise.engine import Batch

Piece = TypeVar("Piece")
Result = TypeVar("Result")


def in_order(
    work: Callable[[Piece], Result], pieces: Iterable[Piece], cores: int
) -> Iterator[Result]:
    """`map` on threads. Only a few pieces are under way or waiting at any time."""
    executor, waiting = ThreadPoolExecutor(cores), deque[Future[Result]]()
    try:
        for piece in pieces:
            waiting.append(executor.submit(work, piece))
            if len(waiting) > 2 * cores:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        executor.shutdown(cancel_futures=True)


def spans(count: int, most: int) -> list[NDArray[np.intp]]:
    """0 … count − 1 in nearly equal runs of at most `most`."""
    return np.array_split(np.arange(count), -(-count // max(most, 1)))


def part(batch: Batch, span: NDArray[np.intp]) -> Batch:
    """The batch of a run of consecutive sequences."""
    first, lengths = batch.lengths[: span[0]].sum(), batch.lengths[span]
    return Batch(batch.likelihood, batch.rows[first : first + lengths.sum()], lengths)
