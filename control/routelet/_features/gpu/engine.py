"""What a router says of the OpenCL device behind its `gpu` tables."""

from collections.abc import Iterator

from routelet._engine.store import Extension
from routelet.model import GpuStatus

_FIELDS = ("device", "is_gpu", "error", "batches", "lookups", "uploaded_bytes")


class Gpu(Extension):
    def status(self) -> dict[str, GpuStatus | None]:
        row = self._router.describe_gpu()
        return {"gpu": GpuStatus.from_dict(dict(zip(_FIELDS, row, strict=True))) if row else None}

    def warnings(self) -> Iterator[str]:
        gpu = self.status()["gpu"]
        if gpu and gpu.error:
            yield f"the gpu engine has fallen back to the CPU: {gpu.error}"
        elif gpu and not gpu.is_gpu:
            yield f"the gpu engine's device is no GPU, so any other engine is faster: {gpu.device}"


EXTENSIONS = {"gpu": Gpu}
