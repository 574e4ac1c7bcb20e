// Inductor's random numbers are functions of a seed and of the element's offset.
TP_FUNCTION float below_one(u32 bits) { return (float)(bits >> 8) * 5.9604645e-8f; }
TP_FUNCTION float random_uniform(u64 seed, u32 offset) {
  const Draw drawn = philox(seed, 0, offset / 4);
  const u32 low = offset & 1 ? drawn.at[1] : drawn.at[0], high = offset & 1 ? drawn.at[3] : drawn.at[2];
  return below_one(offset & 2 ? high : low);
}
TP_FUNCTION float random_normal(u64 seed, u32 offset) { return normal_32(philox(seed, 1, offset), 0); }
TP_FUNCTION u64 random_bits(u64 seed, u32 offset) { return bits_64(philox(seed, 2, offset), 0); }
