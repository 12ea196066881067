"""Making a used worker's modules as good as a fresh one's.

The program's own modules are imported anew for each epoch, so that their globals, caches and
seeds start over. Installed libraries stay, since they are what makes a start slow.
"""

import gc
import importlib
import logging
import os
import sys
import threading
import time
import typing
import weakref
from types import FunctionType, ModuleType

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_INSTALLED = (f"{os.sep}site-packages{os.sep}", f"{os.sep}dist-packages{os.sep}")


class _Witness:
    """It lives as long as the globals that it is put among."""


class Modules:
    def __init__(self) -> None:
        self._began = time.time()
        self._at_start = set(map(_package, sys.modules))
        self._threads = threading.active_count()
        self._order: dict[str, None] = {}
        self._dropped: set[str] = set()
        sys.meta_path.insert(0, self)
        self._watch_logging()
        gc.freeze()

    def _watch_logging(self) -> None:
        """A handler that the program adds outlives its modules, and each epoch would add one."""

        def add_handler(logger: logging.Logger, hdlr: logging.Handler) -> None:
            self._adds_handlers |= not _is_library(sys._getframe(1).f_code.co_filename)
            original(logger, hdlr)

        self._adds_handlers, original = False, logging.Logger.addHandler
        logging.Logger.addHandler = add_handler  # type: ignore[method-assign, assignment]

    def find_spec(self, name: str, *_: object) -> None:
        """Note the order in which imports begin. `sys.modules` has that in which they end."""
        self._order.setdefault(name)

    def drop(self) -> bool:
        """Unload the program's modules and collect the garbage. Tell whether they are gone."""
        files = _files()
        own = {_package(name) for name, file in files.items() if not _is_library(file)}
        own -= self._at_start
        self._dropped = {name for name in list(sys.modules) if _package(name) in own}
        if not all(files.get(name, ".py").endswith(".py") for name in self._dropped):
            return False  # Native code cannot be unloaded.
        witnesses = [_unload(name) for name in self._dropped]
        for clear in getattr(typing, "_cleanups", ()):  # It caches the classes in annotations.
            clear()
        gc.collect()
        # A thread, an exit handler or a library's registry may still hold a module's functions.
        is_held = any(witness() for witness in witnesses) or _has_functions_pickled_by_value()
        gc.freeze()  # Later collections need not go through the libraries again.
        return not (is_held or self._adds_handlers or threading.active_count() > self._threads)

    def renew(self) -> bool:
        """Import the program's modules again. Tell whether all are now as they are on disk."""
        importlib.invalidate_caches()
        try:
            if any(os.stat(file).st_ctime > self._began for file in _files().values()):
                return False
            for name in [name for name in self._order if name in self._dropped]:
                importlib.import_module(name)
        except Exception:  # Some code cannot run twice. A fresh worker reports a real error.
            return False
        return True


def _package(name: str) -> str:
    return name.partition(".")[0]


def _is_library(file: str) -> bool:
    return file.startswith(_STANDARD_LIBRARY) or any(folder in file for folder in _INSTALLED)


def _files() -> dict[str, str]:
    """Find each module's file. A plain look-up would make a lazy module load."""
    specs = {
        name: object.__getattribute__(module, "__dict__").get("__spec__")
        for name, module in sys.modules.copy().items()
        if issubclass(type(module), ModuleType)
    }
    return {name: spec.origin for name, spec in specs.items() if spec and spec.has_location}


def _has_functions_pickled_by_value() -> bool:
    """Their globals have no witness. They copy a module's `__package__`, but not its spec."""
    spaces = (each.__globals__ for each in gc.get_objects() if type(each) is FunctionType)
    return any("__package__" in space and "__spec__" not in space for space in spaces)


def _unload(name: str) -> weakref.ref[_Witness]:
    witness = _Witness()
    getattr(sys.modules.pop(name), "__dict__", {})["__loader_witness__"] = witness
    return weakref.ref(witness)
