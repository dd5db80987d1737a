"""One trial as a model or an environment may see it."""

from collections.abc import Callable, Mapping
from typing import Any

from trialwise.model.errors import InputError


class Trial:
    """A trial's columns as attributes. Reading one that is not yet known is an error.

    Args:
        refuse: Gives the error for a name that is not among `values`.
        read: Collects the names that were read.
    """

    def __init__(
        self,
        values: Mapping[str, Any],
        refuse: Callable[[str], InputError],
        read: set[str] | None = None,
    ) -> None:
        self._values, self._refuse = values, refuse
        self._read = set() if read is None else read

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in self._values:
            raise self._refuse(name)
        self._read.add(name)
        return self._values[name]
