// A folder of pictures. Other threads decode the next files and encode the last results while the model runs.
#include <algorithm>
#include <array>
#include <deque>
#include <fstream>
#include <future>
#include <map>

#include "base/error.h"
#include "base/files.h"
#include "base/parallel.h"
#include "base/system.h"
#include "cli/many/progress.h"
#include "cli/many/tiles.h"

namespace nnpass::cli {
namespace {

namespace fs = std::filesystem;

bool is_folder(const std::string& path) {
  std::error_code ignored;
  return fs::is_directory(native_path(path), ignored);
}

std::string in_lower_case(std::string text) {
  for (char& letter : text) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return text;
}

/// One of a format that cannot be read counts too, so that it is reported rather than passed over.
bool seems_a_picture(const fs::directory_entry& entry) {
  constexpr auto kEndings = std::to_array<std::string_view>(
      {".png", ".jpg", ".jpeg", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".heic", ".avif"});
  std::error_code ignored;
  if (utf8_path(entry.path().filename()).starts_with('.')) return false;
  if (entry.exists(ignored) && !entry.is_regular_file(ignored)) return false;
  if (std::ranges::count(kEndings, in_lower_case(utf8_path(entry.path().extension()))) > 0) return true;
  std::string start(4, '\0');
  std::ifstream(entry.path(), std::ios::binary).read(start.data(), 4);
  return start == "\x89PNG" || start.starts_with("\xff\xd8\xff");
}

struct Picture {
  std::string path;
  /// Of its results' files.
  std::string stem;
};

std::vector<Picture> pictures_in(const std::string& folder) {
  std::vector<fs::path> paths;
  std::error_code error;
  for (const auto& entry : fs::directory_iterator(native_path(folder), error)) {
    if (seems_a_picture(entry)) paths.push_back(entry.path());
  }
  if (error) fail(Fault::io, "cannot read {}: {}", quote(folder), error.message());
  require(!paths.empty(), "there are no pictures in {}", quote(folder));
  std::ranges::sort(paths);
  // a.png and a.jpg must not get one name, also where letters' case does not count.
  std::map<std::string, int> uses;
  for (const fs::path& path : paths) {
    ++uses[in_lower_case(utf8_path(path.stem()))];
    if (path.has_extension()) ++uses[in_lower_case(utf8_path(path.filename()))];
  }
  std::vector<Picture> pictures;
  for (const fs::path& path : paths) {
    const bool is_plain = uses[in_lower_case(utf8_path(path.stem()))] == 1;
    pictures.push_back({utf8_path(path), utf8_path(is_plain ? path.stem() : path.filename())});
  }
  return pictures;
}

void make_output_folders(const std::vector<std::string>& folders, const std::string& source) {
  std::vector<fs::path> taken = {native_path(source)};
  for (const std::string& folder : folders) {
    if (folder.empty()) continue;
    std::error_code error;
    fs::create_directories(native_path(folder), error);
    if (!is_folder(folder)) fail(Fault::io, "cannot make the folder {}: {}", quote(folder), error.message());
    for (const fs::path& other : taken) {
      require(!fs::equivalent(other, native_path(folder), error),
              "{} is given twice, and files would be overwritten: each output needs a folder of its own",
              quote(folder));
    }
    taken.push_back(native_path(folder));
  }
}

bool looks_like_a_picture(const Array& array, const PictureOptions& options) {
  try {
    const PictureAxes axes = picture_axes(array.sizes, options);
    return axes.channel && array.sizes[axes.height] > 1 && array.sizes[axes.width] > 1;
  } catch (const Error&) {
    return false;
  }
}

class FolderRun {
 public:
  explicit FolderRun(const Arguments& arguments)
      : arguments_(arguments),
        feed_(arguments, is_folder),
        pictures_(pictures_in(feed_.source())),
        session_(feed_.open()),
        progress_(std::ssize(pictures_), "pictures") {
    const Port port = session_.input(feed_.port().name);
    const int64_t most = port.has_free_rank            ? free_size
                         : port.desc.sizes.size() == 4 ? port.desc.sizes[0]
                                                       : 1;
    require(most == free_size || arguments.batch == 0 || arguments.batch == most,
            "--batch is {}, but the model takes {} at a time", arguments.batch, most);
    is_padded_ = most != free_size;
    batch_ = static_cast<size_t>(is_padded_ ? most : std::max<int64_t>(arguments.batch, 1));
    make_output_folders(session_.output_files, feed_.source());
  }

  void run() {
    if (arguments_.tile > 0) {
      run_tiled();
    } else {
      run_batches();
    }
    progress_.clear();
    session_.print_notes_unless_deferred();
    fmt::print("ran on {}: {}\n", session_.device_text(), progress_.summary());
    require(failures_ == 0, "{} of the {} pictures failed", failures_, pictures_.size());
  }

 private:
  struct Decoded {
    const Picture* picture;
    Array tensor;
  };

  /// A fault that is one picture's own does not stop the others.
  template <class Work>
  void attempt(const Work& work, size_t pictures = 1) {
    try {
      return work();
    } catch (const Error& error) {
      report(error.what(), pictures);
    } catch (const Exception& error) {
      if (error.status() == NNPASS_ERROR_DEVICE) throw;
      report(fmt::format("{}: {}", quote(current_->path), error.what()), pictures);
    }
  }

  void report(const std::string& message, size_t pictures) {
    progress_.clear();
    fmt::print(stderr, "nnpass: {}\n", message);
    failures_ += pictures;
  }

  std::string path_for(const Picture& picture, size_t output, const std::string& ending) const {
    return utf8_path(native_path(session_.output_files[output]) / native_path(picture.stem + "." + ending));
  }

  void run_tiled() {
    const std::string ending = arguments_.output_format.empty() ? "png" : arguments_.output_format;
    Formats formats;
    for (const std::string& folder : session_.output_files)
      formats.push_back(folder.empty() ? std::nullopt : std::optional(format_for("." + ending)));
    Tiler tiler(arguments_, feed_, session_);
    for (const Picture& picture : pictures_) {
      current_ = &picture;
      attempt([&] {
        const auto files =
            with_context(quote(picture.path), [&] { return tiler.run(picture.path, formats, false); });
        for (size_t i = 0; i < files.size(); ++i) {
          if (formats[i]) write_file(path_for(picture, i, ending), std::as_bytes(std::span(files[i])));
        }
        progress_.advance();
      });
    }
  }

  void run_batches() {
    Port one = feed_.port();
    one.desc.sizes = feed_.sizes_of_one();
    std::deque<std::future<Array>> decoding;
    std::vector<Decoded> batch;
    for (size_t next = 0, i = 0; i < pictures_.size(); ++i) {
      for (; next < pictures_.size() && decoding.size() < threads_; ++next) {
        decoding.push_back(
            std::async(std::launch::async, read_input, one, pictures_[next].path, arguments_.input_pictures));
      }
      std::optional<Array> tensor;
      attempt([&] { tensor = decoding.front().get(); });
      decoding.pop_front();
      if (!tensor) continue;
      if (!batch.empty() && (batch.size() == batch_ || batch[0].tensor.sizes != tensor->sizes))
        run_batch(std::exchange(batch, {}));
      batch.push_back({&pictures_[i], *tensor});
    }
    if (!batch.empty()) run_batch(batch);
    finish_writing(0);
  }

  void run_batch(const std::vector<Decoded>& batch) {
    const size_t count = is_padded_ ? batch_ : batch.size();
    Array input = batch[0].tensor;
    if (count > 1) {
      input.sizes[0] = static_cast<int64_t>(count);
      input = make_array(input.type, input.sizes);
      for (size_t i = 0; i < count; ++i) {
        const Bytes& content = batch[std::min(i, batch.size() - 1)].tensor.content;
        std::ranges::copy(content.span(), input.content.data() + i * content.size());
      }
    }
    current_ = batch[0].picture;
    std::vector<Array> results;
    attempt([&] { results = session_.run_on(feed_.port().name, input); }, batch.size());
    for (size_t i = 0; i < batch.size() && !results.empty(); ++i) {
      std::vector<Array> own = results;
      for (size_t output = 0; output < own.size() && count > 1; ++output) {
        Array& part = own[output];
        require(!part.sizes.empty() && part.sizes[0] == static_cast<int64_t>(count),
                "output {} is {}, and cannot be divided among a batch of {}",
                quote(session_.outputs[output].name), shape_text(part.sizes), count);
        part.sizes[0] = 1;
        part.content = part.content.slice(i * (part.content.size() / count), part.content.size() / count);
      }
      put_out(*batch[i].picture, own);
    }
  }

  void put_out(const Picture& picture, const std::vector<Array>& results) {
    for (size_t i = 0; i < results.size() && arguments_.outputs.empty(); ++i) {
      progress_.clear();
      fmt::print("{} {} {}\n", quote(picture.path), quote(session_.outputs[i].name),
                 first_elements(results[i]));
    }
    finish_writing(threads_ - 1);
    writing_.push_back(std::async(std::launch::async, [this, &picture, results] {
      for (size_t i = 0; i < results.size(); ++i) {
        if (session_.output_files[i].empty()) continue;
        const std::string usual =
            looks_like_a_picture(results[i], arguments_.output_pictures) ? "png" : "npy";
        const std::string path =
            path_for(picture, i, arguments_.output_format.empty() ? usual : arguments_.output_format);
        const std::string content = with_context(quote(path), [&] {
          return encode_tensor_file(results[i], session_.outputs[i].name, format_for(path),
                                    arguments_.output_pictures);
        });
        write_file(path, std::as_bytes(std::span(content)));
      }
    }));
  }

  void finish_writing(size_t left) {
    for (; writing_.size() > left; writing_.pop_front()) {
      attempt([&] {
        writing_.front().get();
        progress_.advance();
      });
    }
  }

  const Arguments& arguments_;
  const Feed feed_;
  const std::vector<Picture> pictures_;
  Session session_;
  ProgressBar progress_;
  /// For decoding, and as many for encoding. Each holds a picture in memory.
  const size_t threads_ = static_cast<size_t>(std::clamp(available_cores(), 2, 8));
  size_t batch_ = 1;
  bool is_padded_ = false;
  const Picture* current_ = nullptr;
  size_t failures_ = 0;
  std::deque<std::future<void>> writing_;
};

}  // namespace

bool has_folder(const Arguments& arguments) {
  return std::ranges::any_of(arguments.inputs, [](const std::string& word) {
    return is_folder(word) || is_folder(word.substr(word.find('=') + 1));
  });
}

void run_folder(const Arguments& arguments) { FolderRun(arguments).run(); }

}  // namespace nnpass::cli
