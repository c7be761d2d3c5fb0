"""What the NVIDIA GPUs are doing. Without a driver there are none."""

from __future__ import annotations

from typing import Any

from trainwatch._model.run import Gpu

_HISTORY = 60
_DIE_SENSOR = 0  # NVML_TEMPERATURE_GPU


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
        """An error of any type leaves the panel empty. It must not end the monitor."""
        try:
            handles = [self._ask("GetHandleByIndex", i) for i in range(self._ask("GetCount") or 0)]
            return tuple(self._one(i, one) for i, one in enumerate(handles) if one is not None)
        except Exception:
            return ()

    def _one(self, number: int, handle: object) -> Gpu:
        name = self._ask("GetName", handle) or "GPU"
        rates = self._ask("GetUtilizationRates", handle)
        memory = self._ask("GetMemoryInfo", handle)
        milliwatts = self._ask("GetPowerUsage", handle)
        users = self._ask("GetComputeRunningProcesses", handle) or ()
        # The older call goes with CUDA 14, and older drivers lack the newer.
        heat = self._ask("GetTemperatureV", handle, _DIE_SENSOR)
        heat = self._ask("GetTemperature", handle, _DIE_SENSOR) if heat is None else heat
        if rates is not None:
            self._history[number] = (*self._history.get(number, ()), rates.gpu)[-_HISTORY:]
        return Gpu(
            number,
            name.decode(errors="replace") if isinstance(name, bytes) else name,
            None if rates is None else rates.gpu,
            None if memory is None else memory.used,
            None if memory is None else memory.total,
            heat,
            None if milliwatts is None else milliwatts / 1000,
            frozenset(user.pid for user in users),
            self._history.get(number, ()),
        )

    def _ask(self, question: str, *arguments: object) -> Any:
        """None if the card, the driver or this release of the library has no answer."""
        try:
            return getattr(self._nvml, f"nvmlDevice{question}")(*arguments)
        except Exception:  # On WSL2, one driver's name for a card is no UTF-8.
            return None
