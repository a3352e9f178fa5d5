"""Running tasks on a Dask cluster that sees the same paths or URLs as we do."""

from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress

from grappler.batch.limits import Limits
from grappler.batch.local import Submit
from grappler.batch.task import Record, Task
from grappler.batch.workers import Crew
from grappler.errors import InputError

CONNECT_SECONDS = 5
WORKER_WAIT_SECONDS = 60

_crew = Crew()  # that of the Dask worker which imports this module


@contextmanager
def dask_cluster(address: str, limits: Limits) -> Iterator[Submit]:
    """When the block ends or this process dies, the cluster drops the tasks that are not done."""
    try:
        from distributed import Client
    except ImportError:
        raise InputError("--scheduler needs Dask: pip install 'tf-grappler[dask]'") from None
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {address}: {error}") from error
    try:
        try:
            client.wait_for_workers(1, timeout=WORKER_WAIT_SECONDS)
        except TimeoutError:
            raise InputError(f"the Dask scheduler at {address} has no workers; start one with `dask worker`") from None
        executor = client.get_executor(pure=False)

        def submit(task: Task) -> Future[Record]:
            if client.status != "running":
                raise InputError(f"lost the Dask scheduler at {address}; a rerun skips what is done")
            return executor.submit(_optimize, task, limits.timeout)

        yield submit
        with suppress(Exception):  # the results are in, whatever has become of the cluster
            client.run(_dismiss_crew)
    finally:
        client.close()


def _optimize(task: Task, timeout: float | None) -> Record:
    from distributed import get_worker

    worker = get_worker()
    state = worker.state.tasks[worker.get_current_task()]
    # Dask cannot stop a task that is running: it marks it, and waits.
    return _crew.perform(task, timeout, is_cancelled=lambda: state.state == "cancelled")


def _dismiss_crew() -> None:
    _crew.dismiss()
