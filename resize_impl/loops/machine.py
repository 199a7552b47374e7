"""What the processor that numba compiles for can do with vectors."""

from numba import config
from numba.core.codegen import get_host_cpu_features


def _features() -> frozenset[str]:
    listed = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
    return frozenset(feature[1:] for feature in listed.split(",") if feature.startswith("+"))


FEATURES = _features()
HAS_AVX2 = "avx2" in FEATURES
HAS_AVX512 = HAS_AVX2 and {"avx512f", "avx512bw", "avx512vl"} <= FEATURES
REGISTER_BYTES = 64 if HAS_AVX512 else 32 if HAS_AVX2 else 16

PART_BYTES = 16
"""Most x86 shuffles move nothing from one such part of a register to another."""
PARTS = REGISTER_BYTES // PART_BYTES

CONVERTS_FLOAT16 = bool(FEATURES & {"f16c", "fp-armv8"})
"""Without this, LLVM would call a conversion routine that numba does not link."""


def permutes(itemsize: int) -> bool:
    """Whether one instruction picks elements of this size from anywhere in a register."""
    return (itemsize > 1 or "avx512vbmi" in FEATURES) if HAS_AVX512 else HAS_AVX2 and itemsize >= 4
