// Lets a kernel fetch the weights of the one after it into the cache, while memory would otherwise be idle.
#pragma once

#include <cstdint>

#include "plan/program.h"

namespace nnpass::plan {

/// A kernel asks for that by giving this as its last scalar, and by taking one more buffer than it has named.
inline constexpr int64_t kBytesToPrefetch = -1;
/// Likewise, for a kernel that is bound by reading its weights. Its buffer is a stretch of persistent memory
/// some way ahead, where weights lie in the order of their use. The scalar stays, and stands for as many
/// bytes as that buffer has once it is bound.
inline constexpr int64_t kBytesToStream = int64_t{1} << 40;

/// Whether that scalar of the step is kBytesToStream.
bool streams_with(const Step& step, size_t scalar);

/// Before `link_prefetches`: whether the kernel asks, in a program whose weights outgrow the cache.
bool will_prefetch(const Dispatch& dispatch, const Program& program);

/// Gives each such step its further buffer, and how many bytes of it to fetch, which may be none.
void link_prefetches(Program& program);

}  // namespace nnpass::plan
