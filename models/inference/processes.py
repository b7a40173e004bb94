"""Under torchrun, the processes take a file's chunks in turn, and the first gets every result, in order."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from itertools import islice
from typing import Any, TypeVar

from ..errors import InputError

Chunk = TypeVar("Chunk")
Result = TypeVar("Result")


def process_count() -> int:
    return int(os.environ.get("WORLD_SIZE", 1)) if "LOCAL_RANK" in os.environ else 1


def own_device(device: str) -> str:
    """A GPU for each process, unless one is named."""
    return f"cuda:{os.environ['LOCAL_RANK']}" if device == "cuda" and process_count() > 1 else device


def shared_map(
    work: Callable[[Chunk], Result], chunks: Iterable[Chunk], digest: Callable[[Chunk], object]
) -> Iterator[tuple[Chunk, Result]]:
    """Each process goes through all the chunks, and must get the same `digest` of each. Only the first yields."""
    with _joined() as distributed:
        rank, count, remaining = distributed.get_rank(), distributed.get_world_size(), iter(chunks)
        while True:
            turn = list(islice(remaining, count))
            own = [digest(chunk) for chunk in turn], work(turn[rank]) if rank < len(turn) else None
            everyone: list[Any] = [None] * count
            distributed.all_gather_object(everyone, own)
            if any(digests != own[0] for digests, _ in everyone):
                raise InputError("the processes read different rows; every machine needs the same input file")
            if not turn:
                return
            if rank == 0:
                yield from zip(turn, (result for _, result in everyone), strict=False)


@contextmanager
def _joined() -> Iterator[Any]:
    from torch import distributed

    distributed.init_process_group("gloo", timeout=timedelta(hours=6))  # One may wait long for a slower machine.
    try:
        yield distributed
    finally:
        distributed.destroy_process_group()
