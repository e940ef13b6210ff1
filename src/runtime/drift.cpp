#include "runtime/drift.h"

#include <algorithm>
#include <cmath>

#include "base/hash.h"
#include "runtime/excerpt.h"

namespace nnpass::runtime {

Trace::Stored Trace::summary_of(DataType type, const Bytes& elements) {
  constexpr int64_t kMostSampled = 8192;
  Stored stored = {.type = type, .elements = std::ssize(elements.span()) / byte_size(type)};
  const auto element = [&](int64_t i) { return ir::read_element(type, elements.data(), i).real; };
  for (int64_t i = 0; i < stored.elements; ++i) {
    const double magnitude = std::abs(element(i));
    if (std::isfinite(magnitude)) {
      stored.largest = std::max(stored.largest, magnitude);
    } else {
      ++stored.not_finite;
    }
  }
  for (int64_t i = 0; i < std::min(stored.elements, kMostSampled); ++i) {
    const bool takes_all = stored.elements <= kMostSampled;
    stored.sample.push_back(
        element(takes_all ? i : static_cast<int64_t>(hash_combine(0, i) % stored.elements)));
  }
  return stored;
}

void Trace::add_run(Bindings& bindings) {
  bindings.runner();
  const LoadedProgram& loaded = bindings.program();
  const plan::Program& program = bindings.plan();
  const Arguments arguments = bindings.checked_arguments();
  run_step_by_step(
      loaded.device(), program, arguments, [&](const plan::Step& step, const plan::BufferUse& use) {
        const plan::StoredTensor& tensor = program.tensors.at(use.value);
        if (!is_float(tensor.type) || tensor.is_private) return true;
        Stored& stored = tensors_[order_.emplace_back(stages_, use.value)];
        stored = summary_of(tensor.type, read_elements(loaded.device(), program, arguments, use));
        stored.nodes = step.nodes;
        return true;
      });
  ++stages_;
}

std::vector<Trace::Difference> Trace::differences_from(const Trace& reference) const {
  std::vector<Difference> differences;
  for (const Key& key : order_) {
    const Stored& own = tensors_.at(key);
    Difference& difference = differences.emplace_back(Difference{own.nodes, own.type, own.largest});
    const auto found = reference.tensors_.find(key);
    // The other program may pass it within a kernel, or have found other sizes in the data.
    if (found == reference.tensors_.end() || found->second.elements != own.elements) continue;
    const Stored& wanted = found->second;
    double error = 0;
    double norm = 0;
    for (size_t i = 0; i < own.sample.size(); ++i) {
      const double gap = own.sample[i] - wanted.sample[i];
      if (!std::isfinite(gap)) continue;
      error += gap * gap;
      norm += wanted.sample[i] * wanted.sample[i];
    }
    difference.largest = wanted.largest;
    difference.error = error == 0 ? 0 : std::sqrt(error / (norm > 0 ? norm : error));
    difference.overflows = own.not_finite > wanted.not_finite;
  }
  return differences;
}

}  // namespace nnpass::runtime
