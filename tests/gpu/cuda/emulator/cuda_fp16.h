#pragma once

#include <cstdint>

#ifdef __aarch64__
using __half = __fp16;
#else
using __half = _Float16;
#endif

inline __half __ushort_as_half(std::uint16_t bits) { return __builtin_bit_cast(__half, bits); }
inline std::uint16_t __half_as_ushort(__half value) { return __builtin_bit_cast(std::uint16_t, value); }
inline float __half2float(__half value) { return value; }
inline __half __float2half_rn(float value) { return static_cast<__half>(value); }
