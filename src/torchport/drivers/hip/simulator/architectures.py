"""The cards that can be simulated."""

from dataclasses import dataclass, field

# CDNA 2 has these opcodes where the later ones, which AMD's tables describe, have others or none.
_CDNA2 = {
    "DS": {0x9D: "DS_GWS_BARRIER"},
    "MUBUF": {0x29: "BUFFER_INVL2", 0x3E: "BUFFER_WBINVL1", 0x3F: "BUFFER_WBINVL1_VOL"},
    "VOP1": {0x38: ""},
    "VOP2": {0x16: "V_MAC_F32", 0x17: "V_MADMK_F32", 0x18: "V_MADAK_F32"},
    "VOP3": {0x116: "V_MAC_F32", 0x178: "", 0x1C1: "V_MAD_F32"},
    "VOP3P": {
        0x54: "V_MFMA_I32_32X32X8_I8",
        0x55: "V_MFMA_I32_16X16X16_I8",
        0x63: "V_MFMA_F32_32X32X4_2B_BF16",
        0x64: "V_MFMA_F32_16X16X4_4B_BF16",
        0x65: "V_MFMA_F32_4X4X4_16B_BF16",
        0x66: "V_MFMA_F32_32X32X8_BF16",
        0x67: "V_MFMA_F32_16X16X16_BF16",
        0x68: "V_MFMA_F32_32X32X2_2B_BF16",
        0x69: "V_MFMA_F32_16X16X2_4B_BF16",
        0x6B: "V_MFMA_F32_4X4X2_16B_BF16",
        0x6C: "V_MFMA_F32_32X32X4_BF16",
        0x6D: "V_MFMA_F32_16X16X8_BF16",
    },
}


@dataclass(frozen=True)
class Architecture:
    name: str
    family: str  # of AMD's tables
    card: str
    multiprocessors: int
    memory_gib: int
    lds_kib: int = 64
    has_ocp_fp8: bool = False  # if not, its fp8 formats are the FNUZ ones
    has_architected_scratch: bool = True  # if not, kernels reach scratch through a buffer
    opcodes: dict[str, dict[int, str]] = field(default_factory=dict, compare=False)

    @property
    def is_cdna(self) -> bool:
        return self.family == "cdna"

    @property
    def lanes(self) -> int:
        return 64 if self.is_cdna else 32

    @property
    def target(self) -> str:
        return self.name + ":sramecc+:xnack-" * self.is_cdna

    @property
    def capability(self) -> tuple[int, int]:
        return int(self.name[3:-2]), int(self.name[-2])


ARCHITECTURES = {
    each.name: each
    for each in (
        Architecture(
            "gfx90a", "cdna", "Instinct MI210", 104, 64, has_architected_scratch=False, opcodes=_CDNA2
        ),
        Architecture("gfx942", "cdna", "Instinct MI300X", 304, 192),
        Architecture("gfx950", "cdna", "Instinct MI355X", 256, 288, lds_kib=160, has_ocp_fp8=True),
        Architecture("gfx1100", "rdna3", "Radeon RX 7900 XTX", 48, 24),
        Architecture("gfx1201", "rdna4", "Radeon RX 9070 XT", 32, 16, has_ocp_fp8=True),
    )
}
