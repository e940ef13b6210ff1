#include "cli/many/tiles.h"

#include <algorithm>
#include <random>

#include "base/error.h"
#include "base/files.h"
#include "base/integers.h"
#include "cli/files/codecs.h"
#include "cli/many/progress.h"

namespace nnpass::cli {
namespace {

/// Tiles start at multiples of this, so that a network's strided layers meet each as they would the whole.
constexpr int64_t kTileGrid = 32;

/// Along one axis: a tile, and the part of it that is kept.
struct Stretch {
  int64_t start = 0;
  int64_t size = 0;
  int64_t kept_from = 0;
  int64_t kept_to = 0;
  bool is_last = false;
};

/// Down, and across.
using Stretches = std::array<std::vector<Stretch>, 2>;

/// A model of a fixed size cannot take a smaller last tile, so that one moves back.
std::vector<Stretch> stretches_of(int64_t whole, int64_t tile, int64_t overlap, bool is_fixed) {
  if (whole <= tile) return {{0, whole, 0, whole, true}};
  const int64_t step = (tile - 2 * overlap) / kTileGrid * kTileGrid;
  require(step > 0, "a tile of {} leaves nothing inside an overlap of {}: give --tile {} or more", tile,
          overlap, round_up(2 * overlap + kTileGrid, kTileGrid));
  std::vector<Stretch> stretches;
  for (int64_t start = 0; stretches.empty() || !stretches.back().is_last; start += step) {
    const bool is_last = start + tile >= whole;
    const int64_t first = is_last && is_fixed ? whole - tile : start;
    stretches.push_back({first, std::min(tile, whole - first),
                         stretches.empty() ? 0 : stretches.back().kept_to,
                         is_last ? whole : start + step + overlap, is_last});
  }
  return stretches;
}

/// Where a box starts in an array's content.
std::byte* corner_of(const Array& array, const PictureAxes& axes, int64_t y, int64_t x) {
  const auto strides = row_major_strides(array.sizes);
  return array.content.data() + (y * strides[axes.height] + x * strides[axes.width]) * byte_size(array.type);
}

Sizes resized(Sizes sizes, const PictureAxes& axes, int64_t height, int64_t width) {
  sizes[axes.height] = height;
  sizes[axes.width] = width;
  return sizes;
}

const PictureAxes kPixelAxes = {0, 1, 2};

/// From a place in the picture to one in an output, which a tile has shown to be `out` long for `in`.
struct Ratio {
  int64_t out = 1;
  int64_t in = 1;

  int64_t operator()(int64_t place) const { return place * out / in; }
};

Ratio ratio_of(int64_t out, int64_t in) {
  require(out > 0 && (out % in == 0 || (in % out == 0 && kTileGrid % (in / out) == 0)),
          "it is {} long where its tile is {}; tiles need an output that is a multiple or a fraction of the "
          "input",
          out, in);
  return {out, in};
}

/// An output, put together from its tiles.
class Mosaic {
 public:
  /// `sample` is the result of a whole tile.
  Mosaic(FileFormat format, const PictureOptions& options, const Array& sample, const Stretches& stretches)
      : format_(format), options_(options), axes_(picture_axes(sample.sizes, options)) {
    if (stretches[0].size() > 1) down_ = ratio_of(sample.sizes[axes_.height], stretches[0][0].size);
    if (stretches[1].size() > 1) across_ = ratio_of(sample.sizes[axes_.width], stretches[1][0].size);
    if (is_picture()) axes_ = kPixelAxes;
  }

  /// The last tile comes first: only that shows whether a shrinking model rounds an odd size up or down.
  void add(Array tile, const Stretch& rows, const Stretch& columns) {
    // Pixels take less memory than the tensor.
    if (is_picture()) tile = tensor_to_pixels(tile, options_);
    const int64_t top = down_(rows.start);
    const int64_t left = across_(columns.start);
    const int64_t bottom = top + tile.sizes[axes_.height];
    const int64_t right = left + tile.sizes[axes_.width];
    if (!whole_) whole_ = make_array(tile.type, resized(tile.sizes, axes_, bottom, right));
    const int64_t y = down_(rows.kept_from);
    const int64_t x = across_(columns.kept_from);
    const int64_t y_end = rows.is_last ? whole_->sizes[axes_.height] : down_(rows.kept_to);
    const int64_t x_end = columns.is_last ? whole_->sizes[axes_.width] : across_(columns.kept_to);
    const Sizes kept = resized(tile.sizes, axes_, y_end - y, x_end - x);
    require(y <= y_end && y_end <= std::min(bottom, whole_->sizes[axes_.height]) && x <= x_end &&
                x_end <= std::min(right, whole_->sizes[axes_.width]) &&
                kept == resized(whole_->sizes, axes_, y_end - y, x_end - x),
            "its size is not in proportion to its tile's");
    copy_strided(tile.type, kept, corner_of(tile, axes_, y - top, x - left), row_major_strides(tile.sizes),
                 corner_of(*whole_, axes_, y, x), row_major_strides(whole_->sizes));
  }

  std::string encode(const std::string& name) const {
    if (!is_picture()) return encode_tensor_file(whole_.value(), name, format_, options_);
    return format_ == FileFormat::png ? encode_png(whole_.value()) : encode_jpeg(whole_.value());
  }

 private:
  bool is_picture() const { return format_ == FileFormat::png || format_ == FileFormat::jpeg; }

  FileFormat format_;
  const PictureOptions& options_;
  PictureAxes axes_;
  Ratio down_;
  Ratio across_;
  std::optional<Array> whole_;
};

Array read_picture(const std::string& file) {
  const Bytes content = read_file(file);
  const std::string_view text(content.as<char>().data(), content.size());
  require(text.starts_with("\x89PNG") || text.starts_with("\xff\xd8"), "--tile takes a PNG or JPEG picture");
  return text.starts_with("\x89PNG") ? decode_png(content) : decode_jpeg(content);
}

Array tile_of(const Array& picture, const Stretch& rows, const Stretch& columns) {
  return gathered(picture.type, resized(picture.sizes, kPixelAxes, rows.size, columns.size),
                  corner_of(picture, kPixelAxes, rows.start, columns.start),
                  row_major_strides(picture.sizes));
}

/// The same in each call, but from `from` to `to` along the axis.
Array noise(const std::array<int64_t, 2>& sizes, size_t axis, int64_t from, int64_t to) {
  Array picture = blank_picture(sizes[0], sizes[1]);
  std::minstd_rand generator(1);
  int64_t position = 0;
  for (uint16_t& level : picture.content.as<uint16_t>()) {
    const int64_t pixel = position++ / 4;
    const int64_t place = axis == 0 ? pixel / sizes[1] : pixel % sizes[1];
    level = static_cast<uint16_t>(generator() ^ (from <= place && place < to ? 0x8000U : 0U));
  }
  return picture;
}

/// The range along a dimension outside which two arrays are equal.
std::pair<int64_t, int64_t> range_of_change(const Array& a, const Array& b, size_t dimension) {
  const int64_t stride = row_major_strides(a.sizes)[dimension] * byte_size(a.type);
  std::pair<int64_t, int64_t> range = {a.sizes[dimension], 0};
  for (int64_t at = 0; at < std::ssize(a.content.span()); at += stride) {
    if (std::equal(a.content.data() + at, a.content.data() + at + stride, b.content.data() + at)) continue;
    const int64_t place = at / stride % a.sizes[dimension];
    range = {std::min(range.first, place), std::max(range.second, place + 1)};
  }
  return range;
}

}  // namespace

Tiler::Tiler(const Arguments& arguments, const Feed& feed, Session& session)
    : arguments_(arguments), feed_(feed), session_(session), overlap_(arguments.overlap) {
  const Sizes sizes = feed.sizes_of_one();
  const PictureAxes axes = picture_axes(sizes, arguments.input_pictures);
  for (size_t axis = 0; axis < 2; ++axis) {
    const int64_t declared = sizes[axis == 0 ? axes.height : axes.width];
    is_fixed_[axis] = declared != free_size;
    tile_[axis] = is_fixed_[axis] ? declared : arguments.tile / kTileGrid * kTileGrid;
  }
}

std::vector<Array> Tiler::run_tile(const Array& picture) const {
  const Array tensor =
      picture_to_tensor(picture, data_type_of(feed_.port()), feed_.sizes_of_one(), arguments_.input_pictures);
  require(fits(feed_.port(), tensor.sizes), "it is smaller than the model's {}",
          shape_text(feed_.port().desc.sizes));
  return session_.run_on(feed_.port().name, tensor);
}

/// It changes each half of a tile in turn, and sees how far into the other half the results change.
int64_t Tiler::measure_overlap() const {
  const std::vector<Array> plain = run_tile(noise(tile_, 0, 0, 0));
  int64_t overlap = 0;
  for (size_t axis = 0; axis < 2; ++axis) {
    const int64_t size = tile_[axis];
    const int64_t middle = std::max(size / 2 / kTileGrid * kTileGrid, std::min(kTileGrid, size / 2));
    const std::vector<Array> before = run_tile(noise(tile_, axis, 0, middle));
    const std::vector<Array> after = run_tile(noise(tile_, axis, middle, size));
    for (size_t i = 0; i < plain.size(); ++i) {
      if (session_.output_files[i].empty()) continue;
      const PictureAxes axes = picture_axes(plain[i].sizes, arguments_.output_pictures);
      const size_t dimension = axis == 0 ? axes.height : axes.width;
      const int64_t length = plain[i].sizes[dimension];
      const int64_t end = range_of_change(plain[i], before[i], dimension).second;
      const int64_t start = range_of_change(plain[i], after[i], dimension).first;
      require(
          start > 0 && end < length,
          "output {} depends on pixels half a tile away or more, so tiles would show: give a larger --tile, "
          "or accept seams with --overlap",
          quote(session_.outputs[i].name));
      overlap = std::max({overlap, ceil_div(end * size, length) - middle, middle - start * size / length});
    }
  }
  return overlap;
}

std::vector<std::string> Tiler::run(const std::string& file, const Formats& formats, bool shows_progress) {
  const Array picture = read_picture(file);
  if (!overlap_ && (picture.sizes[0] > tile_[0] || picture.sizes[1] > tile_[1])) overlap_ = measure_overlap();
  Stretches stretches;
  for (size_t axis = 0; axis < 2; ++axis)
    stretches[axis] = stretches_of(picture.sizes[axis], tile_[axis], overlap_.value_or(0), is_fixed_[axis]);

  const std::vector<Array> first = run_tile(tile_of(picture, stretches[0][0], stretches[1][0]));
  std::vector<std::optional<Mosaic>> mosaics(formats.size());
  const auto for_each_output = [&](const auto& work) {
    for (size_t i = 0; i < formats.size(); ++i) {
      if (formats[i]) with_context("output " + quote(session_.outputs[i].name), [&] { work(i); });
    }
  };
  for_each_output(
      [&](size_t i) { mosaics[i].emplace(*formats[i], arguments_.output_pictures, first[i], stretches); });

  const size_t across = stretches[1].size();
  std::optional<ProgressBar> progress;
  if (shows_progress) progress.emplace(std::ssize(stretches[0]) * std::ssize(stretches[1]), "tiles");
  for (size_t tile = stretches[0].size() * across; tile-- > 0;) {
    const Stretch& rows = stretches[0][tile / across];
    const Stretch& columns = stretches[1][tile % across];
    const std::vector<Array> results = tile == 0 ? first : run_tile(tile_of(picture, rows, columns));
    for_each_output([&](size_t i) { mosaics[i]->add(results[i], rows, columns); });
    if (progress) progress->advance();
  }
  if (progress)
    summary_ = fmt::format("{}, with an overlap of {}", progress->summary(), overlap_.value_or(0));
  std::vector<std::string> files(formats.size());
  for_each_output([&](size_t i) { files[i] = mosaics[i]->encode(session_.outputs[i].name); });
  return files;
}

void run_in_tiles(const Arguments& arguments) {
  const Feed feed(arguments, [](const std::string& file) {
    return !file.empty() && !file.ends_with(".npy") && !file.ends_with(".pb");
  });
  Session session = feed.open();
  session.require_writable_outputs();
  Formats formats;
  for (const std::string& path : session.output_files)
    formats.push_back(path.empty() ? std::nullopt : std::optional(format_for(path)));
  Tiler tiler(arguments, feed, session);
  const auto files =
      with_context(quote(feed.source()), [&] { return tiler.run(feed.source(), formats, true); });
  for (size_t i = 0; i < files.size(); ++i) {
    if (formats[i]) write_file(session.output_files[i], std::as_bytes(std::span(files[i])));
  }
  session.print_notes_unless_deferred();
  fmt::print("ran on {}: {}\n", session.device_text(), tiler.summary());
}

}  // namespace nnpass::cli
