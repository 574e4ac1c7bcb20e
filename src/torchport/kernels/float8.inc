// The 8-bit floats, rounded as PyTorch rounds them. A name counts the bits of the exponent and of the
// mantissa. "fn" has no infinity, "uz" has NaN in the place of -0, and "u" has no sign.

// The code of |value|, with ties to even. It goes beyond 7 bits where the format overflows.
TP_FUNCTION u32 float8_code(float value, int digits, int bias) {
  const u32 bits = bits_of_float(value) & 0x7fffffffu, dropped = 23 - digits;
  const float steps = float_from_bits(bits) * float_from_bits((u32)(126 + bias + digits) << 23);
  const u32 subnormal = bits_of_float(steps + 8388608.0f) - 0x4b000000u;  // the sum rounds it
  const u32 normal = (bits - ((u32)(127 - bias) << 23) + (1u << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
  return bits < (u32)(128 - bias) << 23 ? subnormal : normal;
}
TP_FUNCTION u8 signed_float8(float value, u32 code, u32 on_overflow) {
  return (bits_of_float(value) >> 24 & 0x80) | (value != value ? 0x7f : TP_MIN(code, on_overflow));
}
TP_FUNCTION u8 float8_without_minus_zero(float value, u32 code) {
  return code > 0x7f ? 0x80 : code ? (bits_of_float(value) >> 24 & 0x80) | code : 0;
}
// The mantissa's first bit rounds up. Below 2^-126, `second_bits` must not all be clear either.
TP_FUNCTION u8 float8_exponent(float value, u32 second_bits) {
  const u32 bits = bits_of_float(value), exponent = bits >> 23 & 0xff;
  return exponent + (exponent < 0xff && (bits & 0x400000) && (exponent || (bits & second_bits)));
}

TP_FUNCTION u8 float_to_e4m3fn(float value) { return signed_float8(value, float8_code(value, 3, 7), 0x7e); }
TP_FUNCTION u8 float_to_e5m2(float value) { return signed_float8(value, float8_code(value, 2, 15), 0x7c); }
TP_FUNCTION u8 float_to_e4m3fnuz(float value) { return float8_without_minus_zero(value, float8_code(value, 3, 8)); }
TP_FUNCTION u8 float_to_e5m2fnuz(float value) { return float8_without_minus_zero(value, float8_code(value, 2, 16)); }
TP_FUNCTION u8 float_to_e8m0fnu(float value) { return float8_exponent(value, 0x200000); }

// Each is read as a float16 with another bias, which serves the subnormal numbers too.
TP_FUNCTION float e4m3_as_half(u8 bits) { return half_to_float((bits & 0x80) << 8 | (bits & 0x7f) << 7); }
TP_FUNCTION float e4m3fn_to_float(u8 bits) {
  return float_from_bits(bits_of_float(e4m3_as_half(bits) * 256) | ((bits & 0x7f) == 0x7f) * 0x7fc00000u);
}
TP_FUNCTION float e5m2_to_float(u8 bits) { return half_to_float(bits << 8); }
TP_FUNCTION float e4m3fnuz_to_float(u8 bits) { return bits == 0x80 ? TP_NAN : e4m3_as_half(bits) * 128; }
TP_FUNCTION float e5m2fnuz_to_float(u8 bits) {
  return bits == 0x80 ? TP_NAN : (bits & 0x7c) == 0x7c ? e5m2_to_float(bits - 4) : e5m2_to_float(bits) / 2;
}
TP_FUNCTION float e8m0fnu_to_float(u8 bits) {
  return bits == 0xff ? TP_NAN : float_from_bits(bits ? (u32)bits << 23 : 0x400000);
}

// The ways of older releases: see dispatch/planned.py.
TP_FUNCTION u8 float_to_unsaturated_e4m3fn(float value) { return signed_float8(value, float8_code(value, 3, 7), 0x7f); }
TP_FUNCTION u8 float_to_sticky_e8m0fnu(float value) { return float8_exponent(value, 0x3fffff); }
#define unsaturated_e4m3fn_to_float e4m3fn_to_float
#define sticky_e8m0fnu_to_float e8m0fnu_to_float
