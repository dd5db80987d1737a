"""Classes from a user's own Python file, and errors that point into it."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType
from typing import TypeVar

from trialwise.model import InputError, unknown

Kind = TypeVar("Kind")

#: The files that the running command has loaded, by their full path.
_loaded: ContextVar[dict[str, ModuleType]] = ContextVar("loaded")


@contextmanager
def blame() -> Iterator[None]:
    """Within this, files can be loaded, and whatever fails inside one is bad input."""
    files: dict[str, ModuleType] = {}
    token, search_path = _loaded.set(files), list(sys.path)
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = [x for x in traceback.extract_tb(error.__traceback__) if x.filename in files]
        if not frames:
            raise
        kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
        place = frames[-1]
        raise InputError(
            f"{place.filename}, line {place.lineno}: {kind}{error}\n    {place.line}"
        ) from error
    finally:
        _loaded.reset(token)
        sys.path[:] = search_path
        for module in files.values():
            del sys.modules[module.__name__]


def loaded_files() -> list[Path]:
    return list(map(Path, _loaded.get()))


def load_class(reference: str, base: type[Kind]) -> type[Kind]:
    """The subclass of `base` that `file.py:Class` names."""
    file, _, name = reference.rpartition(":")
    if reference.endswith((".py", ":")):
        file, name = reference.removesuffix(":"), ""
    members = vars(_module(Path(file).expanduser()))
    classes = {
        key: member
        for key, member in members.items()
        if isinstance(member, type) and issubclass(member, base) and member is not base
    }
    kind = f"subclass of trialwise.{base.__name__}"
    if not classes:
        raise InputError(f"{file} defines no {kind}.")
    if not name:
        raise InputError(f"Name the class too: {' or '.join(f'{file}:{x}' for x in classes)}.")
    if name not in classes:
        raise unknown(f"{kind} in {file} named", name, classes)
    return classes[name]


def _module(path: Path) -> ModuleType:
    files, full = _loaded.get(), str(path.resolve())
    if full in files:
        return files[full]
    try:
        code = compile(path.read_bytes(), full, "exec")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Give FILE.py:CLASS.") from None
    except (SyntaxError, ValueError) as error:
        if not (isinstance(error, SyntaxError) and error.lineno):
            raise InputError(f"{path} is not Python source in UTF-8: {error}.") from None
        raise InputError(
            f"{path}, line {error.lineno}: {type(error).__name__}: {error.msg}\n"
            f"    {(error.text or '').strip()}"
        ) from None
    # Its own name could shadow a library, as `random.py` would.
    module = files[full] = ModuleType(f"_trialwise_user_{len(files)}")
    module.__file__ = full
    sys.modules[module.__name__] = module  # Dataclasses look for it there.
    sys.path.append(str(Path(full).parent))  # So that it can import its neighbours.
    exec(code, vars(module))
    return module
