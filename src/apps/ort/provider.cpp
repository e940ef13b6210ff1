#include "apps/ort/provider.h"

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>

#include "apps/ort/conditions.h"
#include "apps/ort/context_nodes.h"
#include "apps/ort/model.h"
#include "apps/ort/support.h"
#include "apps/ort/threads.h"

namespace nnpass::ort {
namespace {

std::shared_ptr<Engine> engine_for(Place& place, bool runs_on_cpu, const SessionSettings& settings) {
  if (settings.stream && place.addresses != Addresses::cuda)
    refuse("the provider option stream is for a CUDA device, not for " + place.id);
  if (place.id == kApplicationDevice && settings.device_address.value_or(0) != 0)
    return borrow_engine(*reinterpret_cast<const nnpass_device*>(*settings.device_address));
  if (settings.stream)
    return std::make_shared<Engine>(cuda::adopt(reinterpret_cast<CUstream_st*>(*settings.stream)),
                                    Addresses::cuda, true);
  if (place.addresses != Addresses::host && !runs_on_cpu) return place.engine();
  return std::make_shared<Engine>(
      settings.device.empty() ? open_cpu_on_lent_pool() : Device::open("cpu", settings.device),
      place.addresses);
}

/// An error while nodes are being claimed would only be logged, and the CPU would take the model.
void check_settings(const SessionSettings& settings) {
  const Graph graph;
  graph.output("y", relu(graph.input("x", f32, {1})));
  Settings general = settings.compile;
  std::erase_if(general,
                [](const auto& setting) { return setting.first == "shape" || setting.first == "size"; });
  detail::check(nnpass_graph_check(graph.get(), detail::options(general).get()));
}

void write_text(const std::filesystem::path& path, const std::string& text, std::ios::openmode mode) {
  std::ofstream file(path, mode);
  if (!(file << text).flush()) throw Exception(NNPASS_ERROR_IO, "cannot write " + quoted(utf8_of(path)));
}

Node ports_of(Node fused, const std::vector<Node>& nodes) {
  std::erase_if(fused.inputs, [](const Edge& input) { return input.constant != nullptr; });
  // ONNX Runtime leaves nodes that nothing reads in the graph, and a program needs an output.
  if (fused.outputs.empty()) fused.outputs.push_back(nodes.back().outputs.front());
  return fused;
}

Graph graph_of(const std::vector<Node>& nodes, const Node& ports, const OrtGraph& graph) {
  return Model{nodes, read_opsets(graph), ports.inputs, ports.outputs}.to_graph();
}

Provider& provider_of(OrtEp* base) { return *static_cast<Provider*>(base); }

}  // namespace

Provider::Provider(Place& place, bool runs_on_cpu, const OrtSessionOptions& options, const OrtLogger& logger,
                   const OrtLogger& lasting_logger)
    : OrtEp{},
      logger_(logger),
      lasting_logger_(lasting_logger),
      settings_(options),
      engine_(engine_for(place, runs_on_cpu, settings_)) {
  check_settings(settings_);
  if (!settings_.explain.empty()) write_text(settings_.explain, "", std::ios::trunc);

  ort_version_supported = kApiVersion;
  GetName = [](const OrtEp*) noexcept { return kProviderName; };
  GetCapability = [](OrtEp* self, const OrtGraph* graph, OrtEpGraphSupportInfo* claims) noexcept {
    return guard([&] { provider_of(self).claim(*graph, *claims); });
  };
  Compile = [](OrtEp* self, const OrtGraph** graphs, const OrtNode** fused, size_t count,
               OrtNodeComputeInfo** computers, OrtNode** context_nodes) noexcept {
    return guard([&] {
      if (provider_of(self).refusal_) std::rethrow_exception(provider_of(self).refusal_);
      provider_of(self).possibly_tuned_partitions_ += static_cast<int64_t>(count);
      std::vector<std::unique_ptr<Partition>> partitions;
      for (size_t i = 0; i < count; ++i) {
        OrtNode* context_node = nullptr;
        partitions.push_back(provider_of(self).compile(*graphs[i], read_node(*fused[i]), context_node));
        if (context_node != nullptr) context_nodes[i] = context_node;
      }
      for (size_t i = 0; i < count; ++i) computers[i] = partitions[i].release();
    });
  };
  ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo** computers, size_t count) noexcept {
    for (size_t i = 0; i < count; ++i) delete static_cast<Partition*>(computers[i]);
  };
  OnRunEnd = [](OrtEp* self, const OrtRunOptions*, bool waits) noexcept {
    return guard([&] { provider_of(self).end_run(waits); });
  };
  CreateAllocator = [](OrtEp* base, const OrtMemoryInfo* info, OrtAllocator** allocator) noexcept {
    return guard([&] {
      const Provider& self = provider_of(base);
      *allocator = info == nullptr ? nullptr
                                   : new Allocator(*info, self.lasting_logger_,
                                                   [engine = self.engine_] { return engine; });
    });
  };
}

void Provider::claim(const OrtGraph& graph, OrtEpGraphSupportInfo& claims) {
  // 1.24 gives the partitions of a body the names of others, and then fails. 1.30 is known not to.
  if (!is_at_least(30) && is_body(graph)) return;
  const std::vector<Node> nodes = read_nodes(graph);
  OrtNodeFusionOptions fusion = {};
  fusion.ort_version_supported = kApiVersion;
  const auto take_alone = [&](const Node& node) {
    check(ep_api().EpGraphSupportInfo_AddNodesToFuse(&claims, &node.handle, 1, &fusion));
  };
  check_names(graph, nodes);
  // An error here would only be logged. One from compiling ends the session, and that takes a node.
  if (refusal_ && !nodes.empty()) return take_alone(nodes.front());

  Support support(engine_->device, settings_.plugins(), read_opsets(graph));
  const std::vector<bool> for_folding = nodes_for_folding(graph, nodes);
  std::vector<bool> taken(nodes.size());
  // ONNX Runtime asks about the main graph last, and again whenever it has expanded a function.
  has_whole_model_ = true;
  for (size_t i = 0; i < nodes.size(); ++i) {
    const Node& node = nodes[i];
    if (is_own_context(node)) {
      take_alone(node);
    } else if (for_folding[i] && !is_heavy(node)) {
      has_whole_model_ = false;
    } else if (node.owner() != kProviderName) {
      const std::string reason = support.reason_against(node);
      taken[i] = reason.empty();
      if (!taken[i]) leave(node, reason);
    }
  }
  fusion.drop_constant_initializers = true;
  for (const auto& group : group_nodes(nodes, taken))
    check(ep_api().EpGraphSupportInfo_AddNodesToFuse(&claims, group.data(), group.size(), &fusion));
}

void Provider::check_names(const OrtGraph& graph, std::span<const Node> nodes) {
  names_.add(graph, nodes);
  refusal_ = nullptr;
  try {
    if (!is_body(graph)) settings_.check_shapes(names_);
  } catch (const Exception&) {
    refusal_ = std::current_exception();
  }
}

void Provider::leave(const Node& node, const std::string& reason) {
  has_whole_model_ = false;
  const std::string line =
      "left to ONNX Runtime: " + quoted(node.name) + " (" + node.op_type + "): " + reason;
  if (!reported_.insert(line).second) return;
  explain(line + "\n");
  // One warning stands for all the layers that are alike. What a provider ahead of nnpass took is no loss.
  if (is_heavy(node) && node.owner().empty() && reported_.insert(node.op_type + reason).second) {
    log(logger_, ORT_LOGGING_LEVEL_WARNING, line + "; it and any like it run on another provider");
  } else {
    log(logger_, ORT_LOGGING_LEVEL_INFO, line);
  }
}

std::unique_ptr<Partition> Provider::compile(const OrtGraph& graph, const Node& fused,
                                             OrtNode*& context_node) {
  const std::vector<Node> nodes = read_nodes(graph);
  Partition::Hooks hooks = {[this](Completion run) { started(std::move(run)); },
                            [this](const Program& program) { log_notes(program); }};
  if (!settings_.explain.empty()) {
    hooks.explain = [this, title = "\npartition " + quoted(fused.name) + ", of " +
                                   std::to_string(nodes.size()) +
                                   " nodes\n"](const std::string& table) { explain(title + table + "\n"); };
  }

  const bool is_saved = nodes.size() == 1 && is_own_context(nodes[0]);
  const Node ports = is_saved ? nodes[0] : ports_of(fused, nodes);
  CompileOptions options = {.settings = settings_.compile_settings_for(ports.inputs, names_)};
  Graph source = is_saved ? read_context(nodes[0], graph, settings_) : graph_of(nodes, ports, graph);
  if (settings_.writes_context) {
    const WrittenContext written = write_context(ports, graph, settings_, engine_->device, source, options);
    source = written.graph;
    context_node = written.node;
    options.settings = settings_.plugins();
  }
  const Program program = engine_->device.compile(source, options);
  return std::make_unique<Partition>(engine_, program, ports, fused, std::move(hooks));
}

void Provider::explain(const std::string& text) {
  const std::lock_guard lock(mutex_);
  if (!settings_.explain.empty()) write_text(settings_.explain, text, std::ios::app);
}

void Provider::log_notes(const Program& program) {
  // A deferred program's first note only says why it is one, which is usual here.
  bool is_usual = client::Callee(program).is_deferred();
  const auto report = nlohmann::json::parse(program.explain());
  for (const auto& entry : report.at("notes")) {
    const auto note = entry.get<std::string>();
    // A tuning file need not have entries for every partition.
    if (note.starts_with("no tuning entry applies")) is_usual = --possibly_tuned_partitions_ > 0;
    log(logger_, std::exchange(is_usual, false) ? ORT_LOGGING_LEVEL_INFO : ORT_LOGGING_LEVEL_WARNING, note);
  }
}

void Provider::started(Completion run) {
  if (!has_whole_model_) return run.wait();
  const std::lock_guard lock(mutex_);
  started_.push_back(std::move(run));
}

/// A thread may find that another has taken its run. It then waits here until that one is done waiting.
void Provider::end_run(bool waits) {
  if (engine_->addresses == Addresses::host) return;
  if (!waits) {
    const std::lock_guard lock(mutex_);
    started_.erase(started_.begin(), std::ranges::find_if_not(started_, &Completion::is_done));
    return;
  }
  const std::lock_guard waiting(waiting_mutex_);
  waiting_.clear();
  {
    const std::lock_guard lock(mutex_);
    waiting_.swap(started_);
  }
  for (const Completion& run : waiting_) run.wait();
}

}  // namespace nnpass::ort
