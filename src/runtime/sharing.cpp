#include "runtime/sharing.h"

#include <fmt/format.h>

#include <algorithm>

namespace nnpass::runtime {
namespace {

bool is_told(std::span<const uint8_t> id) {
  return std::ranges::any_of(id, [](uint8_t byte) { return byte != 0; });
}

}  // namespace

bool GpuIdentity::may_be(const GpuIdentity& other) const {
  if (!is_known() || !other.is_known()) return true;
  if (is_told(luid) && is_told(other.luid)) return luid == other.luid;
  return is_told(uuid) && uuid == other.uuid;
}

std::string GpuIdentity::text() const {
  std::vector<std::string> parts;
  if (is_told(luid)) parts.push_back(fmt::format("LUID {:02x}", fmt::join(luid, "")));
  if (is_told(uuid)) parts.push_back(fmt::format("UUID {:02x}", fmt::join(uuid, "")));
  return parts.empty() ? "no LUID or UUID" : fmt::to_string(fmt::join(parts, ", "));
}

void require_same_gpu(const GpuIdentity& its, std::string_view what, const GpuIdentity& devices,
                      std::string_view device_name) {
  if (its.may_be(devices)) return;
  fail(Fault::device,
       "{} is on another GPU ({}) than the device {} ({}); open the device with nnpass_device_open_matching",
       what, its.text(), quote(device_name), devices.text());
}

void require_shareable(const Picture& picture, int64_t mips, int64_t layers, int64_t samples) {
  constexpr int64_t kLongestSide = 32768;
  require(samples == 1, "a multisampled texture cannot be shared; resolve it into one with one sample");
  require(mips == 1, "a texture with mipmaps cannot be shared; copy the level into one with a single mip");
  require(layers == 1, "a texture array cannot be shared; copy the layer into a texture of its own");
  require(!picture.format->is_depth(), "a depth texture cannot be shared; copy it into one of r32f");
  require(!picture.format->is_video(),
          "a texture of video cannot be shared; share its planes, or plain memory");
  require(
      std::min(picture.width, picture.height) > 0 && std::max(picture.width, picture.height) <= kLongestSide,
      "a texture of {}x{} cannot be shared; each side must be from 1 to {}", picture.width, picture.height,
      kLongestSide);
}

}  // namespace nnpass::runtime
