"""The state of a long fit on disk: a NumPy archive of arrays and JSON, which holds no code."""

import json
import os
import time
import warnings
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from trialwise.inference.storage import replacing
from trialwise.model import InputError

#: Raise this with any change to what is stored.
CHECKPOINT_VERSION = 2
SECONDS_BETWEEN_SAVES = 30.0
#: The state grows with the draws, so saves grow rarer, to take at most this share of the time.
_SHARE_OF_TIME = 0.02
_SUFFIX = ".checkpoint"


def checkpoint_folder(path: str | PathLike[str]) -> Path:
    """Refuse now a folder that could not be written to later. It is made at the first save."""
    if not isinstance(path, str | PathLike) or not os.fspath(path):
        raise InputError(f"checkpoint must be the path of a folder, not {path!r}.")
    folder = Path(path).expanduser().absolute()
    nearest = next(each for each in (folder, *folder.parents) if os.path.lexists(each))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"Cannot keep a checkpoint in {nearest}: it is no folder to write in.")
    return folder


class Checkpoint:
    """One fit's file in a folder. It is named after `key`, so no other fit reads or replaces it."""

    def __init__(self, folder: Path, key: str) -> None:
        self._file, self._key = folder / f"{key[:20]}{_SUFFIX}", key
        self._own_folder = not folder.exists()
        self._next = time.monotonic() + SECONDS_BETWEEN_SAVES

    @property
    def due(self) -> bool:
        return time.monotonic() >= self._next

    def save(self, state: Mapping[str, Any]) -> None:
        """`state` holds arrays and JSON values. A full disk does not stop the fit."""
        began = time.monotonic()
        arrays: Any = {name: x for name, x in state.items() if isinstance(x, np.ndarray)}
        record = {
            "version": CHECKPOINT_VERSION,
            "fit": self._key,
            "own_folder": self._own_folder,
            "state": {name: value for name, value in state.items() if name not in arrays},
        }
        try:
            with replacing(self._file, overwrite=True) as draft, draft.open("wb") as file:
                np.savez(file, record=np.frombuffer(json.dumps(record).encode(), "u1"), **arrays)
        except OSError as error:
            _warn(f"Cannot write {self._file}: {error.strerror or error}. The fit goes on.")
        took = time.monotonic() - began
        self._next = began + took + max(SECONDS_BETWEEN_SAVES, took / _SHARE_OF_TIME)

    def load(self) -> dict[str, Any] | None:
        """What was saved last, if anything was."""
        folder, afresh = self._file.parent, "This fit starts from the beginning."
        if not self._file.exists():
            if others := sorted(folder.glob(f"*{_SUFFIX}")):
                _warn(
                    f"{others[0]} is from other data, another model, other settings or another "
                    f"release, and is left as it is. {afresh}"
                )
            return None
        try:
            with self._file.open("rb") as file, np.load(file, allow_pickle=False) as archive:
                arrays = dict(archive)
            record = json.loads(arrays.pop("record").tobytes())
            if (record["version"], record["fit"]) == (CHECKPOINT_VERSION, self._key):
                self._own_folder = record["own_folder"]
                return record["state"] | arrays
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
            pass
        _warn(f"{self._file} is damaged. {afresh}")
        return None

    def remove(self) -> None:
        """The folder goes too, if it was made for this and holds nothing else."""
        with suppress(OSError):
            self._file.unlink()
            if self._own_folder:
                self._file.parent.rmdir()


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=2)
