// Calling a program from any thread, on tensors of any shape. It stands on the public API alone.
#pragma once

#include <algorithm>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "nnpass/nnpass.hpp"

namespace nnpass::client {

/// Strides of dimensions of size 1, and those of an empty tensor, do not count.
inline bool is_row_major(const TensorDesc& desc) {
  if (desc.strides.empty() || std::ranges::count(desc.sizes, 0) > 0) return true;
  int64_t stride = 1;
  for (size_t axis = desc.sizes.size(); axis-- > 0; stride *= desc.sizes[axis]) {
    if (desc.sizes[axis] != 1 && desc.strides[axis] != stride) return false;
  }
  return true;
}

/// A program and its ports.
struct Callee {
  explicit Callee(const Program& compiled)
      : program(compiled), inputs(compiled.inputs()), outputs(compiled.outputs()) {}

  bool is_deferred() const { return outputs.front().has_free_rank; }
  /// Binding that name would bind the input.
  bool passes_an_input_through() const {
    return std::ranges::any_of(outputs, [&](const Port& output) {
      return std::ranges::count(inputs, output.name, &Port::name) > 0;
    });
  }

  Program program;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
};

/// One call at a time: set the inputs, and then either bind the outputs and run, or let the run make them.
class Lane {
 public:
  explicit Lane(const Callee& callee)
      : callee_(callee), bindings_(callee.program), inputs_(callee.inputs.size()) {}

  const Bindings& bindings() const { return bindings_; }

  void set_input(size_t index, const Tensor& tensor, const Sizes& sizes) {
    bindings_.set(callee_.inputs[index].name, tensor);
    Input& input = inputs_[index];
    input.tensor = tensor;
    if (input.sizes == sizes) return;
    input.sizes = sizes;
    outputs_.reset();
  }

  /// What the outputs must be. Empty if only running can tell. It may compile.
  const std::vector<TensorDesc>& describe_outputs() {
    if (!outputs_) outputs_ = described();
    return *outputs_;
  }
  bool has_new_shapes() const { return !outputs_; }

  void set_output(size_t index, const Tensor& tensor) const {
    bindings_.set(callee_.outputs[index].name, tensor);
  }

  /// Waits only if the run checks indices, since the caller's library has no wait at which that could fail.
  Completion run() const {
    Completion completion = bindings_.run();
    if (completion.checks_indices()) completion.wait();
    return completion;
  }

  /// Waits, and gives outputs that no later run writes to.
  std::vector<Tensor> run_and_take_outputs() {
    // Stages make new outputs in each run, and the others only in their first.
    if (!unbound_ || passes_an_input_through_) unbound_.emplace(callee_.program);
    for (size_t i = 0; i < inputs_.size(); ++i)
      unbound_->set(callee_.inputs[i].name, inputs_[i].tensor.value());
    unbound_->run().wait();
    std::vector<Tensor> results;
    for (const Port& port : callee_.outputs) results.push_back(unbound_->output(port.name));
    return results;
  }

  /// Device memory that stands in for the caller's host memory. Inputs come first, and then outputs.
  Tensor staging(size_t port, const Device& device, const TensorDesc& desc) {
    if (staging_.size() <= port) staging_.resize(port + 1);
    auto& [memory, capacity] = staging_[port];
    if (const size_t bytes = desc.bytes(); !memory || capacity < bytes) {
      memory = device.allocate(desc);
      capacity = bytes;
    }
    return memory->view(desc);
  }

 private:
  struct Input {
    std::optional<Tensor> tensor;
    Sizes sizes;
  };

  struct Staging {
    std::optional<Tensor> memory;
    size_t capacity = 0;
  };

  std::vector<TensorDesc> described() const {
    std::vector<TensorDesc> result;
    if (passes_an_input_through_) return result;
    try {
      for (const Port& port : callee_.outputs) result.push_back(bindings_.describe_output(port.name));
    } catch (const Exception& error) {
      // That is how a model that runs in stages answers. If it was a real refusal, the run repeats it.
      if (!callee_.is_deferred() || error.status() != NNPASS_ERROR_UNSUPPORTED) throw;
      result.clear();
    }
    return result;
  }

  const Callee& callee_;
  const bool passes_an_input_through_ = callee_.passes_an_input_through();
  Bindings bindings_;
  /// With no output bound.
  std::optional<Bindings> unbound_;
  std::vector<Input> inputs_;
  std::optional<std::vector<TensorDesc>> outputs_;
  std::vector<Staging> staging_;
};

/// As many lanes as there have been calls at once.
class Lanes : public Callee {
 public:
  using Callee::Callee;

  /// A lane, for as long as this lives.
  class Loan {
   public:
    explicit Loan(Lanes& lanes) : lanes_(lanes) {
      const std::lock_guard lock(lanes.mutex_);
      if (lanes.idle_.empty()) {
        lanes.idle_.reserve(lanes.count_ + 1);
        lane_ = std::make_unique<Lane>(lanes);
        ++lanes.count_;
      } else {
        lane_ = std::move(lanes.idle_.back());
        lanes.idle_.pop_back();
      }
    }
    Loan(const Loan&) = delete;
    Loan& operator=(const Loan&) = delete;

    ~Loan() {
      const std::lock_guard lock(lanes_.mutex_);
      lanes_.idle_.push_back(std::move(lane_));
    }

    Lane* operator->() const { return lane_.get(); }
    Lane& operator*() const { return *lane_; }

   private:
    Lanes& lanes_;
    std::unique_ptr<Lane> lane_;
  };

 private:
  std::mutex mutex_;
  size_t count_ = 0;
  std::vector<std::unique_ptr<Lane>> idle_;
};

}  // namespace nnpass::client
