// A new operator, com.example.SoftShrink: y = x - clamp(x, -threshold, threshold). It has a kernel for each
// API.
#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "cuda_sources.h"
#include "plugin.h"

#ifdef EXAMPLE_HAS_SPIRV
#include "soft_shrink_spirv.h"
#endif

namespace {

constexpr int32_t kGroupSize = 128;

struct Parameters {
  uint32_t count;
  float threshold;
};

const char* shape_rule(void* /*user*/, const nnpass_site* site) {
  if (site->node->input_count != 1 || site->inputs[0] == nullptr) return "it takes one input";
  nnpass_site_set_output(site, 0, site->inputs[0]);
  return nullptr;
}

void shrink_piece(void* /*user*/, void* const* buffers, int64_t piece) {
  const auto* x = static_cast<const float*>(buffers[0]);
  auto* y = static_cast<float*>(buffers[1]);
  const auto [count, threshold] = *static_cast<const Parameters*>(buffers[2]);
  for (int64_t i = piece * kGroupSize; i < std::min<int64_t>((piece + 1) * kGroupSize, count); ++i) {
    y[i] = x[i] - std::min(std::max(x[i], -threshold), threshold);
  }
}

/// `user` is a launch that has the code for one API.
const char* offer_shrink(void* user, const nnpass_site* site) {
  const int64_t count = element_count(*site->inputs[0]);
  if (site->inputs[0]->type != NNPASS_FLOAT32 || count > INT32_MAX)
    return "needs float32, and under 2^31 elements";
  const auto* threshold = attribute<float>(*site, "threshold");
  const Parameters parameters = {static_cast<uint32_t>(count), threshold != nullptr ? *threshold : 0.5F};
  const std::array<nnpass_buffer, 3> buffers = {{
      {sizeof(nnpass_buffer), NNPASS_BUFFER_INPUT, 0},
      {sizeof(nnpass_buffer), NNPASS_BUFFER_OUTPUT, 0},
      {.struct_size = sizeof(nnpass_buffer),
       .role = NNPASS_BUFFER_DATA,
       .bytes = sizeof(parameters),
       .data = &parameters},
  }};
  nnpass_launch launch = *static_cast<const nnpass_launch*>(user);
  launch.struct_size = sizeof(launch);
  launch.buffers = buffers.data();
  launch.buffer_count = buffers.size();
  launch.grid[0] = (count + kGroupSize - 1) / kGroupSize;
  nnpass_site_add_launch(site, &launch);
  return nullptr;
}

struct Variant {
  const char* name;
  const char* api;
  nnpass_launch launch;
};

}  // namespace

nnpass_status add_soft_shrink(nnpass_options* options) {
  static std::vector<Variant> variants = {
      {"example.soft_shrink_cpu", "cpu", {.function = shrink_piece}},
      {"example.soft_shrink_cuda",
       "cuda",
       {.code = soft_shrink_cu,
        .code_bytes = std::strlen(soft_shrink_cu),
        .entry = "soft_shrink",
        .workgroup = {kGroupSize}}},
#ifdef EXAMPLE_HAS_SPIRV
      {"example.soft_shrink_vulkan",
       "vulkan",
       {.code = soft_shrink_spirv, .code_bytes = sizeof(soft_shrink_spirv), .entry = "main"}},
#endif
  };
  const nnpass_operator op = {sizeof(nnpass_operator), "SoftShrink", "com.example", shape_rule};
  nnpass_status status = nnpass_options_add_operator(options, &op);
  for (Variant& variant : variants) {
    const nnpass_kernel kernel = {.struct_size = sizeof(nnpass_kernel),
                                  .name = variant.name,
                                  .api = variant.api,
                                  .op_type = op.op_type,
                                  .domain = op.domain,
                                  .offer = offer_shrink,
                                  .user = &variant.launch};
    if (status == NNPASS_OK) status = nnpass_options_add_kernel(options, &kernel);
  }
  return status;
}
