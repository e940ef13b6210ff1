#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace nnpass {

/// These give the same value on every machine and in every run, so they may order things and name files.
uint64_t hash_bytes(std::span<const std::byte> bytes);

/// 128 bits, as 32 hexadecimal digits.
std::string digest(std::string_view text);

constexpr uint64_t hash_combine(uint64_t seed, uint64_t value) {
  const uint64_t mixed = (seed ^ (value + 0x9e3779b97f4a7c15U + (seed << 6))) * 0xff51afd7ed558ccdU;
  return mixed ^ mixed >> 32;
}

}  // namespace nnpass
