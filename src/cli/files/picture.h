// Between pictures and a model's layout and range.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/files/array.h"

namespace nnpass::cli {

/// A model sees `(pixel - mean) * scale`. A pixel is 0 to 1 for a float model, and 0 to 255 for an integer
/// one.
struct PictureOptions {
  /// One value, or one for each of the model's channels.
  std::vector<double> mean = {0};
  std::vector<double> scale = {1};
  bool bgr = false;
  /// Without it, the shape tells.
  std::optional<bool> channels_last;
};

/// `sizes` are the model's, with -1 for those that are free.
Array picture_to_tensor(const Array& picture, DataType type, const std::vector<int64_t>& sizes,
                        const PictureOptions& options);

/// Gives uint8, height x width x channels.
Array tensor_to_pixels(const Array& tensor, const PictureOptions& options);

}  // namespace nnpass::cli
