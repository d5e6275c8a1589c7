"""The GPU back end, on CuPy. Call `load_cupy` before importing any module here."""

from types import ModuleType

from w2vrnn.errors import W2vrnnError, import_extra


def load_cupy() -> ModuleType:
    cupy = import_extra("cupy", "`device='cuda'`", '"cupy-cuda13x[ctk]" (for a CUDA 12 driver, "cupy-cuda12x[ctk]")')
    try:
        cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        raise W2vrnnError(
            f"No CUDA device can be used ({error}). Check `nvidia-smi`, or use `device='cpu'`."
        ) from error
    return cupy


def device_name() -> str:
    return str(load_cupy().cuda.runtime.getDeviceProperties(0)["name"].decode())
