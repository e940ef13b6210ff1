#include "compile/deferred_program.h"

#include <algorithm>
#include <cstring>

#include "compile/compile.h"
#include "compile/extensions.h"
#include "compile/traces.h"
#include "frontend/ops/stages.h"
#include "ir/rewrite.h"
#include "plan/problem.h"

namespace nnpass::compile {
namespace {

/// A rung's plan has the scratch memory of its largest sizes. Past this, that costs more than compiling does.
constexpr int64_t kMostScratchOfRung = int64_t{1} << 30;

bool same_value(const ir::Value& a, const ir::Value& b) {
  if (a.type != b.type || a.shape != b.shape || a.constant.has_value() != b.constant.has_value())
    return false;
  if (!a.constant || !b.constant || a.constant->data() == b.constant->data()) return true;
  return std::memcmp(a.constant->data(), b.constant->data(), a.constant->size()) == 0;
}

bool same_stage(const ir::Graph& a, const ir::Graph& b) {
  const auto same_node = [](const ir::Node& x, const ir::Node& y) {
    return x.stores == y.stores && x.domain == y.domain && x.core == y.core;
  };
  const auto same_check = [](const ir::IndexCheck& x, const ir::IndexCheck& y) {
    return x.indices == y.indices && x.low == y.low && x.high == y.high && x.node == y.node;
  };
  return std::ranges::equal(a.nodes, b.nodes, same_node) &&
         std::ranges::equal(a.checks, b.checks, same_check) &&
         std::ranges::equal(a.inputs, b.inputs, {}, &ir::Port::value, &ir::Port::value) &&
         std::ranges::equal(a.outputs, b.outputs, {}, &ir::Port::value, &ir::Port::value) &&
         std::ranges::equal(a.values, b.values, same_value);
}

/// The entry that `matches`, or else a new one. Either becomes the first.
template <class Entry, class Matches, class Make>
const Entry& cached(std::list<Entry>& entries, size_t most, const Matches& matches, const Make& make) {
  if (const auto found = std::ranges::find_if(entries, matches); found != entries.end()) {
    entries.splice(entries.begin(), entries, found);
  } else {
    entries.push_front(make());
    if (entries.size() > most) entries.pop_back();
  }
  return entries.front();
}

void add_weights_of(const ops::Model& model, std::vector<Bytes>& weights) {
  for (const auto& [name, tensor] : model.constants) weights.push_back(tensor.content);
  for (const ops::Operation& operation : model.operations) {
    for (const auto& [name, attribute] : operation.attributes) {
      if (const auto* tensor = std::get_if<ops::Tensor>(&attribute)) weights.push_back(tensor->content);
      if (const auto* body = std::get_if<ops::Subgraph>(&attribute)) add_weights_of(**body, weights);
    }
  }
}

std::vector<Bytes> weights_of(const ops::Model& model) {
  std::vector<Bytes> weights;
  add_weights_of(model, weights);
  return weights;
}

/// Custom kernels and operators are promised fixed sizes, and a tuning entry is for those that were timed.
bool wants_exact_sizes(const ops::Model& model, const Options& options, const Target& target) {
  if (!options.ladder ||
      std::ranges::count(options.plan.tuning, plan::device_key(target), &plan::TuningEntry::device) != 0)
    return true;
  if (options.extensions == nullptr) return false;
  const auto is_used = [&](const auto& self, const ops::Model& graph, const std::string& op) -> bool {
    return std::ranges::any_of(graph.operations, [&](const ops::Operation& operation) {
      const auto has_it = [&](const auto& attribute) {
        const auto* body = std::get_if<ops::Subgraph>(&attribute.second);
        return body != nullptr && self(self, **body, op);
      };
      return op.ends_with(operation.type) || std::ranges::any_of(operation.attributes, has_it);
    });
  };
  return std::ranges::any_of(options.extensions->kernels, [&](const CustomKernel& custom) {
    return custom.api == target.api && is_used(is_used, model, custom.kernel.op);
  });
}

}  // namespace

DeferredProgram::DeferredProgram(ops::Model model, Options options, std::shared_ptr<runtime::Device> device,
                                 std::span<const plan::Kernel> kernels, std::string reason)
    : model_(std::move(model)),
      options_(std::move(options)),
      device_(std::move(device)),
      kernels_(kernels.begin(), kernels.end()),
      reason_(std::move(reason)),
      needs_exact_sizes_(wants_exact_sizes(model_, options_, device_->target())),
      weights_(device_, weights_of(model_)) {}

Options DeferredProgram::options_on(const Rungs& rungs) const {
  Options options = options_;
  options.sizes.clear();
  options.shapes = ops::ranges_of(options.rung.emplace(rungs.given()));
  return options;
}

std::shared_ptr<const Variant> DeferredProgram::compile(std::optional<ir::Graph> graph,
                                                        const Options& options, bool has_ranges) {
  auto variant = std::make_shared<Variant>();
  variant->streams = streams_;
  const auto share_weights = [&](plan::Program& program) {
    if (has_ranges && program.scratch_bytes > kMostScratchOfRung)
      fail(Fault::unsupported, "the range needs {} bytes of scratch memory", program.scratch_bytes);
    variant->weights = weights_.take_from(program);
  };
  try {
    variant->program = graph ? for_device(std::move(*graph), options, device_, kernels_, share_weights,
                                          std::bind_front(&runtime::SharedWeights::pack, &weights_))
                             : for_device(model_, options, device_, kernels_, share_weights);
  } catch (const Error&) {
    weights_.forget_packed();
    throw;
  }
  const std::vector<std::string>& notes = variant->program->program().notes;
  if (compile_count_++ == 0) notes_ = notes;
  std::erase_if(notes_, [&](const std::string& note) { return std::ranges::count(notes, note) == 0; });
  return variant;
}

const DeferredProgram::Probe& DeferredProgram::probe(const Rungs& rungs, std::optional<ir::Graph>& lowered) {
  constexpr size_t kMostProbes = 256;
  Probe found = {rungs.key()};
  const auto lower_it = [&] {
    try {
      found.facts = SizeFacts(lowered.emplace(lower(model_, options_on(rungs))));
    } catch (const ops::NeedsInputs& needs) {
      found.awaited = needs.sizes;
      found.facts = SizeFacts(*needs.so_far);
      if (needs.sizes.empty()) found.reason_for_stages = needs.what();
    } catch (const Error& error) {
      if (error.fault() == Fault::out_of_memory) throw;
      for (int id = 0; id < std::ssize(rungs.sizes()); ++id) found.awaited.insert(id);
    }
    return found;
  };
  return cached(
      probes_, kMostProbes, [&](const Probe& old) { return old.key == found.key; }, lower_it);
}

const DeferredProgram::RungsEntry& DeferredProgram::entry_for(const Rungs& rungs,
                                                              std::optional<ir::Graph> lowered) {
  RungsEntry entry = {rungs.key()};
  const auto compile_it = [&] {
    const Options options = options_on(rungs);
    try {
      if (!lowered && !(needs_exact_sizes_ && options.extensions != nullptr))
        lowered = lower(model_, options);
      entry.variant = compile(std::move(lowered), options, !rungs.is_exact());
    } catch (const ops::NeedsInputs& needs) {
      if (needs.sizes.empty()) entry.reason_for_stages = needs.what();
    } catch (const Error& error) {
      if (rungs.is_exact() || error.fault() == Fault::out_of_memory) throw;
    }
    return entry;
  };
  return cached(
      by_rungs_, kMostShapes, [&](const RungsEntry& old) { return old.key == entry.key; }, compile_it);
}

DeferredProgram::Choice DeferredProgram::for_shapes(const Shapes& shapes) {
  Rungs rungs(model_, options_, device_->target(), shapes);
  if (needs_exact_sizes_) rungs.make_all_exact();
  const std::lock_guard lock(mutex_);
  std::optional<ir::Graph> lowered;
  while (!rungs.is_exact()) {
    const Probe& found = probe(rungs, lowered);
    if (!found.awaited.empty()) {
      rungs.make_exact(found.awaited);
      continue;
    }
    rungs.refine(found.facts);
    if (!found.reason_for_stages.empty()) return {rungs, nullptr, found.reason_for_stages};
    if (rungs.key() != found.key) lowered.reset();
    break;
  }
  const RungsEntry* entry = &entry_for(rungs, std::move(lowered));
  const std::vector<int64_t> values = rungs.values();
  const auto holds = [&](const ir::Requirement& each) { return evaluate(each.condition, values) != 0; };
  // What a range refuses may be right at exact sizes, as when a size that the model derives is 1, and
  // broadcasts. If not, they give the better message.
  if (entry->variant != nullptr ? !std::ranges::all_of(entry->variant->program->program().requirements, holds)
                                : entry->reason_for_stages.empty()) {
    rungs.make_all_exact();
    entry = &entry_for(rungs, std::nullopt);
  }
  if (entry->variant != nullptr) latest_.assign(1, entry->variant);
  return {rungs, entry->variant, entry->reason_for_stages};
}

std::shared_ptr<const Variant> DeferredProgram::for_stage(
    const ir::Graph& stage, const std::map<std::string, plan::PortLayout>& layouts) {
  const auto same_layout = [](const auto& a, const auto& b) {
    return a.first == b.first && a.second.kind == b.second.kind && a.second.strides == b.second.strides;
  };
  const auto is_it = [&](const StageEntry& entry) {
    return same_stage(entry.stage, stage) && std::ranges::equal(entry.layouts, layouts, same_layout);
  };
  const auto compile_it = [&] {
    Options options = options_;
    options.plan.port_layouts = layouts;
    return StageEntry{stage, layouts, compile(stage, options, !stage.sizes.empty())};
  };
  const std::lock_guard lock(mutex_);
  return cached(by_stage_, kMostStages, is_it, compile_it).variant;
}

std::shared_ptr<Traces> DeferredProgram::traces() {
  const std::lock_guard lock(mutex_);
  if (traces_ == nullptr || traces_->is_full()) traces_ = std::make_shared<Traces>();
  return traces_;
}

int64_t DeferredProgram::compile_count() const {
  const std::lock_guard lock(mutex_);
  return compile_count_;
}

std::vector<std::string> DeferredProgram::notes() const {
  const std::lock_guard lock(mutex_);
  return notes_;
}

std::vector<std::shared_ptr<const Variant>> DeferredProgram::latest() const {
  const std::lock_guard lock(mutex_);
  return latest_;
}

void DeferredProgram::set_latest(std::vector<std::shared_ptr<const Variant>> variants) {
  const std::lock_guard lock(mutex_);
  latest_ = std::move(variants);
}

}  // namespace nnpass::compile
