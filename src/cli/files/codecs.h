// The file formats. A picture is an Array of uint16, height x width x RGBA, upright, with white at 65535.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "cli/files/array.h"

namespace nnpass::cli {

Array decode_npy(const Bytes& content);
std::string encode_npy(const Array& array);

/// ONNX's TensorProto.
std::string encode_tensor_proto(const Array& array, const std::string& name);

Array decode_png(const Bytes& content);
Array decode_jpeg(const Bytes& content);

/// These take uint8, height x width x 1, 3 or 4.
std::string encode_png(const Array& pixels);
std::string encode_jpeg(const Array& pixels);

/// Refuses one that is too large.
Array blank_picture(int64_t height, int64_t width);

/// Turns a picture as its EXIF data (a TIFF structure) says. Data that makes no sense is ignored.
Array turned_upright(const Array& picture, std::span<const uint8_t> exif);

}  // namespace nnpass::cli
