"""The `ray` engine of `parallel`: each worker is an actor."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator
from typing import Any

import ray

from loader.errors import LoaderError
from loader.workers.parcels import PARCELS_AHEAD, Order, Parcel, WorkerLost, parcels

# Keeps actors off nodes that offer no CPU. Whole ones could leave a worker waiting for ever.
_CPUS_EACH = 0.01


class _Actor:
    def __init__(self, order: Order) -> None:
        self._parcels = parcels(order)
        self._served = 0
        self._turn = asyncio.Condition()

    async def parcel(self, number: int) -> Parcel | None:
        """Return a parcel in its turn, since calls to an async actor may start in any order."""
        async with self._turn:
            await self._turn.wait_for(lambda: self._served == number)
            parcel = await anext(self._parcels, None)
            self._served += 1
            self._turn.notify_all()
        return parcel


_RemoteActor: Any = ray.remote(num_cpus=_CPUS_EACH, scheduling_strategy="SPREAD")(_Actor)


async def run(order: Order, pool: object) -> AsyncGenerator[Parcel, None]:
    """Each epoch has new actors, since an idle one would keep its node from being released."""
    if not ray.is_initialized():
        raise LoaderError('call ray.init() before iterating over parallel(engine="ray")')
    actor = _RemoteActor.remote(order)
    asked = deque(actor.parcel.remote(number) for number in range(PARCELS_AHEAD))
    count = len(asked)
    try:
        while parcel := await asked.popleft():
            asked.append(actor.parcel.remote(count))
            count += 1
            # Arrays in Ray's store are read-only, and ours are promised to be writable.
            yield Parcel(parcel.pickled, [array.copy() for array in parcel.arrays])
    except (
        ray.exceptions.RayActorError,
        ray.exceptions.ObjectLostError,
        ray.exceptions.OutOfMemoryError,
    ) as error:
        raise WorkerLost(f"Ray reports {type(error).__name__}: {error}") from None
    finally:
        if ray.is_initialized():
            ray.kill(actor)
