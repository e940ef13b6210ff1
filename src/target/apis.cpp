#include "target/apis.h"

#include <array>

#include "base/error.h"

namespace nnpass {
namespace {

/// In the order of Api.
constexpr auto kApis = std::to_array<ApiTraits>({
    {.name = "cpu", .is_host = true, .has_addresses = true},
    {.name = "cuda",
     .has_addresses = true,
     .has_launch_attributes = true,
     .has_register_caps = true,
     .has_custom_epilogues = true,
     .most_uniforms = 896,
     .source_extension = "cu"},
    {.name = "vulkan",
     .has_barriers = true,
     .loads_fragments_from_buffers = true,
     .source_extension = "spv",
     .has_binary_source = true},
    {.name = "d3d12",
     .has_barriers = true,
     .has_barriers_in_any_loop = false,
     .image_row_alignment = 256,
     .image_padding = 512,
     .universal_architecture = "baseline",
     .source_extension = "hlsl"},
});

}  // namespace

std::vector<Api> all_apis() {
  std::vector<Api> all(kApis.size());
  for (size_t i = 0; i < all.size(); ++i) all[i] = static_cast<Api>(i);
  return all;
}

const ApiTraits& traits_of(Api api) { return kApis.at(static_cast<size_t>(api)); }

std::string_view to_string(Api api) { return traits_of(api).name; }

Api api_named(std::string_view name) {
  std::string known;
  for (const Api api : all_apis()) {
    if (to_string(api) == name) return api;
    known += fmt::format("{}{}", known.empty() ? "" : ", ", to_string(api));
  }
  fail(Fault::invalid, "api {} is not one of {}", quote(name), known);
}

}  // namespace nnpass
