"""The one exception that blames the input and not the library."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """The data, model, formula or an option cannot be used. The message gives the remedy."""


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, with the nearest one suggested."""
    options = list(known)
    nearest = difflib.get_close_matches(name, options, n=1)
    hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
    return InputError(f"There is no {kind} '{name}'.{hint} Choose from: {', '.join(options)}.")
