// Any GPU with Vulkan 1.2, through the shared kernels. It is built if NNPASS_HAS_VULKAN is defined.
#pragma once

#include "backends/backend.h"

namespace nnpass::backends::vulkan {

/// Its devices leave off the features that NNPASS_VULKAN_WITHOUT lists.
Backend backend();

}  // namespace nnpass::backends::vulkan
