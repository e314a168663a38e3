"""The x86-64 levels of the psABI, and the extensions that each instruction needs."""

from collections.abc import Collection
from functools import cache

from iced_x86 import CpuidFeature, Instruction, Mnemonic

# Each level lists what it adds to the one before.
LEVELS = {
    "x86-64-v1": "",
    "x86-64-v2": "CMPXCHG16B LAHF POPCNT SSE3 SSSE3 SSE4_1 SSE4_2",
    "x86-64-v3": "AVX AVX2 BMI1 BMI2 F16C FMA LZCNT MOVBE XSAVE",
    "x86-64-v4": "AVX512F AVX512BW AVX512CD AVX512DQ AVX512VL",
}
DEFAULT_BASELINE = "x86-64-v2"

# Extensions that no level promises. Whatever is in neither table is left out of reports: it is in every x86-64 CPU,
# runs as a no-op where it is missing (ENDBR64, prefetch hints), or is data that decodes as a privileged or
# obsolete instruction.
_OPTIONAL = """
    ADX AES AESKLE AMX_BF16 AMX_COMPLEX AMX_FP16 AMX_INT8 AMX_TILE AVX512ER AVX512PF AVX512_4FMAPS AVX512_4VNNIW
    AVX512_BF16 AVX512_BITALG AVX512_FP16 AVX512_IFMA AVX512_VBMI AVX512_VBMI2 AVX512_VNNI AVX512_VP2INTERSECT
    AVX512_VPOPCNTDQ AVX_IFMA AVX_NE_CONVERT AVX_VNNI AVX_VNNI_INT16 AVX_VNNI_INT8 CLFLUSHOPT CLWB CLZERO CMPCCXADD
    ENQCMD FMA4 FSGSBASE GFNI HLE_OR_RTM KL MONITORX MOVDIR64B MOVDIRI PCLMULQDQ PKU PTWRITE RAO_INT RDPID RDPRU RDRAND
    RDSEED RDTSCP RTM SERIALIZE SHA SHA512 SM3 SM4 SSE4A TBM TSXLDTRK VAES VPCLMULQDQ WAITPKG WIDE_KL XOP XSAVEC
    XSAVEOPT
"""
_REPORTED = set(" ".join([*LEVELS.values(), _OPTIONAL]).split())
_NAMES = {feature: name for name, feature in vars(CpuidFeature).items() if name in _REPORTED}
_BY_MNEMONIC: dict[object, tuple[str, ...]] = {
    # Compilers emit TZCNT for any target, because older CPUs run the same bytes as BSF.
    Mnemonic.TZCNT: (),
    # XGETBV is part of asking the CPU what it has, and comes after the CPUID check that allows it.
    Mnemonic.XGETBV: (),
    # These two date from the 8086, but the first 64-bit CPUs lacked them.
    Mnemonic.LAHF: ("LAHF",),
    Mnemonic.SAHF: ("LAHF",),
}


@cache
def extensions_of(code: int) -> tuple[str, ...]:
    """Returns the extensions needed by the instruction form that iced-x86 numbers `code`."""
    instruction = Instruction()
    instruction.code = code  # type: ignore[assignment]
    if instruction.mnemonic in _BY_MNEMONIC:
        return _BY_MNEMONIC[instruction.mnemonic]
    return tuple(_NAMES[feature] for feature in instruction.cpuid_features() if feature in _NAMES)


def promised(level: str) -> frozenset[str]:
    """Returns the extensions that every CPU of `level` has."""
    return frozenset(name for other, added in LEVELS.items() if other <= level for name in added.split())


def level_of(extensions: Collection[str]) -> str:
    """Returns the highest level that any of `extensions` belongs to."""
    return max((level for level, added in LEVELS.items() if set(added.split()) & {*extensions}), default=min(LEVELS))
