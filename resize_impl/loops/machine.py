"""What the processor that numba compiles for can do with vectors."""

from numba import config
from numba.core.codegen import get_host_cpu_features

_listed = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
FEATURES = frozenset(feature[1:] for feature in _listed.split(",") if feature.startswith("+"))

HAS_AVX512 = {"avx512f", "avx512bw", "avx512vl"} <= FEATURES
REGISTER_BYTES = 64 if HAS_AVX512 else 32 if "avx2" in FEATURES else 16

DOTS_BYTES = HAS_AVX512 and {"avx512vbmi", "avx512vnni"} <= FEATURES
"""One instruction picks four bytes for each lane, and another adds up their products with four more."""

CONVERTS_FLOAT16 = bool(FEATURES & {"f16c", "fp-armv8"})
"""Without this, LLVM would call a conversion routine that numba does not link."""


def table_bytes(itemsize: int) -> int:
    """The most bytes that one instruction can pick elements of this size from; 0 if they must be gathered."""
    if HAS_AVX512 and (itemsize > 1 or "avx512vbmi" in FEATURES):
        return 64
    return {1: 16, 4: 32}.get(itemsize, 0) if "avx2" in FEATURES else 0
