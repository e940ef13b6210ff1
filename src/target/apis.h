// How the APIs differ, whatever the device. Code outside a back end asks here, and never tests which API it
// has.
#pragma once

#include <string_view>
#include <vector>

#include "target/target.h"

namespace nnpass {

struct ApiTraits {
  std::string_view name;
  /// Its steps are tasks for the host's threads, in the host's memory, and a run ends before it returns.
  bool is_host = false;
  /// A Region's handle is an address, and a texture is plain memory.
  bool has_addresses = false;
  /// Steps may overlap unless a barrier separates them.
  bool has_barriers = false;
  /// The workgroup's size, clusters and shared memory are given at the launch, and not by the code.
  bool has_launch_attributes = false;
  bool has_register_caps = false;
  bool has_custom_epilogues = false;
  /// A loop may hold a barrier even if its trip count is loaded from a buffer.
  bool has_barriers_in_any_loop = true;
  bool loads_fragments_from_buffers = false;
  /// How many float constants a kernel may take as parameters, which cost it no loads.
  int most_uniforms = 0;
  /// The alignment in bytes of each row of an image that is copied to a buffer, and the padding that lets the
  /// first row be aligned.
  int image_row_alignment = 1;
  int image_padding = 0;
  /// Plans for an architecture whose name begins with this run on all others that have the features.
  std::string_view universal_architecture;
  /// For files that hold a kernel's source.
  std::string_view source_extension;
  bool has_binary_source = false;
};

/// The API that is always present.
inline constexpr Api kHostApi = Api::cpu;

/// These know the APIs that this build has no back end for, too.
std::vector<Api> all_apis();
const ApiTraits& traits_of(Api api);
/// Throws an Error that lists the names, if none matches.
Api api_named(std::string_view name);

}  // namespace nnpass
