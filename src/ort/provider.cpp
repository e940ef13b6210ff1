#include "ort/provider.h"

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>

#include "ort/context_nodes.h"
#include "ort/model.h"
#include "ort/support.h"

namespace nnpass::ort {
namespace {

std::shared_ptr<Engine> engine_for(Place& place, const SessionSettings& settings) {
  if (settings.stream && place.addresses != Addresses::cuda)
    refuse("the provider option stream is for a CUDA device, not for " + place.id);
  if (place.id == kApplicationDevice && settings.device_address.value_or(0) != 0)
    return borrow_engine(*reinterpret_cast<const nnpass_device*>(*settings.device_address));
  if (settings.stream)
    return std::make_shared<Engine>(cuda::adopt(reinterpret_cast<CUstream_st*>(*settings.stream)),
                                    Addresses::cuda);
  if (place.addresses == Addresses::host && !settings.device.empty())
    return std::make_shared<Engine>(Device::open(place.id, settings.device), Addresses::host);
  return place.engine();
}

/// An error while nodes are being claimed would only be logged, and the CPU would take the model.
void check_settings(const SessionSettings& settings) {
  const Graph graph;
  graph.output("y", relu(graph.input("x", f32, {1})));
  Settings general = settings.compile;
  std::erase_if(general, [](const auto& setting) { return setting.first == "shape"; });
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
  Model model = {nodes, read_opsets(graph), ports.inputs};
  for (const Edge& output : ports.outputs) model.outputs.push_back(output.name);
  return model.to_graph();
}

Provider& provider_of(OrtEp* base) { return *static_cast<Provider*>(base); }

}  // namespace

Provider::Provider(Place& place, const OrtSessionOptions& options, const OrtLogger& logger,
                   const OrtLogger& lasting_logger)
    : OrtEp{},
      logger_(logger),
      lasting_logger_(lasting_logger),
      settings_(options),
      engine_(engine_for(place, settings_)) {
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
  if (!is_at_least(30) && get<const OrtNode*>(api().Graph_GetParentNode, &graph) != nullptr) return;
  const std::vector<Node> nodes = read_nodes(graph);
  names_.add(graph, nodes);
  Support support(engine_->device, settings_.plugins(), read_opsets(graph));
  OrtNodeFusionOptions fusion = {};
  fusion.ort_version_supported = kApiVersion;
  std::vector<bool> taken;
  for (const Node& node : nodes) {
    if (is_own_context(node)) {
      check(ep_api().EpGraphSupportInfo_AddNodesToFuse(&claims, &node.handle, 1, &fusion));
      taken.push_back(false);
      continue;
    }
    const std::string reason = support.reason_against(node);
    taken.push_back(reason.empty());
    const auto* owner = get<const char*>(api().Node_GetEpName, node.handle);
    if (reason.empty() || (owner != nullptr && owner == std::string_view(kProviderName))) continue;
    has_whole_model_ = false;
    const std::string line =
        "left to ONNX Runtime: " + quoted(node.name) + " (" + node.op_type + "): " + reason;
    if (!reported_.insert(line).second) continue;
    log(logger_, ORT_LOGGING_LEVEL_INFO, line);
    explain(line + "\n");
  }
  fusion.drop_constant_initializers = true;
  for (const auto& group : group_nodes(nodes, taken))
    check(ep_api().EpGraphSupportInfo_AddNodesToFuse(&claims, group.data(), group.size(), &fusion));
}

std::unique_ptr<Partition> Provider::compile(const OrtGraph& graph, const Node& fused,
                                             OrtNode*& context_node) {
  const std::vector<Node> nodes = read_nodes(graph);
  Partition::Hooks hooks = {[this](Completion run) { started(std::move(run)); }};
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
  log_notes(program);
  return std::make_unique<Partition>(engine_, program, ports, fused, std::move(hooks));
}

void Provider::explain(const std::string& text) {
  const std::lock_guard lock(mutex_);
  if (!settings_.explain.empty()) write_text(settings_.explain, text, std::ios::app);
}

/// A deferred program's note only says why it is one, which is usual here.
void Provider::log_notes(const Program& program) const {
  const auto level =
      client::Callee(program).is_deferred() ? ORT_LOGGING_LEVEL_INFO : ORT_LOGGING_LEVEL_WARNING;
  const auto report = nlohmann::json::parse(program.explain());
  for (const auto& note : report.at("notes")) log(logger_, level, note.get<std::string>());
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
