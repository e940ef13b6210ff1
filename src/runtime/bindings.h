#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "runtime/loaded_program.h"
#include "runtime/overlap.h"
#include "runtime/slices.h"
#include "runtime/tensor.h"

namespace nnpass::runtime {

/// The tensors and scratch memory of one run, or of one frame in flight. One thread uses it at a time.
///
/// The named sizes are read off the tensors, so binding others within the ranges compiles nothing and
/// allocates nothing, not even on the host once each port has been bound.
class Bindings {
 public:
  /// Allocates scratch memory, unless the application gives it. By default `streams` is the program's.
  explicit Bindings(std::shared_ptr<const LoadedProgram> program,
                    std::optional<Region> scratch = std::nullopt, RandomStreams* streams = nullptr);

  const LoadedProgram& program() const { return *program_; }
  /// The plan that the latest call of `runner` was for.
  const plan::Program& plan() const { return parts_[part_].plan; }

  /// Each checks at once what does not depend on the other tensors: type, rank, fixed sizes, ranges, and
  /// the memory's size and alignment. Strides of dimensions of size 1 are ignored.
  void set_input(size_t port, const Tensor& tensor);
  void set_output(size_t port, const Tensor& tensor);
  bool has_output(size_t port) const { return outputs_.at(port).has_value(); }
  /// The input of that name, or else the output.
  void set(std::string_view name, const Tensor& tensor);
  /// Throws what `set` would.
  void check(std::string_view name, const Tensor& tensor) const;
  /// The row-major elements of an input that is passed by value.
  void set_value(std::string_view name, std::span<const std::byte> elements);
  /// Gives the first named sizes, which then need not be dimensions of any input.
  void set_sizes(std::span<const int64_t> sizes);
  void set_scratch(const Region& scratch);
  /// Takes the values and the slice of bindings whose program has no input by value that this one lacks.
  void take_settings_of(const Bindings& other);

  /// What an output must be for the inputs that are bound, which must be all that have named sizes.
  TensorDescription describe_output(size_t port) const;
  void describe_output(size_t port, TensorDescription& description) const;

  /// From now on a run is only slice `index` of `count`.
  void set_slice(int index, int count);
  /// Times the steps, so that slices go by that, and gives how many it takes for none to be longer.
  int measure_slices(double seconds);

  /// Checks the tensors against one another, if any changed, and gives the back end's side, ready to run,
  /// to record or to time.
  Runner& runner();
  /// Its wait fails if an index was out of range. It must not outlive these.
  std::unique_ptr<Completion> run();
  bool checks_indices() const { return !plan().index_messages.empty(); }
  /// See RunState::check_indices.
  void check_indices() const;
  /// The same, once the runs that were started have ended.
  void finish_checks() const;
  /// The same for the whole run, until the next call of `runner`.
  Runner& whole_runner();
  Arguments checked_arguments() const;

 private:
  /// For one of plan::plans_of.
  struct Part {
    const plan::Program& plan;
    Slicer slicer;
    std::shared_ptr<RunState> state;  ///< None if the plan needs none.
    std::unique_ptr<Runner> runner;
  };

  /// Gives the number of the part that is for them.
  size_t find_arguments(Arguments& arguments) const;
  void require_no_overlap(const plan::Program& plan, const Arguments& arguments) const;

  std::shared_ptr<const LoadedProgram> program_;
  std::vector<std::optional<Tensor>> inputs_;
  std::vector<std::optional<Tensor>> outputs_;
  std::shared_ptr<const LoadedProgram::Scratch> own_scratch_;
  Region scratch_;
  /// By the number of the named size, those that were given, and the inputs that are passed by value.
  std::vector<int64_t> values_;
  int slice_index_ = 0;
  int slice_count_ = 1;
  // These are kept for their capacity.
  Arguments arguments_;
  mutable std::vector<int64_t> sizes_;
  mutable Footprints footprints_;
  std::vector<Part> parts_;
  size_t part_ = 0;
  bool changed_ = true;
  int residency_ = 0;
};

}  // namespace nnpass::runtime
