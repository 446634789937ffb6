"""The link to a site's Dask scheduler. No wait is endless, and every failure is a SkmeansError.

Dask itself waits for ever for a worker. Its errors name addresses, which stay at the site.
"""

import asyncio
import concurrent.futures
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from skmeans_node.spec.errors import ConfigError, SkmeansError

PATIENCE_SECONDS = 30.0  # for the scheduler to answer, and for a worker to appear
_POLL_SECONDS = 0.5

Future = Any  # distributed's own, which is imported only when a cluster is used


class Scheduler:
    def __init__(self, address: str) -> None:
        try:
            import distributed
        except ModuleNotFoundError:
            raise ConfigError("a Dask cluster needs an extra; in the checkout: pip install '.[dask]'") from None
        self._address = address
        with self._explained("cannot be reached"):
            self._client: Any = distributed.Client(address, timeout=PATIENCE_SECONDS, set_as_default=False)

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future:
        with self._explained("was lost"):
            return self._client.submit(function, *arguments, pure=False)

    def gather(self, futures: Sequence[Future]) -> list[Any]:
        with self._explained("failed"):
            fetch = asyncio.run_coroutine_threadsafe(self._results(futures), self._client.loop.asyncio_loop)
            last_staffed = time.monotonic()
            while not concurrent.futures.wait([fetch], _POLL_SECONDS).done:
                if self._client.nthreads(callback_timeout=PATIENCE_SECONDS):
                    last_staffed = time.monotonic()
                elif time.monotonic() - last_staffed > PATIENCE_SECONDS:
                    fetch.cancel()
                    raise SkmeansError(
                        f"the Dask cluster at {self._address} has no workers; start some, and rerun the job",
                        public="its compute cluster has no workers",
                    )
            return list(fetch.result())

    def fetch(self, future: Future) -> Any:
        return self.gather([future])[0]

    def close(self) -> None:
        with suppress(TimeoutError):  # a scheduler that does not answer cannot be said goodbye to
            self._client.close(timeout=PATIENCE_SECONDS)

    async def _results(self, futures: Sequence[Future]) -> Any:
        """Dask's `gather` logs a traceback for each future that it still waited for when it was given up on."""
        for future in futures:
            await future.exception()  # which waits for it
            if future.status != "finished":
                await future  # which raises what went wrong
        return await self._client.gather(list(futures), asynchronous=True)

    @contextmanager
    def _explained(self, trouble: str) -> Iterator[None]:
        try:
            yield
        except SkmeansError:
            raise
        except Exception as error:
            raise SkmeansError(
                f"the Dask cluster at {self._address} {trouble} ({type(error).__name__}); check that its "
                "scheduler runs, and that its workers have enough memory and this version of skmeans-node",
                public=f"its compute cluster {trouble}",
            ) from error
