// Tensors from and to files of any format.
#pragma once

#include <string>
#include <vector>

#include "cli/files/array.h"
#include "cli/files/picture.h"

namespace nnpass::cli {

/// The content tells the format. A picture is laid out for a model's `sizes`, with -1 for free ones.
Array decode_tensor_file(const Bytes& content, DataType type, const std::vector<int64_t>& sizes,
                         const PictureOptions& picture);

enum class FileFormat { npy, tensor_proto, png, jpeg };

/// By the extension.
FileFormat format_for(const std::string& path);

std::string encode_tensor_file(const Array& array, const std::string& name, FileFormat format,
                               const PictureOptions& picture);

}  // namespace nnpass::cli
