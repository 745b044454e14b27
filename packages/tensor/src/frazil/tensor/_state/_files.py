"""Tells whether a file that a traced function has read is still as the function found it."""

import os
import stat
import time
from typing import Any

from ._objects import Opaque

# Code with one of these names may open a file. The audit events that follow tell which.
OPENERS = frozenset({"open", "FileIO", "fromfile", "listdir", "scandir", "sqlite3"})
EVENTS = frozenset({"open", "os.listdir", "os.scandir", "sqlite3.connect"})
_SECOND = 10**9


def path_read(event: str, args: tuple[Any, ...]) -> Any:
    """The path that an audit event reads, or None if it only writes, as to a log."""
    if event == "open" and args[2] & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL):
        return None
    return os.curdir if args[0] is None else args[0]


class File(Opaque):
    """A file or folder. Unless it `is_read`, only whether it exists counts."""

    def __init__(self, path: str, is_read: bool) -> None:
        self.path, self._is_read = path, is_read
        self._first, self._was_at_rest = self.stamp, not is_read or self._is_at_rest()

    def _status(self) -> os.stat_result | None:
        try:
            return os.stat(self.path)
        except (OSError, ValueError):
            return None

    @property
    def stamp(self) -> str | int | None:
        s = self._status()
        if s and self._is_read:
            return f"{s.st_ino} {s.st_size} {s.st_mtime_ns} {s.st_ctime_ns}"
        return s and stat.S_IFMT(s.st_mode)

    def _is_at_rest(self) -> bool:
        """False for a device or pipe, and within a tick of the file system's clock of a write."""
        if (s := self._status()) is None:
            return True
        tick = _SECOND // 50 if s.st_ctime_ns % _SECOND else 2 * _SECOND
        return (
            (stat.S_ISREG(s.st_mode) or stat.S_ISDIR(s.st_mode))
            and not os.path.realpath(self.path).startswith(("/proc/", "/sys/"))
            and abs(time.time_ns() - s.st_ctime_ns) > tick
        )

    def is_told_by_stamp(self) -> bool:
        """Whether what was read will be right for as long as the stamp stays as it is now."""
        return self._was_at_rest and self.stamp == self._first
