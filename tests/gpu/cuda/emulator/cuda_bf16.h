#pragma once

#include <cstdint>

enum class __nv_bfloat16 : std::uint16_t {};

inline std::uint16_t __bfloat16_as_ushort(__nv_bfloat16 value) { return static_cast<std::uint16_t>(value); }

inline __nv_bfloat16 __float2bfloat16_rn(float value) {
  const auto bits = __builtin_bit_cast(std::uint32_t, value);
  return static_cast<__nv_bfloat16>(value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}
