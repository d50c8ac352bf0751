"""Keep each shard on one worker.

A shard that is copied loses its engines, and takes up memory twice. Left alone, Dask copies one
whenever its worker is the busier. Annotations cannot prevent that: graph optimization drops them,
and they cannot follow a shard that is rebuilt elsewhere.
"""

from typing import Any

from distributed import SchedulerPlugin, default_client, stealing

SHARD_TASK_PREFIX = "vicino-shard"


class ShardPlacementPlugin(SchedulerPlugin):
    """Assigns shards to the workers round-robin, and sends the tasks that use one to it."""

    name = "vicino-placement"
    idempotent = True

    def start(self, scheduler: Any) -> None:
        self.scheduler, self.assigned_count = scheduler, 0

    def transition(self, key: Any, start: str, finish: str, *args: Any, **kwargs: Any) -> None:
        if finish not in ("waiting", "memory") or (task := self.scheduler.tasks.get(key)) is None:
            return
        if task.prefix.name != SHARD_TASK_PREFIX:
            if finish == "waiting":
                for source in task.dependencies:
                    if source.prefix.name == SHARD_TASK_PREFIX:
                        _set_preferred_workers(task, source.who_has or ())
        elif finish == "memory":
            for dependent in task.dependents:
                _set_preferred_workers(dependent, task.who_has)
        elif workers := sorted(self.scheduler.running, key=lambda worker: worker.address):
            _set_preferred_workers(task, [workers[self.assigned_count % len(workers)]])
            self.assigned_count += 1


def _set_preferred_workers(task: Any, workers: Any) -> None:
    """A loose restriction, so that no task ever waits for a worker that has gone."""
    task.worker_restrictions = {worker.address for worker in workers} or None
    task.loose_restrictions = True
    stealing.fast_tasks.add(task.prefix.name)  # exempts these tasks from work stealing


def register_placement_plugin() -> None:
    try:
        client = default_client()
    except ValueError:  # Dask's local schedulers have one memory
        return
    client.register_plugin(ShardPlacementPlugin())
