#pragma once

#include <exception>
#include <map>
#include <memory>
#include <string>

#include "compile/staged_run.h"

namespace nnpass::compile {

/// The tensors of one run of a DeferredProgram. An output that is not bound gets memory from the run.
class DeferredBindings {
 public:
  explicit DeferredBindings(std::shared_ptr<DeferredProgram> program) : program_(std::move(program)) {}

  const DeferredProgram& program() const { return *program_; }
  /// The input of that name, or else the output.
  void set(const std::string& name, const HeldTensor& held);

  /// Those of the variant for the inputs' shapes, with the inputs set. Throws ops::NeedsInputs if the model
  /// has to run in stages.
  const std::shared_ptr<runtime::Bindings>& with_inputs();
  /// With the outputs too, or null if the model has to run in stages.
  std::shared_ptr<runtime::Bindings> ready();
  /// Returns when the outputs are written.
  void run_in_stages(const StageObserver& observer = {});
  /// As runtime::Bindings has it, for the runs of any shapes.
  void check_indices();

  /// What is bound, or else what the latest run wrote to. Null if there is neither.
  const HeldTensor* output(const std::string& name) const;

 private:
  const runtime::Tensor& input(const std::string& name) const;
  /// For the inputs' shapes.
  const DeferredProgram::Choice& choose();

  std::shared_ptr<DeferredProgram> program_;
  VariantBindings of_variants_{DeferredProgram::kMostShapes};
  VariantBindings of_stages_{DeferredProgram::kMostStages};
  std::map<std::string, HeldTensor> inputs_;
  std::map<std::string, HeldTensor> bound_outputs_;
  std::map<std::string, HeldTensor> outputs_;
  Shapes shapes_;
  std::optional<DeferredProgram::Choice> choice_;
  std::shared_ptr<runtime::Bindings> bindings_;
  /// What bindings for earlier shapes had still to tell.
  std::exception_ptr untold_;
};

}  // namespace nnpass::compile
