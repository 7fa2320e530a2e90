"""NVIDIA's cards as their driver reports them, whatever torch can see."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Card:
    name: str
    uuid: str
    driver: str
    capability: tuple[int, int]
    free_bytes: int  # what no program holds


def list_cards() -> list[Card]:
    """Empty without NVIDIA's driver."""
    try:
        import pynvml as nvml
    except ImportError:  # a bare checkout, as benchmarks/gpu.py runs from
        return []
    try:
        nvml.nvmlInit()
        try:
            return [
                Card(
                    nvml.nvmlDeviceGetName(handle),
                    nvml.nvmlDeviceGetUUID(handle).removeprefix("GPU-"),
                    nvml.nvmlSystemGetDriverVersion(),
                    nvml.nvmlDeviceGetCudaComputeCapability(handle),
                    nvml.nvmlDeviceGetMemoryInfo(handle).free,
                )
                for handle in map(nvml.nvmlDeviceGetHandleByIndex, range(nvml.nvmlDeviceGetCount()))
            ]
        finally:
            nvml.nvmlShutdown()
    except nvml.NVMLError:
        return []
