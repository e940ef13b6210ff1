// Recognising the stores that a micro-kernel does by itself.
#pragma once

#include <cmath>
#include <optional>
#include <utility>

#include "backends/cpu/kernels/product/affine.h"
#include "backends/cpu/kernels/simd/multiply.h"
#include "plan/kernel.h"

namespace nnpass::cpu {

/// An element as the members of a Finish. The columns lie along axis 1.
struct SimpleElement {
  static std::optional<SimpleElement> of(const ir::Graph& graph, const ir::Expr& element,
                                         const ir::Expr& columns);

  ir::Expr columns;
  std::optional<ir::Expr> bias;      ///< A constant for each column.
  std::optional<ir::Expr> residual;  ///< A load.
  std::optional<ir::Expr> slope;     ///< A constant for each column.
  float low = -INFINITY;
  float high = INFINITY;
};

/// The part of such an element that is the same in every row, in buffers.
class ColumnFinish {
 public:
  ColumnFinish(plan::Builder& builder, plan::Signature& signature, const SimpleElement& element);

  Finish from_column(const plan::HostTask::Call& call, int64_t column) const;

 private:
  std::optional<int> bias_;
  std::optional<int> slope_;
  float low_;
  float high_;
};

class SimpleStore {
 public:
  /// `store` is over `space`, which is (row, column).
  static std::optional<SimpleStore> of(plan::Builder& builder, plan::Signature& signature,
                                       const ir::Store& store, const ir::Shape& space);

  /// For the first row and column.
  Finish bind(const plan::HostTask::Call& call) const;

 private:
  struct Rows {
    int buffer;
    Affine offset;
  };

  SimpleStore(const ColumnFinish& columns, Rows out) : columns_(columns), out_(std::move(out)) {}

  ColumnFinish columns_;
  Rows out_;
  std::optional<Rows> residual_;
};

}  // namespace nnpass::cpu
