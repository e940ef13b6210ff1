// What the two examples have in common: an ONNX Runtime session between the two halves of a bridge's frame.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <nnpass/nnpass_bridges.hpp>
#include <string>
#include <vector>

namespace upscaling {

struct Arguments {
  std::string model;
  uint32_t frames = 12;
  uint32_t width = 320;
  uint32_t height = 180;
  nnpass_staging staging = NNPASS_STAGING_NEVER;
};

/// Frame n is the part of this picture that starts at column n. It has rows of rgba8, `frames` wider than a
/// frame.
std::vector<uint8_t> make_backdrop(const Arguments& arguments);

/// For a model that doubles a picture of 1x3xHxW floats.
class Upscaler {
 public:
  Upscaler(const nnpass::Device& device, const Arguments& arguments);
  ~Upscaler();

  /// It only submits work, and nothing leaves the device.
  void run(const nnpass::Bridge& bridge, nnpass_bridge_item input, nnpass_bridge_item output);

  /// Compares each frame's texels with what ONNX Runtime's CPU provider gives, and prints the verdict or
  /// throws.
  void check(const std::function<std::vector<uint8_t>(uint32_t frame)>& read) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// All of `main`.
int run(int count, char** words, void (*example)(const Arguments&));

}  // namespace upscaling
