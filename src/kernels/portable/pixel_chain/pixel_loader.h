// A thread's loads for one pixel. Each is made once, in the widest vector, and unpacked when it is needed.
#pragma once

#include <unordered_map>
#include <vector>

#include "codegen/vectors.h"
#include "codegen/writer.h"

namespace nnpass::portable {

class PixelLoader {
 public:
  /// `blocks` gives for each buffer how many elements from any multiple of that number are sure to exist.
  PixelLoader(codegen::Writer& writer, std::vector<int> blocks) : w_(writer), blocks_(std::move(blocks)) {}

  /// Issues those of these flattened loads that are new, and waits for none. Returns the registers they take.
  int fetch(const std::vector<ir::Expr>& loads);
  /// The flattened expressions with values in place of their loads.
  std::vector<ir::Expr> resolve(std::vector<ir::Expr> exprs);

 private:
  struct Vector {
    codegen::VectorAccess access;
    std::vector<ir::Expr> words;
  };

  void unpack(const ir::Expr& load);

  codegen::Writer& w_;
  std::vector<int> blocks_;
  std::vector<Vector> vectors_;
  std::unordered_map<ir::Expr, size_t> vector_of_;
  std::unordered_map<ir::Expr, ir::Expr> values_;
};

}  // namespace nnpass::portable
