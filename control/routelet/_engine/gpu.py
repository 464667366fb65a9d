"""What a router says of the OpenCL device behind its `gpu` tables."""

from collections.abc import Iterator

from routelet._engine.core import Core
from routelet.model import GpuStatus


def status(core: Core) -> GpuStatus | None:
    if not (row := core.router.describe_gpu()):
        return None
    device, is_gpu, error, batches, lookups, uploaded = row
    return GpuStatus(
        device=device, is_gpu=is_gpu, error=error, batches=batches, lookups=lookups, uploaded_bytes=uploaded
    )


def warnings(gpu: GpuStatus | None) -> Iterator[str]:
    if gpu and gpu.error:
        yield f"the gpu engine has fallen back to the CPU: {gpu.error}"
    elif gpu and not gpu.is_gpu:
        yield f"the gpu engine's device is no GPU, so any other engine is faster: {gpu.device}"
