// What the examples of the bridges have in common. Each paints frame n in a colour that stands for n, has a
// network add one, and notes two corners of the result in a log on the GPU. Only the end reads anything back.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <nnpass/nnpass_bridges.hpp>
#include <span>
#include <string>

namespace counting {

inline constexpr int kFramesInFlight = 3;
/// The log is a texture of this size, with two texels for each frame.
inline constexpr uint32_t kLogSide = 512;

struct Arguments {
  int frames = 1000;
  uint32_t width = 1920;
  uint32_t height = 1080;
  std::string api;  ///< That the network runs on.
  nnpass_staging staging = NNPASS_STAGING_NEVER;
};

/// Red, green, blue and alpha for an rgba8 texture.
std::array<float, 4> colour_of(int number);

/// From the texture "input" to the texture "output", both rgba8, of any size up to this.
nnpass::Program compile_add_one(const nnpass::Device& device, uint32_t width, uint32_t height);

/// A texel of the output, and where in the log it goes.
struct Note {
  uint32_t x, y, log_x, log_y;
};
std::array<Note, 2> notes_for(int frame, const Arguments& arguments);

class Check {
 public:
  explicit Check(const Arguments& arguments) : arguments_(arguments) {}

  /// Call it before each frame, and for one past the last once the GPU is idle.
  void reach(int frame);
  /// Prints the verdict, or throws. Both pictures are rows without gaps.
  void finish(const nnpass::Bridge& bridge, std::span<const uint8_t> log,
              std::span<const uint8_t> last_output) const;

 private:
  struct Moment {
    int frame = 0;
    std::chrono::steady_clock::time_point time;
    int64_t handles = 0;
    int64_t kibibytes = 0;
  };

  const Arguments& arguments_;
  Moment warm_;
  Moment end_;
};

/// All of `main`.
int run(int count, char** words, const char* default_api, void (*example)(const Arguments&));

}  // namespace counting
