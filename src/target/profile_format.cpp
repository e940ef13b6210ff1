#include "target/profile_format.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "base/error.h"

namespace nnpass {
namespace {

using Kind = JsonValue::Kind;

/// A figure that shapes code, and the values that the kernels can take for it.
struct WholeFigure {
  std::string_view path;
  int least;
  int most;
  bool is_power_of_two = false;
};

constexpr auto kWholeFigures = std::to_array<WholeFigure>({
    {"processors", 1, 1 << 16},
    {"registers_per_processor", 1 << 14, 1 << 20},
    {"branches/most", 1, 1 << 16},
    {"schedules/unroll_hints", 0, 1},
    {"schedules/unroll_outer_loops", 0, 1},
    {"schedules/split_float32", 0, 1},
    {"schedules/attention/queries", 16, 64, true},
    {"schedules/attention/keys", 32, 64, true},
    {"schedules/bottleneck/tile_width", 1, 8},
    {"schedules/decode_attention/keys", 1, 4, true},
    {"schedules/expand_depthwise/threads", 128, 512, true},
    {"schedules/few_rows/warps_to_fill_processor", 1, 256},
    {"schedules/four_bit_product/rows", 1, 4, true},
    {"schedules/four_bit_product/ahead", 1, 4, true},
    {"schedules/map/elements", 4, 32, true},
    {"schedules/matrix_product/search", 0, 1},
    {"schedules/pixel_chain/instructions", 0, 65536},
    {"schedules/pixel_chain/registers", 0, 255},
    {"schedules/pixel_chain/weight_tiles", 0, 4096},
    {"schedules/reduce/elements", 8, 72},
    {"schedules/reduce/threads_to_fill_processor", 1, 8192},
    {"schedules/rows/elements", 8, 32, true},
    {"schedules/rows/vectors_follow_stores", 0, 1},
    {"schedules/separable/pixels", 1, 8, true},
    {"schedules/tiled_product/tile_k", 4, 16, true},
    {"schedules/tiled_product/float16_sums", 0, 1},
    {"schedules/tiled_product/columns", 4, 64, true},
    {"schedules/tiled_product/rows_per_thread", 4, 8, true},
});

/// Calls `visit` with the path and the member for each thing that a profile can say of a target.
template <class Visit>
void for_each_limit(Target& target, const Visit& visit) {
  visit("target/processors", target.processors);
  visit("target/compute_capability", target.compute_capability);
  visit("target/subgroup_size", target.subgroup_size);
  visit("target/max_workgroup_size", target.max_workgroup_size);
  visit("target/max_shared_bytes", target.max_shared_bytes);
  visit("target/max_groups", target.max_groups);
  visit("target/max_binding_bytes", target.max_binding_bytes);
  visit("target/float64", target.has_float64);
  visit("target/float16", target.has_float16);
  visit("target/float16_arithmetic", target.has_float16_arithmetic);
  visit("target/int8_dot_product", target.has_byte_dot_product);
  visit("target/8bit_storage", target.has_8bit_storage);
  visit("target/16bit_storage", target.has_16bit_storage);
  visit("target/keeps_nans", target.can_keep_nans);
  visit("target/float16_matrix/m", target.matrix_tile.rows);
  visit("target/float16_matrix/n", target.matrix_tile.columns);
  visit("target/float16_matrix/k", target.matrix_tile.depth);
  visit("target/int8_matrix/m", target.byte_tile.rows);
  visit("target/int8_matrix/n", target.byte_tile.columns);
  visit("target/int8_matrix/k", target.byte_tile.depth);
  visit("target/mma_layout", target.has_mma_layout);
  visit("target/bfloat16_matrix", target.has_bfloat16_matrices);
}

bool is_limit(std::string_view path) {
  Target unused;
  bool is_found = false;
  for_each_limit(unused, [&](std::string_view known, auto& /*member*/) { is_found |= known == path; });
  return is_found;
}

void check_value(const std::string& path, double value, bool may_be_zero) {
  const auto whole = std::ranges::find(kWholeFigures, path, &WholeFigure::path);
  if (whole != kWholeFigures.end()) {
    const bool fits = value >= whole->least && value <= whole->most && value == std::floor(value) &&
                      (!whole->is_power_of_two || std::has_single_bit(static_cast<unsigned>(value)));
    if (fits) return;
    fail(Fault::invalid, "{} cannot be {}: it is a {} from {} to {}", quote(path), value,
         whole->is_power_of_two ? "power of two" : "whole number", whole->least, whole->most);
  }
  // Within these, no estimate overflows.
  constexpr double kLeast = 1e-12;
  constexpr double kMost = 1e12;
  if (value > kMost) fail(Fault::invalid, "{} cannot be {}: it is too large", quote(path), value);
  if (value < (may_be_zero ? 0 : kLeast))
    fail(Fault::invalid, "{} cannot be {}: it must be {}", quote(path), value,
         may_be_zero ? "zero or more" : "positive");
}

void add_member(const JsonValue& member, const std::string& path, NewFigures new_figures, Profile& profile) {
  if (member.kind == Kind::object && !profile.figures.contains(path)) {
    for (const JsonValue& part : member.parts) add_member(part, path + "/" + part.key, new_figures, profile);
    return;
  }
  if (path == "target/architecture") {
    require(member.kind == Kind::text, "\"target/architecture\" must be text");
    profile.architecture = member.text;
    return;
  }
  // Kernels and their counts come and go between releases, so the names of prices are not checked.
  const bool is_price = path.starts_with("costs/") && std::ranges::count(path, '/') == 2;
  const bool is_free = is_price || (path.starts_with("target/") && is_limit(path));
  const auto old = profile.figures.find(path);
  const bool is_new = old == profile.figures.end();
  if (is_new && !is_free && new_figures == NewFigures::refused)
    fail(Fault::invalid, "a profile has no figure {}", quote(path));
  if (member.kind != Kind::whole_number && member.kind != Kind::real_number && member.kind != Kind::boolean)
    fail(Fault::invalid, "{} must be a number", quote(path));
  const bool may_be_off = path.starts_with("branches/") || path == "handover_us";
  check_value(path, member.real, is_free || is_new || old->second == 0 || may_be_off);
  profile.figures[path] = member.real;
}

}  // namespace

JsonValue parse_profile_json(std::string_view text) {
  JsonValue file = parse_json(text);
  require_format(file, "nnpass-profile", 1, "a profile");
  return file;
}

const JsonValue* section_for(const JsonValue& file, Api api) {
  const JsonValue* apis = file.find("apis");
  return apis != nullptr ? apis->find(to_string(api)) : nullptr;
}

std::string base_for(const JsonValue& file, Api api) {
  for (const JsonValue* object : {section_for(file, api), &file}) {
    if (object != nullptr && object->find("base") != nullptr) return text_member(*object, "base");
  }
  return "";
}

void add_figures(const JsonValue& file, Api api, NewFigures new_figures, Profile& profile) {
  constexpr auto kOtherMembers = std::to_array<std::string_view>(
      {"format", "version", "about", "measured", "base", "devices", "stands_for", "apis"});
  for (const JsonValue* object : {&file, section_for(file, api)}) {
    if (object == nullptr) continue;
    for (const JsonValue& member : object->parts) {
      if (std::ranges::count(kOtherMembers, member.key) == 0)
        add_member(member, member.key, new_figures, profile);
    }
  }
  profile.registers = static_cast<int>(profile.at("registers_per_processor"));
}

Target described_by(const std::shared_ptr<const Profile>& profile, Target target) {
  target.profile = profile;
  if (!profile->architecture.empty()) target.architecture = profile->architecture;
  target.processors = static_cast<int>(profile->at("processors"));
  for_each_limit(target, [&]<class Member>(std::string_view path, Member& member) {
    const auto stated = profile->figures.find(path);
    if (stated != profile->figures.end()) member = static_cast<Member>(stated->second);
  });
  return target;
}

}  // namespace nnpass
