"""Makes CUDA's waits spin, for which pycuda has no call."""

from __future__ import annotations

import ctypes

_CU_CTX_SCHED_SPIN = 1


def request_spinning() -> bool:
    """Have waits in device 0's primary context spin, and return whether the driver agreed.

    Left to itself, the driver on a Jetson chooses by the power profile, and may sleep. CUDA must
    have been initialised.
    """
    device = ctypes.c_int()
    try:
        driver = ctypes.CDLL("libcuda.so.1")
        return bool(
            driver.cuDeviceGet(ctypes.byref(device), 0) == 0
            and driver.cuDevicePrimaryCtxSetFlags_v2(device, _CU_CTX_SCHED_SPIN) == 0
        )
    except (OSError, AttributeError):
        return False
