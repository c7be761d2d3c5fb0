"""What the NVIDIA GPUs are doing. Without a driver there are none."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from trainwatch._model.run import Gpu

_HISTORY = 60


class GpuSampler:
    def __init__(self) -> None:
        self._nvml: Any = None
        self._history: dict[int, tuple[int, ...]] = {}

    def start(self) -> bool:
        """Whether there is a driver to ask."""
        try:
            import pynvml

            pynvml.nvmlInit()
        except Exception:  # no library, no driver, or one that does not match
            return False
        self._nvml = pynvml
        return True

    def sample(self) -> tuple[Gpu, ...]:
        count = self._ask(self._nvml.nvmlDeviceGetCount) or 0
        handles = [self._ask(self._nvml.nvmlDeviceGetHandleByIndex, i) for i in range(count)]
        return tuple(self._one(i, handle) for i, handle in enumerate(handles) if handle is not None)

    def _one(self, number: int, handle: object) -> Gpu:
        nvml = self._nvml
        name = self._ask(nvml.nvmlDeviceGetName, handle) or "GPU"
        rates = self._ask(nvml.nvmlDeviceGetUtilizationRates, handle)
        memory = self._ask(nvml.nvmlDeviceGetMemoryInfo, handle)
        milliwatts = self._ask(nvml.nvmlDeviceGetPowerUsage, handle)
        users = self._ask(nvml.nvmlDeviceGetComputeRunningProcesses, handle) or ()
        if rates is not None:
            self._history[number] = (*self._history.get(number, ()), rates.gpu)[-_HISTORY:]
        return Gpu(
            number,
            name.decode() if isinstance(name, bytes) else name,
            None if rates is None else rates.gpu,
            None if memory is None else memory.used,
            None if memory is None else memory.total,
            self._ask(nvml.nvmlDeviceGetTemperature, handle, nvml.NVML_TEMPERATURE_GPU),
            None if milliwatts is None else milliwatts / 1000,
            frozenset(user.pid for user in users),
            self._history.get(number, ()),
        )

    def _ask(self, question: Callable[..., Any], *arguments: object) -> Any:
        try:
            return question(*arguments)
        except self._nvml.NVMLError:
            return None
