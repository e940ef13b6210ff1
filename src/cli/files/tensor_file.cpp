#include "cli/files/tensor_file.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <string_view>

#include "base/error.h"
#include "cli/files/codecs.h"
#include "onnx/read.h"

namespace nnpass::cli {
namespace {

struct ForeignFormat {
  size_t offset;
  std::string_view signature;
  std::string_view name;
};

constexpr std::array<ForeignFormat, 9> kForeignFormats = {{
    {0, "GIF8", "a GIF picture"},
    {0, "BM", "a BMP picture"},
    {0, "II*", "a TIFF picture"},
    {0, "MM", "a TIFF picture"},
    {8, "WEBP", "a WebP picture"},
    {4, "ftyp", "a HEIF or AVIF picture, or a video"},
    {0, "PK\x03\x04", "a zip archive, such as .npz"},
    {0, "version https://git-lfs", "a Git LFS pointer"},
    {0, "<", "HTML or XML"},
}};

/// A TensorProto has no signature, so it is what remains.
Array decode_tensor_proto(const Bytes& content, std::string_view text) {
  constexpr std::string_view kKnown = "a .npy, .pb, PNG or JPEG file";
  require(!text.empty(), "the file is empty");
  for (const auto& format : kForeignFormats) {
    require(!text.substr(std::min(format.offset, text.size())).starts_with(format.signature),
            "it is {}, not {}", format.name, kKnown);
  }
  try {
    Array array = onnx::read_tensor(content);
    array.content = Bytes::copy_of(array.content.span());  // For alignment.
    return array;
  } catch (const Error& error) {
    fail(error.fault(), "it is not {} (as .pb: {})", kKnown, error.what());
  }
}

}  // namespace

Array decode_tensor_file(const Bytes& content, DataType type, const std::vector<int64_t>& sizes,
                         const PictureOptions& picture) {
  const std::string_view text(content.as<char>().data(), content.size());
  if (text.starts_with("\x89PNG")) return picture_to_tensor(decode_png(content), type, sizes, picture);
  if (text.starts_with("\xff\xd8")) return picture_to_tensor(decode_jpeg(content), type, sizes, picture);
  return converted(text.starts_with("\x93NUMPY") ? decode_npy(content) : decode_tensor_proto(content, text),
                   type);
}

FileFormat format_for(const std::string& path) {
  std::string name = path;
  for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  if (name.ends_with(".npy")) return FileFormat::npy;
  if (name.ends_with(".pb")) return FileFormat::tensor_proto;
  if (name.ends_with(".png")) return FileFormat::png;
  require(name.ends_with(".jpg") || name.ends_with(".jpeg"),
          "cannot write {}: its name must end in .npy, .pb, .png or .jpg", quote(path));
  return FileFormat::jpeg;
}

std::string encode_tensor_file(const Array& array, const std::string& name, FileFormat format,
                               const PictureOptions& picture) {
  if (format == FileFormat::npy) return encode_npy(array);
  if (format == FileFormat::tensor_proto) return encode_tensor_proto(array, name);
  const Array pixels = tensor_to_pixels(array, picture);
  return format == FileFormat::png ? encode_png(pixels) : encode_jpeg(pixels);
}

}  // namespace nnpass::cli
