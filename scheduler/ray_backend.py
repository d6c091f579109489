"""Runs functions on the Ray cluster at `address`, or in this process, without importing Ray, if it is empty."""

import logging
import os
import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import batched
from typing import Any, cast

from scheduler.errors import WorkerError

BATCH_SIZE = 256  # maximum number of items in flight
MAX_RETRIES = 3


def map_distributed[A, B](function: Callable[[A], B], items: Iterable[A], address: str = "") -> Iterator[B]:
    """Like `map`, with Ray Data. An item is retried if its worker dies."""
    if not address:
        yield from map(function, items)
        return
    for batch in batched(items, BATCH_SIZE):
        if len(batch) == 1:
            yield function(batch[0])
        else:
            yield from _map_batch(function, batch, address)


def run_distributed[B](function: Callable[[], B], address: str = "") -> B:
    """Calls `function` on every GPU, or else on every node, in one torch process group. Returns rank 0's result."""
    if not address:
        return function()
    ray = _connect_to_cluster(address)
    from ray.train import FailureConfig, RunConfig, ScalingConfig
    from ray.train.torch import TorchTrainer

    def run_and_serialize() -> bytes:
        return pickle.dumps(function())  # Ray rejects a return value that contains tensors

    gpu_count = int(ray.cluster_resources().get("GPU", 0))
    nodes = _list_node_resources(ray)
    scaling_config = ScalingConfig(
        num_workers=gpu_count or len(nodes),
        use_gpu=gpu_count > 0,
        resources_per_worker=None if gpu_count else {"CPU": min(node["CPU"] for node in nodes)},
        placement_strategy="SPREAD",
    )
    # No checkpoint is written there, so the directory need not be shared between the nodes.
    with tempfile.TemporaryDirectory() as storage_directory:
        run_config = RunConfig(storage_path=storage_directory, failure_config=FailureConfig(max_failures=MAX_RETRIES))
        try:
            trainer = TorchTrainer(cast(Any, run_and_serialize), scaling_config=scaling_config, run_config=run_config)
            result: Any = trainer.fit()
        except ray.train.TrainingFailedError as error:
            raise WorkerError(f"Fine-tuning on Ray failed: {_get_last_line(error)}") from error
    return cast(B, pickle.loads(result.return_value))


def _map_batch[A, B](function: Callable[[A], B], batch: Sequence[A], address: str) -> Iterator[B]:
    ray = _connect_to_cluster(address)
    function_reference = ray.put(function)

    def map_row(row: dict[str, bytes]) -> dict[str, bytes]:
        import ray

        result = ray.get(function_reference)(pickle.loads(row["item"]))
        return {"item": pickle.dumps(result)}

    dataset = ray.data.from_items([{"item": pickle.dumps(item)} for item in batch], override_num_blocks=len(batch))
    try:
        for row in dataset.map(map_row, **_get_task_options(ray)).iter_rows():
            yield pickle.loads(row["item"])
    except ray.exceptions.RayError as error:
        raise WorkerError(f"A task failed on Ray: {_get_last_line(error)}") from error


def _get_task_options(ray: Any) -> dict[str, int]:
    """Requests one GPU and its share of the cores for each task or, without GPUs, Ray's default of one core."""
    cores_per_gpu = [node["CPU"] // node["GPU"] for node in _list_node_resources(ray) if "GPU" in node]
    if not cores_per_gpu:
        return {}
    # Without max_calls=0, Ray restarts a GPU worker after every task, which discards its loaded model.
    return {"num_gpus": 1, "num_cpus": max(1, int(min(cores_per_gpu))), "max_calls": 0}


def _list_node_resources(ray: Any) -> list[dict[str, float]]:
    """Returns the resources of each live node that accepts tasks."""
    return [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]


def _get_last_line(error: Exception) -> str:
    return str(error).strip().splitlines()[-1]


def _connect_to_cluster(address: str) -> Any:
    """Returns the initialized `ray` module."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    try:
        import ray
    except ModuleNotFoundError:
        raise WorkerError("A Ray cluster requires the 'ray' extra: pip install 'privacy-hitl[ray]'.") from None
    if not ray.is_initialized():
        try:
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
        except ConnectionError as error:
            raise WorkerError(f"There is no Ray cluster at {address}. Check compute.ray.") from error
        data_context = ray.data.DataContext.get_current()
        data_context.enable_progress_bars = False
        data_context.print_on_execution_start = False
        data_context.execution_options.preserve_order = True
        for logger_name in ("ray.data", "ray.train"):
            logging.getLogger(logger_name).setLevel(logging.ERROR)
    return ray
