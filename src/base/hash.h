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
  uint64_t mixed = seed * 0x9e3779b97f4a7c15U + value + 1;
  mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9U;
  mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111ebU;
  return mixed ^ mixed >> 31;
}

}  // namespace nnpass
