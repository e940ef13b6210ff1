#include <png.h>

#include <csetjmp>
#include <cstring>
#include <new>

#include "base/error.h"
#include "cli/files/codecs.h"

namespace nnpass::cli {
namespace {

/// libpng's simpler interface is not used for reading, because it would apply gamma to 16-bit files.
class PngReader {
 public:
  explicit PngReader(std::span<const std::byte> content)
      : unread_(content),
        png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, on_error, [](png_structp, const char*) {})),
        info_(png_create_info_struct(png_)) {
    if (info_ == nullptr) throw std::bad_alloc();
    png_set_read_fn(png_, this, on_read);
  }
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;
  ~PngReader() { png_destroy_read_struct(&png_, &info_, nullptr); }

  Array read() {
    attempt([&] { read_header(); });
    const Array picture = blank_picture(png_get_image_height(png_, info_), png_get_image_width(png_, info_));
    std::vector<png_bytep> rows;
    for (int64_t y = 0; y < picture.sizes[0]; ++y) {
      rows.push_back(picture.content.as<png_byte>().data() + y * picture.sizes[1] * 8);
    }
    attempt([&] {
      png_read_image(png_, rows.data());
      png_read_end(png_, info_);
    });
    png_uint_32 exif_size = 0;
    png_bytep exif = nullptr;
    png_get_eXIf_1(png_, info_, &exif_size, &exif);
    return turned_upright(picture, {exif, exif_size});
  }

 private:
  /// libpng leaves by longjmp, so `calls` must hold nothing that has a destructor.
  template <class Calls>
  void attempt(const Calls& calls) {
    if (setjmp(png_jmpbuf(png_)) != 0) fail(Fault::invalid, "the PNG file is damaged: {}", problem_);
    calls();
  }

  void read_header() {
    png_read_info(png_, info_);
    png_set_expand_16(png_);
    png_set_gray_to_rgb(png_);
    png_set_add_alpha(png_, 0xffff, PNG_FILLER_AFTER);
    png_set_swap(png_);
    png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
  }

  static void on_error(png_structp png, const char* message) {
    static_cast<PngReader*>(png_get_error_ptr(png))->problem_ = message;
    png_longjmp(png, 1);
  }

  static void on_read(png_structp png, png_bytep to, size_t bytes) {
    auto& unread = static_cast<PngReader*>(png_get_io_ptr(png))->unread_;
    if (bytes > unread.size()) png_error(png, "it is cut off");
    std::memcpy(to, unread.data(), bytes);
    unread = unread.subspan(bytes);
  }

  std::span<const std::byte> unread_;
  std::string problem_;
  png_structp png_;
  png_infop info_;
};

}  // namespace

Array decode_png(const Bytes& content) { return PngReader(content.span()).read(); }

std::string encode_png(const Array& pixels) {
  png_image image{.version = PNG_IMAGE_VERSION,
                  .width = static_cast<png_uint_32>(pixels.sizes[1]),
                  .height = static_cast<png_uint_32>(pixels.sizes[0]),
                  .format = PNG_FORMAT_GRAY};
  if (pixels.sizes[2] > 1) image.format = pixels.sizes[2] == 3 ? PNG_FORMAT_RGB : PNG_FORMAT_RGBA;
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(image);
  std::string file(size, '\0');
  if (png_image_write_to_memory(&image, file.data(), &size, 0, pixels.content.data(), 0, nullptr) == 0) {
    fail(Fault::invalid, "it cannot be a PNG file: {}", static_cast<const char*>(image.message));
  }
  file.resize(size);
  return file;
}

}  // namespace nnpass::cli
