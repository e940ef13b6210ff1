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

/// Where a tensor keeps a picture.
struct PictureAxes {
  size_t height = 0;
  size_t width = 0;
  std::optional<size_t> channel;
};

PictureAxes picture_axes(const std::vector<int64_t>& sizes, const PictureOptions& options);

/// One channel of a tensor that holds a picture.
struct Plane {
  int64_t start = 0;
  int64_t row_stride = 0;
  int64_t column_stride = 0;
  int64_t colour = 0;  ///< Its place in RGBA.
  double mean = 0;
  double scale = 1;

  int64_t position(int64_t y, int64_t x) const { return start + y * row_stride + x * column_stride; }
};

/// It reads only the tensor's sizes.
std::vector<Plane> planes_of(const Array& tensor, const PictureAxes& axes, const PictureOptions& options);

/// A white pixel, before the mean and the scale.
double white_in(DataType type);

/// `sizes` are the model's, with -1 for those that are free.
Array picture_to_tensor(const Array& picture, DataType type, const std::vector<int64_t>& sizes,
                        const PictureOptions& options);

/// Gives uint8, height x width x channels.
Array tensor_to_pixels(const Array& tensor, const PictureOptions& options);

}  // namespace nnpass::cli
