"""The same as `seeding`, for torch's draws."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_TAKE_A_GENERATOR = frozenset({
    "rand", "randn", "randint", "randperm", "normal", "bernoulli", "multinomial", "poisson",
    "binomial", "uniform_", "normal_", "random_", "bernoulli_", "exponential_", "cauchy_",
    "log_normal_", "geometric_", "_sample_dirichlet", "_standard_gamma",
})  # fmt: skip
_IN_PLACE_FORMS = {"rand_like": "uniform_", "randn_like": "normal_", "randint_like": "random_"}


class SeededTorch(TorchFunctionMode):
    """A block in which this thread's random torch functions follow a seed."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self._seed = seed
        self._generators: dict[torch.device, torch.Generator] = {}

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        arguments: Sequence[Any] = (),
        options: Mapping[str, Any] | None = None,
    ) -> Any:
        name, options = getattr(function, "__name__", ""), dict(options or {})
        is_random = name in _TAKE_A_GENERATOR or name in _IN_PLACE_FORMS
        if not is_random or options.get("generator") is not None:
            return function(*arguments, **options)
        options.pop("generator", None)
        generator = self._generator(arguments, options)
        if name in _TAKE_A_GENERATOR:
            return function(*arguments, **options, generator=generator)
        like, *bounds = arguments
        bounds += [options.pop(bound) for bound in ("low", "high") if bound in options]
        fill = getattr(torch.empty_like(like, **options), _IN_PLACE_FORMS[name])
        return fill(*bounds, generator=generator)

    def manual_seed(self, seed: int) -> torch.Generator:
        """What `torch.manual_seed` does inside the block."""
        self._seed, self._generators = int(seed), {}
        return self._generator((), {})

    def get_rng_state(self) -> torch.Tensor:
        """What `torch.get_rng_state` does inside the block."""
        return self._generator((), {}).get_state()

    def set_rng_state(self, new_state: torch.Tensor) -> None:
        """What `torch.set_rng_state` does inside the block."""
        self._generator((), {}).set_state(new_state)

    def _generator(self, arguments: Sequence[Any], options: Mapping[str, Any]) -> torch.Generator:
        """The generator on the device that a call draws on."""
        tensors = [each for each in (*arguments, *options.values()) if torch.is_tensor(each)]
        device = torch.device(options.get("device") or (tensors[0].device if tensors else "cpu"))
        if device not in self._generators:
            self._generators[device] = torch.Generator(device).manual_seed(self._seed)
        return self._generators[device]
