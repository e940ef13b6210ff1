#pragma once

#include <memory>

#include "kernels/cpu/simd/isa.h"
#include "plan/kernel.h"

namespace nnpass::cpu {

/// cpu.map for a Map that copies long runs of memory, and perhaps clears their ends, as the copy of a
/// key-value cache does. Null for any other Map, and the signature is then as it was.
std::shared_ptr<plan::HostTask> copy_task(Isa isa, const plan::Builder& builder, plan::Signature& signature,
                                          const ir::Node& map);

}  // namespace nnpass::cpu
