"""Looks into the functions of `functools.lru_cache`, whose Python does not run when they hit."""

import gc
from typing import Any

# The results in a larger cache are not compared at every call.
_MAX_COMPARED = 8


def held_by_cache(function: Any) -> list[Any]:
    """The wrapped function and its results, which are in a dict unless the cache is bounded."""
    parts = (x for x in gc.get_referents(function) if x is not vars(function))
    return [x for part in parts for x in (part.values() if type(part) is dict else [part])]


class Unchanged:
    """Made when a trace meets a cache. A call tells that the cache has not been cleared since."""

    def __init__(self, function: Any) -> None:
        self._counts = function.cache_info()
        is_small = self._counts.currsize <= _MAX_COMPARED
        self._held = {id(x): x for x in held_by_cache(function)} if is_small else {}

    def has_served(self, function: Any) -> bool:
        """Asked after the trace: whether it may have used a result from before."""
        before, self._counts = self._counts, function.cache_info()
        return bool(before.currsize and self._counts.hits > before.hits and self(function))

    def __call__(self, function: Any) -> bool:
        now = function.cache_info()
        if now.hits < self._counts.hits or now.misses < self._counts.misses:
            return False
        may_have_evicted = now.misses > now.currsize or now.currsize > _MAX_COMPARED
        return may_have_evicted or self._held.keys() <= set(map(id, held_by_cache(function)))
