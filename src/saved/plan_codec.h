// Plans as bytes. The encoding follows the structs of this build, and is promised to nobody.
#pragma once

#include <string>
#include <string_view>

#include "saved/blocks.h"
#include "saved/file.h"

namespace nnpass::saved {

/// The weights go to `blocks`.
std::string encode(const Compiled& compiled, Blocks& blocks);
Compiled decode(std::string_view bytes, const Bytes& file);

/// Equal for equal targets.
std::string encode(const Target& target);

}  // namespace nnpass::saved
