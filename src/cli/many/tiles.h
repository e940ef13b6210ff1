// A picture in overlapping tiles, of each of which only the middle is kept.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "cli/files/tensor_file.h"
#include "cli/many/many.h"

namespace nnpass::cli {

/// For each output, its file's, if it has one.
using Formats = std::vector<std::optional<FileFormat>>;

class Tiler {
 public:
  Tiler(const Arguments& arguments, const Feed& feed, Session& session);

  /// For each output, its file in that format, or "" if it has none.
  std::vector<std::string> run(const std::string& file, const Formats& formats, bool shows_progress);
  /// Of the last run that showed its progress.
  const std::string& summary() const { return summary_; }

 private:
  std::vector<Array> run_tile(const Array& picture) const;
  /// How many pixels from a tile's edge its results still depend on what lies beyond.
  int64_t measure_overlap() const;

  const Arguments& arguments_;
  const Feed& feed_;
  Session& session_;
  /// Height and width.
  std::array<int64_t, 2> tile_ = {};
  std::array<bool, 2> is_fixed_ = {};
  std::optional<int64_t> overlap_;
  std::string summary_;
};

}  // namespace nnpass::cli
