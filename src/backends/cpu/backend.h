#pragma once

#include "backends/backend.h"

namespace nnpass::cpu {

backends::Backend backend();

}  // namespace nnpass::cpu
