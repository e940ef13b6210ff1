#include "apps/directml/program.h"

#include <algorithm>

#include "apps/directml/lowering.h"
#include "apps/directml/operators/table.h"
#include "apps/directml/preparation.h"
#include "base/integers.h"
#include "compile/compile.h"
#include "compile/planner.h"
#include "kernels/portable/kernels.h"
#include "runtime/debug_layer.h"

namespace nnpass::directml {
namespace {

/// One of the two phases, planned and loaded.
struct Phase {
  Phase(Compiler& compiler, const Graph& graph, compile::Options options, d3d12::Pipelines& pool,
        bool may_alias, bool runs_once, const std::string& title)
      : lowering(graph, may_alias) {
    options.plan.port_layouts = lowering.layouts();
    if (may_alias)
      options.optimize.fusion = options.optimize.common_subexpressions = options.plan.chains = false;
    const std::vector<plan::Kernel> kernels = portable::kernels();
    const auto lower = [&](const ops::Extension* extension) { return lowering.lower(extension); };
    if (!runs_once) tune_if_asked(lower, options, compiler.context.device.get(), compiler.log);
    compile::Planner planner(lower, options, compiler.context.summary.target, kernels);
    compiler.context.require_present("compile");
    // Making a pipeline fails on a device that was removed, and then no kernel is to blame.
    const auto load = [&](const compile::Planner::Plan& plan) {
      try {
        pipelines = pool.load(plan.program);
      } catch (const runtime::StepError&) {
        compiler.context.require_present("compile");
        throw;
      }
    };
    program = planner.plan(options.plan, {}, compile::Planner::Weights::forget, load).program;
    if (options.debug != compile::Debug::off)
      runtime::DebugLayer{[&](const std::string& line) { compiler.log.note(line); }}.log_choices(program);
    try {
      write_explanation(program, title);
    } catch (const Error& error) {
      compiler.log.error(error.what());
    }
  }

  /// Marks the graph's inputs that a step reads.
  void find_reads(std::vector<bool>& is_read) const {
    for (const plan::Step& step : program.steps) {
      for (const plan::BufferUse& use : step.buffers) {
        if (use.memory == plan::Memory::input && !lowering.inputs()[use.port].is_of_output)
          is_read[lowering.inputs()[use.port].index] = true;
      }
    }
  }

  Lowering lowering;
  plan::Program program;
  Dispatches::Pipelines pipelines;
};

Place take_room(Place::In in, int64_t& total, int64_t bytes) {
  const Place place = {in, 0, total};
  total += round_up(bytes, DML_PERSISTENT_BUFFER_ALIGNMENT);
  return place;
}

}  // namespace

/// Compiles the phases, and finds room for all that they keep.
class Program::Assembly {
 public:
  Assembly(Program& result, Compiler& compiler, const Graph& graph, uint32_t flags, const std::string& title)
      : result_(result), compiler_(compiler), phases_(split_into_phases(graph)) {
    compile::Options options = compiler.options;
    if ((flags & DML_EXECUTION_FLAG_ALLOW_HALF_PRECISION_COMPUTATION) != 0)
      options.precision = compile::Precision::f16;
    options.set_from_environment();
    const bool may_alias = graph.nodes.size() == 1 && reads_around_in_place(*graph.nodes[0].description);
    const Phase run(compiler, phases_.each_run, options,
                    result.has_volatile_descriptors ? compiler.with_tables : compiler.with_root_views,
                    may_alias, false, title);
    std::optional<Phase> once;
    if (!phases_.once.outputs.empty())
      once.emplace(compiler, phases_.once, options, compiler.with_root_views, false, true,
                   title + "-initializer");

    place_inputs(run, once);
    std::vector<Place> outputs;
    for (size_t i = 0; i < graph.outputs.size(); ++i) outputs.push_back({Place::In::output, i});
    result.run = dispatches(run, outputs, Place::In::persistent, result.temporary_bytes, may_alias);
    if (!once) return;
    outputs.assign(inputs_.begin() + std::ssize(result.inputs), inputs_.end());
    result.preparation_ = dispatches(*once, outputs, Place::In::temporary, result.staging_bytes, false);
  }

 private:
  void place_inputs(const Phase& run, const std::optional<Phase>& once) {
    const size_t count = phases_.each_run.input_count;
    std::vector<bool> is_read_in_run(count);
    std::vector<bool> is_read_once(count);
    run.find_reads(is_read_in_run);
    if (once) once->find_reads(is_read_once);
    for (size_t i = 0; i < result_.inputs.size(); ++i) {
      const Need& need = result_.inputs[i];
      Place& place = inputs_.emplace_back(Place{Place::In::input, i});
      if (!need.is_owned || (!is_read_in_run[i] && !is_read_once[i])) continue;
      // Even what only the initializer reads is copied, since a kernel cannot be given an upload heap.
      place = is_read_in_run[i] ? take_room(Place::In::persistent, result_.persistent_bytes, need.bytes)
                                : take_room(Place::In::temporary, result_.staging_bytes, need.bytes);
      result_.copies_.push_back({nullptr, i, place, need.bytes});
    }
    for (const Source& source : phases_.once.outputs)
      inputs_.push_back(take_room(Place::In::persistent, result_.persistent_bytes,
                                  phases_.once.written(source).total_bytes));
  }

  Dispatches dispatches(const Phase& phase, const std::vector<Place>& outputs, Place::In home_of_constants,
                        int64_t& temporary_bytes, bool is_serial) {
    const plan::Program& program = phase.program;
    const Place scratch = take_room(Place::In::temporary, temporary_bytes, program.scratch_bytes);
    const Place constants =
        take_room(home_of_constants,
                  home_of_constants == Place::In::persistent ? result_.persistent_bytes : temporary_bytes,
                  program.persistent_bytes);
    if (program.persistent_bytes > 0) {
      auto buffer = std::make_unique<d3d12::HostBuffer>(compiler_.context, program.persistent_bytes,
                                                        D3D12_HEAP_TYPE_UPLOAD, "nnpass constants");
      for (const plan::Weights& part : program.weights) buffer->write(part.offset, part.content.span());
      result_.copies_.push_back({std::move(buffer), 0, constants, program.persistent_bytes});
    }
    const auto place_of = [&](const plan::BufferUse& use) {
      if (use.memory == plan::Memory::scratch) return scratch;
      if (use.memory == plan::Memory::persistent) return constants;
      const Port& port =
          (use.memory == plan::Memory::input ? phase.lowering.inputs() : phase.lowering.outputs())[use.port];
      return (port.is_of_output ? outputs : inputs_)[port.index];
    };
    // As in the back end's own recordings, a software device gets a barrier before every step.
    return {program, phase.pipelines, is_serial || compiler_.context.summary.is_software, place_of};
  }

  Program& result_;
  Compiler& compiler_;
  Phases phases_;
  std::vector<Place> inputs_;
};

Compiler::Compiler(ID3D12Device* device, bool is_debug_layer)
    : log(device, is_debug_layer), options(options_from_environment()), context({Com(device)}) {
  d3d12::require_compiler();
  if (options.debug != compile::Debug::off) log.turn_on_debug_layer();
}

Program::Program(Compiler& compiler, const Graph& graph, uint32_t flags, std::string_view title)
    : inputs(graph.input_count),
      has_volatile_descriptors((flags & DML_EXECUTION_FLAG_DESCRIPTORS_VOLATILE) != 0) {
  graph.for_each_read([&](const Source& source, const Tensor& tensor) {
    if (source.kind == Source::Kind::input)
      inputs[source.index] = {std::max(inputs[source.index].bytes, tensor.bytes()), tensor.is_owned};
  });
  for (const Source& source : graph.outputs)
    outputs.push_back({source.kind == Source::Kind::none ? 0 : graph.written(source).bytes()});
  const Assembly assembly(*this, compiler, graph, flags, std::string(title));
}

void Program::record_initialization(d3d12::CommandList* commands, const Memory& memory) const {
  // All is checked before anything is recorded.
  std::vector<Range> sources;
  std::map<ID3D12Resource*, D3D12_RESOURCE_STATES> states;
  const auto use_as = [&](ID3D12Resource* buffer, D3D12_RESOURCE_STATES state) {
    require(states.emplace(buffer, state).first->second == state,
            "an input lies in the same buffer as the persistent or the temporary resource");
  };
  for (const Copy& copy : copies_) {
    const Range& source = sources.emplace_back(copy.constants ? Range{copy.constants->get()}
                                                              : memory.at({Place::In::input, copy.input}));
    // Those without the flag are on upload heaps, and always ready to be copied from.
    if ((source.buffer->GetDesc().Flags & D3D12_RESOURCE_FLAG_ALLOW_UNORDERED_ACCESS) != 0)
      use_as(source.buffer, D3D12_RESOURCE_STATE_COPY_SOURCE);
    use_as(memory.at(copy.to).buffer, D3D12_RESOURCE_STATE_COPY_DEST);
  }
  preparation_.require_bound(memory);

  for (const auto& [buffer, state] : states)
    d3d12::transition(commands, buffer, D3D12_RESOURCE_STATE_UNORDERED_ACCESS, state);
  for (size_t i = 0; i < copies_.size(); ++i) {
    const Range to = memory.at(copies_[i].to);
    commands->CopyBufferRegion(to.buffer, to.offset, sources[i].buffer, sources[i].offset, copies_[i].bytes);
  }
  for (const auto& [buffer, state] : states)
    d3d12::transition(commands, buffer, state, D3D12_RESOURCE_STATE_UNORDERED_ACCESS);
  preparation_.record(commands, memory);
}

std::vector<ID3D12Pageable*> Program::pageables() const {
  std::vector<ID3D12Pageable*> all;
  for (const Copy& copy : copies_) {
    if (copy.constants) all.push_back(copy.constants->get());
  }
  return all;
}

}  // namespace nnpass::directml
