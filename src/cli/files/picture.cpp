#include "cli/files/picture.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "cli/files/codecs.h"

namespace nnpass::cli {
namespace {

constexpr int64_t kMaxPixels = int64_t{1} << 28;

bool is_channel_count(int64_t size) { return size == 1 || size == 3 || size == 4; }

double for_channel(const std::vector<double>& values, int64_t channel, int64_t channels,
                   std::string_view what) {
  if (values.size() == 1) return values[0];
  require(std::ssize(values) == channels, "the {} has {} values, but the model has {} channels", what,
          values.size(), channels);
  return values[static_cast<size_t>(channel)];
}

/// ITU-R BT.601.
double luma(const uint16_t* rgb) { return (299 * rgb[0] + 587 * rgb[1] + 114 * rgb[2]) / 1000.0; }

double nearest_in(DataType type, double value) {
  if (is_float(type)) return value;
  const int bits = type == DataType::boolean ? 1 : std::min(8 * byte_size(type), 32);
  const double count = std::ldexp(1, bits);
  const double lowest = is_signed_integer(type) ? -count / 2 : 0;
  return std::clamp(std::round(value), lowest, lowest + count - 1);
}

}  // namespace

PictureAxes picture_axes(const std::vector<int64_t>& sizes, const PictureOptions& options) {
  const size_t rank = sizes.size();
  if (rank == 2) return {0, 1};
  if (rank >= 3 &&
      std::all_of(sizes.begin(), sizes.end() - 3, [](int64_t size) { return std::abs(size) == 1; })) {
    const size_t first = rank - 3;
    const bool last = options.channels_last.value_or(
        is_channel_count(sizes.back()) &&
        (!is_channel_count(sizes[first]) || (sizes[first] == 1 && sizes.back() > 1)));
    const auto axes =
        last ? PictureAxes{first, first + 1, first + 2} : PictureAxes{first + 1, first + 2, first};
    if (sizes[*axes.channel] < 0 || is_channel_count(sizes[*axes.channel])) return axes;
  }
  fail(Fault::invalid, "the model's {} is not one picture of 1, 3 or 4 channels: use a .npy file",
       shape_text(sizes));
}

std::vector<Plane> planes_of(const Array& tensor, const PictureAxes& axes, const PictureOptions& options) {
  const auto strides = row_major_strides(tensor.sizes);
  const int64_t channels = axes.channel ? tensor.sizes[*axes.channel] : 1;
  std::vector<Plane> planes;
  for (int64_t c = 0; c < channels; ++c) {
    planes.push_back({.start = axes.channel ? c * strides[*axes.channel] : 0,
                      .row_stride = strides[axes.height],
                      .column_stride = strides[axes.width],
                      .colour = options.bgr && channels > 1 && c < 3 ? 2 - c : c,
                      .mean = for_channel(options.mean, c, channels, "mean"),
                      .scale = for_channel(options.scale, c, channels, "scale")});
  }
  return planes;
}

double white_in(DataType type) { return is_float(type) || type == DataType::boolean ? 1 : 255; }

Array blank_picture(int64_t height, int64_t width) {
  require(height * width <= kMaxPixels, "the picture is {}x{}, past the limit of {} pixels", width, height,
          kMaxPixels);
  return make_array(DataType::u16, {height, width, 4});
}

Array picture_to_tensor(const Array& picture, DataType type, const std::vector<int64_t>& sizes,
                        const PictureOptions& options) {
  const PictureAxes axes = picture_axes(sizes, options);
  const int64_t height = picture.sizes[0];
  const int64_t width = picture.sizes[1];
  std::vector<int64_t> tensor_sizes(sizes.size(), 1);
  tensor_sizes[axes.height] = height;
  tensor_sizes[axes.width] = width;
  if (axes.channel) tensor_sizes[*axes.channel] = sizes[*axes.channel] < 0 ? 3 : sizes[*axes.channel];

  Array tensor = make_array(type, tensor_sizes);
  const auto planes = planes_of(tensor, axes, options);
  const double white = white_in(type);
  for (const Plane& plane : planes) {
    const uint16_t* rgba = picture.content.as<uint16_t>().data();
    for (int64_t y = 0; y < height; ++y) {
      for (int64_t x = 0; x < width; ++x, rgba += 4) {
        const double pixel = (planes.size() == 1 ? luma(rgba) : rgba[plane.colour]) * white / UINT16_MAX;
        set_element(tensor, plane.position(y, x), nearest_in(type, (pixel - plane.mean) * plane.scale));
      }
    }
  }
  return tensor;
}

Array tensor_to_pixels(const Array& tensor, const PictureOptions& options) {
  const PictureAxes axes = picture_axes(tensor.sizes, options);
  const auto planes = planes_of(tensor, axes, options);
  Array pixels =
      make_array(DataType::u8, {tensor.sizes[axes.height], tensor.sizes[axes.width], std::ssize(planes)});
  const double to_levels = 255 / white_in(tensor.type);
  for (const Plane& plane : planes) {
    auto at = static_cast<size_t>(plane.colour);
    for (int64_t y = 0; y < pixels.sizes[0]; ++y) {
      for (int64_t x = 0; x < pixels.sizes[1]; ++x, at += planes.size()) {
        const double level = (element(tensor, plane.position(y, x)) / plane.scale + plane.mean) * to_levels;
        pixels.content.as<uint8_t>()[at] =
            level > 0 ? static_cast<uint8_t>(std::lround(std::min(level, 255.0))) : 0;
      }
    }
  }
  return pixels;
}

}  // namespace nnpass::cli
