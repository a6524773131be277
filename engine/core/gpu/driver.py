"""All that is used of the CUDA driver, as `cuda.h` declares it. A test compares the two.

Each field is named for its symbol. `engine/cuda/loading.py` fills them in.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from weftline.jit.lowlevel import Pointer, Struct, i32, u8, u32, u64

Status: TypeAlias = i32
Handle: TypeAlias = object  # Of a context, stream, event, module or function.
Address: TypeAlias = u64  # In the card's memory.
Text: TypeAlias = Pointer[u8]

CUDA_SUCCESS = 0
CUDA_ERROR_OUT_OF_MEMORY = 2
CUDA_ERROR_NO_DEVICE = 100
CUDA_ERROR_NOT_READY = 600

CU_STREAM_NON_BLOCKING = 1
CU_EVENT_DISABLE_TIMING = 2
CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75
CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76

FATAL = {
    "CUDA_ERROR_ECC_UNCORRECTABLE": 214,
    "CUDA_ERROR_CONTAINED": 226,
    "CUDA_ERROR_ILLEGAL_ADDRESS": 700,
    "CUDA_ERROR_LAUNCH_TIMEOUT": 702,
    "CUDA_ERROR_CONTEXT_IS_DESTROYED": 709,
    "CUDA_ERROR_ASSERT": 710,
    "CUDA_ERROR_HARDWARE_STACK_ERROR": 714,
    "CUDA_ERROR_ILLEGAL_INSTRUCTION": 715,
    "CUDA_ERROR_MISALIGNED_ADDRESS": 716,
    "CUDA_ERROR_INVALID_ADDRESS_SPACE": 717,
    "CUDA_ERROR_INVALID_PC": 718,
    "CUDA_ERROR_LAUNCH_FAILED": 719,
    "CUDA_ERROR_TENSOR_MEMORY_LEAK": 721,
    "CUDA_ERROR_MPS_CLIENT_TERMINATED": 810,
    "CUDA_ERROR_EXTERNAL_DEVICE": 911,
}
"""After one of these, every call in the context fails."""


class Driver(Struct):
    cuInit: Callable[[u32], Status]
    cuGetErrorName: Callable[[Status, Pointer[Text]], Status]
    cuGetErrorString: Callable[[Status, Pointer[Text]], Status]

    cuDeviceGetCount: Callable[[Pointer[i32]], Status]
    cuDeviceGet: Callable[[Pointer[i32], i32], Status]
    cuDeviceGetName: Callable[[Text, i32, i32], Status]
    cuDeviceGetAttribute: Callable[[Pointer[i32], u32, i32], Status]
    cuDeviceTotalMem_v2: Callable[[Pointer[u64], i32], Status]
    cuDevicePrimaryCtxRetain: Callable[[Pointer[Handle], i32], Status]

    cuCtxSetCurrent: Callable[[Handle], Status]
    cuCtxPushCurrent_v2: Callable[[Handle], Status]
    cuCtxPopCurrent_v2: Callable[[Pointer[Handle]], Status]
    cuCtxSynchronize: Callable[[], Status]

    cuMemAlloc_v2: Callable[[Pointer[Address], u64], Status]
    cuMemFree_v2: Callable[[Address], Status]
    cuMemHostAlloc: Callable[[Pointer[object], u64, u32], Status]
    cuMemcpyHtoDAsync_v2: Callable[[Address, object, u64, Handle], Status]
    cuMemcpyDtoHAsync_v2: Callable[[object, Address, u64, Handle], Status]
    cuMemsetD8Async: Callable[[Address, u8, u64, Handle], Status]

    cuStreamCreate: Callable[[Pointer[Handle], u32], Status]
    cuStreamSynchronize: Callable[[Handle], Status]
    cuStreamWaitEvent: Callable[[Handle, Handle, u32], Status]
    cuEventCreate: Callable[[Pointer[Handle], u32], Status]
    cuEventRecord: Callable[[Handle, Handle], Status]
    cuEventQuery: Callable[[Handle], Status]
    cuEventSynchronize: Callable[[Handle], Status]

    cuModuleLoadData: Callable[[Pointer[Handle], object], Status]
    cuModuleGetFunction: Callable[[Pointer[Handle], Handle, Text], Status]
    cuModuleUnload: Callable[[Handle], Status]
    cuLaunchKernel: Callable[
        [Handle, u32, u32, u32, u32, u32, u32, u32, Handle, Pointer[object], Pointer[object]],
        Status,
    ]
