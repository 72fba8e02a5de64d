"""Several processes that work as one."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Literal

from . import _structs as c
from ._calls import apart
from ._errors import Error
from ._library import trga
from ._model import LIVE

FAILED = 8  # TRGA_ERROR_CALLBACK


@dataclass(frozen=True)
class World:
    rank: int
    ranks: int
    local_rank: int


@contextmanager
def world(
    *, backend: Literal["mpi", "gloo", "nccl"] | None = None, timeout: float | None = None
) -> Iterator[World]:
    """Joins the processes that torchrun, mpirun, srun or `triga launch` has started.

    Inside, they all make the same calls, and a model spans them. It can be used no more afterwards.
    An exception in one process raises RankFailed in the others.
    """
    options = c.WorldOptions(transport=backend, timeout=timeout)
    apart(lambda: trga.world_join(options))
    info = c.WorldInfo()
    trga.world_describe(info)
    older = set(LIVE)

    def leave(status: int) -> None:
        for handle in set(LIVE) - older:
            handle.close()
        apart(lambda: trga.world_leave(status))

    try:
        yield World(info.rank, info.ranks, info.local_rank)
    except BaseException as failure:
        trga.world_abort(f"{type(failure).__name__}: {failure}".encode(errors="replace"))
        with suppress(Error):
            leave(FAILED)
        raise
    leave(0)
