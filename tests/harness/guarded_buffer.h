#pragma once

#include <memory>

#include "base/bytes.h"
#include "runtime/device.h"
#include "runtime/tensor.h"

namespace nnpass::harness {

/// Device memory with guard bytes at both ends. All of it starts out as bytes of 0xff, a NaN in every float.
class GuardedBuffer {
 public:
  GuardedBuffer(runtime::Device& device, int64_t bytes);

  runtime::Region region() const;
  /// Lays row-major content out as the description says.
  void write(const runtime::TensorDescription& description, const Bytes& content);

  /// Each of these throws an Error if any other byte has changed.
  Bytes read(const runtime::TensorDescription& description) const;
  void check_guards() const;
  void check_unchanged() const;

 private:
  Bytes download() const;
  void compare(const Bytes& now) const;

  runtime::Device& device_;
  int64_t bytes_;
  Bytes uploaded_;
  std::unique_ptr<runtime::Allocation> allocation_;
};

/// Row-major content as it is once it has been laid out so: elements that share a place become equal.
Bytes as_laid_out(const runtime::TensorDescription& description, const Bytes& content);

}  // namespace nnpass::harness
