"""Where AMD's pseudocode is missing, is not what the hardware does, or says one thing in several ways."""

import re

from torchport.drivers.hip.simulator import tables


def _division_scale(kind: str, gap: int, scale: int, small: int) -> str:
    """It keeps a division's steps in the normal range. VCC tells V_DIV_FMAS to undo what does not cancel."""
    value, divisor, dividend = (f"S{index}.{kind}" for index in range(3))
    return f"""
        huge = exponent({dividend}) - exponent({divisor}) >= {gap};
        tiny_divisor = exponent({divisor}) == 0;
        huge_divisor = underflows(from_int({value}, 1), {divisor});
        tiny = !tiny_divisor && underflows({dividend}, {divisor});
        if huge then by = {value} == {divisor} ? {scale} : 0
        elsif tiny_divisor then by = {scale}
        elsif huge_divisor then by = !tiny || {value} == {divisor} ? -{scale} : 0
        elsif tiny then by = {value} == {dividend} ? {scale} : 0
        else by = exponent({dividend}) <= {small} ? {scale} : 0 endif;
        VCC = huge || tiny;
        D0.{kind} = ldexp({value}, by)"""


_OURS = {
    **dict.fromkeys(("V_ACCVGPR_READ", "V_ACCVGPR_WRITE", "V_ACCVGPR_MOV_B32"), "D0.b32 = S0.b32"),
    "V_MAC_F32": "D0.f32 = flush(S0.f32 * S1.f32) + D0.f32",
    "V_MAD_F32": "D0.f32 = flush(S0.f32 * S1.f32) + S2.f32",
    "V_MADMK_F32": "D0.f32 = flush(S0.f32 * SIMM32.f32) + S1.f32",
    "V_MADAK_F32": "D0.f32 = flush(S0.f32 * S1.f32) + SIMM32.f32",
    "V_DIV_SCALE_F32": _division_scale("f32", 96, 64, 23),
    "V_DIV_SCALE_F64": _division_scale("f64", 768, 128, 53),
    "V_DIV_FMAS_F32": "D0.f32 = scaled_fma(S0.f32, S1.f32, S2.f32, VCC)",
    "V_DIV_FMAS_F64": "D0.f64 = scaled_fma(S0.f64, S1.f64, S2.f64, VCC)",
    "V_TRIG_PREOP_F64": "D0.f64 = segment_of_two_over_pi(S0.f64, S1[4 : 0])",
    "V_CVT_OFF_F32_I4": "D0.f32 = i32_to_f32(32'I(S0.i4)) / 16.0F",
}

# Each row: the instructions, a pattern in their text, and what replaces it.
_CHANGES = [
    # One spelling for each operand.
    (".*", r"//.*", ""),
    (".*", r"laneID", "laneId"),
    (".*", r"\bD\.", "D0."),
    (".*", r"\bINST\.", ""),
    (".*", r"\bwave32\b", "WAVE32"),
    (".*", r"\bD0\.u64\[laneId\]|\bVCC\.u64\[laneId\]|\bD1\.[iu]1\b", "VCC"),
    (".*", r"\bEXEC\.u64\[laneId\]", "EXEC"),
    (".*", r"VGPR\[laneId\]\[SRC0\.u32\]", "S0"),
    (".*", r"VGPR\[laneId\]\[VDST\.u32\]", "D0"),
    (".*", r"declare (OFFSET[01]?|DATA0|VDST) : .*?;", ""),
    (".*", r"Calc\w+Addr\(.*?\)|\bADDR_BASE\b", "ADDR"),
    (".*", r"ROUND_MODE = (ROUND_NEAREST_EVEN|prev_mode)|prev_mode = ROUND_MODE|TRAPSTS\.INVALID = 1", ""),
    (".*", r"SDWA_SRC0_SEL(\[1 : 0\])? == \w+\.b\d", "1'0U"),  # an earlier step has selected the bytes
    ("S_CMPK_.*", r"\bS1\b", "SIMM16"),
    ("S_(C?MOV|ADD|MUL)K_.*", r"\bS0\b", "SIMM16"),
    ("V_MAD[AM]K_F16", r"SIMM16", "SIMM32"),
    ("V_.*_MIX.*", r"declare S : .*?;", r"\g<0> S[0] = S0.b32; S[1] = S1.b32; S[2] = S2.b32;"),
    ("V_CVT_PK_[IU]16_F32", r"v_cvt_(\w+)_f32", r"f32_to_\1"),
    ("V_PK_MOV_B32", r"(S[01])\.u32\[", r"\1.u64["),
    ("V_PK_MOV_B32", r"D0\.u32\[", "D0["),
    ("V_CVT_PK_?RTZ.*|S_CVT_PK_RTZ.*", r"ROUND_MODE = ROUND_TOWARD_ZERO", ""),
    ("V_CVT_PK_?RTZ.*|S_CVT_PK_RTZ.*", r"f32_to_f16", "half_toward_zero"),
    (".*_LDEXP_.*", r"= (S0\.f\d+) \* .*\*\* .*(S1\.i\d+).*", r"= ldexp(\1, \2)"),
    (".*_EXP_F\\d+", r"pow\(.*?, ", "exp2("),
    (".*_(SIN|COS)_F\\d+", r"(sin|cos)\((S0\.f\d+) .*", r"\1_of_turns(\2)"),
    # What the hardware does.
    (".*_RNDNE_F\\d+", r"(?s)D0\.(f\d+) = .*", r"D0.\1 = rint(S0.\1)"),  # adding a half would round twice
    (".*_FRACT_F\\d+", r"D0\.(f\d+) = .*", r"D0.\1 = below_one(S0.\1 - floor(S0.\1))"),
    (".*_FREXP_EXP_.*", r"exponent\((S0\.f\d+)\) - \d+ \+ 1", r"frexp_exponent(\1)"),  # of denormals too
    ("V_(MIN|MAX)_F\\d+", r"(64'F\(S[01]\.f\d+\)|S[01]\.f64) == \+0\.0", r"(\1 == 0.0 && !sign(\1))"),
    ("V_(MIN|MAX)_F\\d+", r"(64'F\(S[01]\.f\d+\)|S[01]\.f64) == -0\.0", r"(\1 == 0.0 && sign(\1))"),
    ("V_DIV_FIXUP_F(32|64)", r"exponent\(S1(\.f\d+\) == (255|2047))", r"exponent(S0\1"),  # the quotient's
    ("V_MAD_MIX.*", r"in\[0\] \* in\[1\] \+ in\[2\]", "fma(in[0], in[1], in[2])"),  # fused since gfx906
    ("V_FMAC_DX9_ZERO_F32", r"S2", "D0"),
    ("S_BCNT[01]_I32_B64", r"D0\.u64", "D0.u32"),
    (
        "V_PERMLANEX?16(_VAR)?_B32",  # a source lane that is switched off is read only on request
        r"(VGPR\[[^]]*\]\[VDST\.u32\]) = tmp\[(.*)\]",
        r"from = \2; if OPSEL[0] || EXEC[from] then \1 = tmp[from] elsif OPSEL[1] then \1 = 0U endif",
    ),
]


def corrected(family: str, name: str) -> str | None:
    text = _OURS.get(name) or tables.load(family).pseudocode.get(name)
    if text is None:
        return None
    for instructions, pattern, replacement in _CHANGES:
        if re.fullmatch(instructions, name):
            text = re.sub(pattern, replacement, text)
    if name.startswith("DS_") and "OFFSET" not in text:  # in some texts the address includes it
        text = re.sub(r"\bADDR\b", "(ADDR + OFFSET)", text)
    return text
