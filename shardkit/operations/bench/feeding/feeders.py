"""The loaders that feed a model, by name, and when one of their batches counts."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from shardkit.base.errors import DataError
from shardkit.operations.bench.feeding import ours
from shardkit.operations.bench.feeding.task import Pairs, Task
from shardkit.operations.bench.workload import Epoch


def _start_dali_by_hand(task: Task) -> Pairs:
    from shardkit.operations.bench.feeding import by_hand_dali

    return by_hand_dali.start(task)


def _start_torch_by_hand(task: Task) -> Pairs:
    from shardkit.operations.bench.feeding import by_hand_torch

    return by_hand_torch.start(task)


FEEDERS: dict[str, Callable[[Task], Pairs]] = {
    "Loader": ours.start_loader,
    "TorchLoader": ours.start_torch_loader,
    "DaliLoader": ours.start_dali_loader,
    "DataLoader": _start_torch_by_hand,
    "DALI by hand": _start_dali_by_hand,
}


def start_feeding(name: str, task: Task) -> Epoch:
    """A feeder's epochs. A batch counts once it is ready on the device, in float32."""
    pairs = FEEDERS[name](task)

    def epoch() -> Iterator[Sequence[Any]]:
        for inputs, targets in pairs():
            _require_finished_work(inputs, targets, task)
            if task.device == "cuda":
                _wait_as_a_model_would()
            yield range(len(inputs))

    return epoch


def _require_finished_work(inputs: Any, targets: Any, task: Task) -> None:
    """Raise if a loader left work undone, which would make it look fast."""
    devices = {str(array.device).partition(":")[0] for array in (inputs, targets)}
    if devices != {task.device} or not str(inputs.dtype).endswith("float32"):
        raise DataError(
            f"it gave {inputs.dtype} on {' and '.join(sorted(devices))}, "
            f"and the task is float32 on {task.device}"
        )


def _wait_as_a_model_would() -> None:
    """Wait for the model's stream alone. Waiting for the whole GPU would stall prefetching."""
    import torch

    torch.cuda.current_stream().synchronize()
