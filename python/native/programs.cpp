#include <nanobind/stl/tuple.h>

#include "client/lanes.h"
#include "native.h"
#include "nnpass/nnpass_frames.hpp"

namespace nnpass::python {
namespace {

struct Compiled {
  Compiled(OpenDevice open, const Program& program) : on(std::move(open)), lanes(program) {}

  OpenDevice on;
  client::Lanes lanes;
};

/// One call's arrays, bound to a lane. It needs the GIL, but for the copies.
class Call {
 public:
  Call(Compiled& compiled, const nb::list& inputs) : compiled_(compiled), lane_(compiled.lanes) {
    for (size_t i = 0; i < compiled.lanes.inputs.size(); ++i) {
      const auto [tensor, sizes] = tensor_for(inputs[i], i, uploads_);
      lane_->set_input(i, tensor, sizes);
    }
  }

  client::Lane& lane() const { return *lane_; }

  const std::vector<TensorDesc>& describe_outputs() const {
    std::optional<nb::gil_scoped_release> released;
    if (lane_->has_new_shapes()) released.emplace();
    return lane_->describe_outputs();
  }

  void set_output(size_t index, nb::handle exported) {
    lane_->set_output(index, tensor_for(exported, compiled_.lanes.inputs.size() + index, downloads_).first);
  }

  void upload() const {
    for (const Copy& copy : uploads_) copy.tensor.upload(copy.host, copy.bytes);
  }
  void download() const {
    for (const Copy& copy : downloads_) copy.tensor.download(copy.host, copy.bytes);
  }

 private:
  struct Copy {
    Tensor tensor;
    void* host;
    size_t bytes;
  };

  std::pair<Tensor, Sizes> tensor_for(nb::handle exported, size_t port, std::vector<Copy>& copies) {
    if (nb::isinstance<Tensor>(exported)) {
      const auto& own = nb::cast<const Tensor&>(exported);
      return {own, own.desc().sizes};
    }
    const Foreign& foreign = held_.emplace_back(Foreign::from(exported));
    const OpenDevice& on = compiled_.on;
    const int place = foreign.array.device_type();
    const size_t bytes = foreign.desc.bytes();
    if (place == nb::device::cpu::value || place == nb::device::cuda_host::value) {
      if (on.is_cpu) return {on.device.wrap_host(foreign.desc, foreign.data(), bytes), foreign.desc.sizes};
      copies.push_back({lane_->staging(port, on.device, foreign.desc), foreign.data(), bytes});
      return {copies.back().tensor, foreign.desc.sizes};
    }
    const bool is_cuda = place == nb::device::cuda::value || place == nb::device::cuda_managed::value;
    if (!is_cuda || foreign.array.device_id() != on.cuda_index) {
      const std::string where =
          is_cuda ? "cuda:" + std::to_string(foreign.array.device_id()) : "an unknown device";
      throw Exception(
          NNPASS_ERROR_INVALID,
          "an array is on " + where + ", and the program is not: move it, or compile for that device");
    }
    return {cuda::wrap(on.device, foreign.desc, foreign.data(), bytes), foreign.desc.sizes};
  }

  Compiled& compiled_;
  client::Lanes::Loan lane_;
  std::vector<Foreign> held_;
  std::vector<Copy> uploads_;
  std::vector<Copy> downloads_;
};

nb::list run_in_stages(Call& call) {
  std::vector<Tensor> made;
  {
    const nb::gil_scoped_release released;
    call.upload();
    made = call.lane().run_and_take_outputs();
  }
  return nb::cast<nb::list>(nb::cast(made));
}

nb::list run(Compiled& self, const nb::list& inputs, nb::handle allocate, nb::handle like, bool waits) {
  Call call(self, inputs);
  const std::vector<TensorDesc>& outputs = call.describe_outputs();
  if (outputs.empty()) return run_in_stages(call);
  nb::list results;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const TensorDesc& desc = outputs[i];
    const nb::object made =
        allocate(like, i, int{desc.type}, to_tuple(desc.sizes), client::is_row_major(desc));
    const nb::object result = made.is_none() ? nb::cast(self.on.device.allocate(desc)) : made[0];
    call.set_output(i, made.is_none() ? result : made[1]);
    results.append(result);
  }
  {
    const nb::gil_scoped_release released;
    call.upload();
    const Completion completion = call.lane().run();
    call.download();
    if (waits) completion.wait();
  }
  return results;
}

/// Calls `work` on bindings that have these inputs, and outputs that stay on the device.
template <class Work>
auto measure(Compiled& self, const nb::list& inputs, const Work& work) {
  const Call call(self, inputs);
  const std::vector<TensorDesc>& outputs = call.describe_outputs();
  const nb::gil_scoped_release released;
  for (size_t i = 0; i < outputs.size(); ++i)
    call.lane().set_output(i, call.lane().staging(self.lanes.inputs.size() + i, self.on.device, outputs[i]));
  call.upload();
  return work(call.lane().bindings());
}

nb::list describe_ports(const std::vector<Port>& ports) {
  nb::list result;
  for (const Port& port : ports) {
    const nb::object sizes = port.has_free_rank ? nb::none() : nb::object(to_tuple(port.desc.sizes));
    result.append(nb::make_tuple(port.name, int{port.desc.type}, sizes, client::is_row_major(port.desc)));
  }
  return result;
}

Compiled* compile(const OpenDevice& on, const Graph& graph, const Options& options) {
  return new Compiled(on, Program(detail::make(nnpass_program_release, nnpass_compile, on.device.get(),
                                               graph.get(), options.handle.get())));
}

std::string explain_for_target(const std::string& target, const Graph& graph, const Options& options,
                               const Settings& settings) {
  return Program(detail::make(nnpass_program_release, nnpass_compile_for_target, target.c_str(), graph.get(),
                              options.handle.get()))
      .explain(settings);
}

nb::bytes save(const OpenDevice& on, const Graph& graph, const Options& options) {
  std::shared_ptr<nnpass_blob> saved;
  {
    const nb::gil_scoped_release released;
    saved = detail::make(nnpass_blob_release, nnpass_compile_to_memory, on.device.get(), graph.get(),
                         options.handle.get());
  }
  return nb::bytes(nnpass_blob_data(saved.get()), nnpass_blob_size(saved.get()));
}

/// The package catches what the user's function raises, and that includes Ctrl-C.
int32_t report_line(void* user, const char* line) {
  const nb::gil_scoped_acquire acquired;
  return detail::goes_on([&] { return nb::cast<bool>(nb::handle(static_cast<PyObject*>(user))(line)); }) ? 0
                                                                                                         : 1;
}

std::string calibrate(const OpenDevice& on, const Options& options, const std::string& path,
                      nb::handle goes_on) {
  const nb::gil_scoped_release released;
  return detail::text(nnpass_calibrate, on.device.get(), options.handle.get(), path.c_str(), &report_line,
                      static_cast<void*>(goes_on.ptr()));
}

std::string tune(const OpenDevice& on, const Graph& graph, const Options& options, const std::string& path,
                 nb::handle goes_on) {
  const nb::gil_scoped_release released;
  return detail::text(nnpass_tune, on.device.get(), graph.get(), options.handle.get(), path.c_str(),
                      &report_line, static_cast<void*>(goes_on.ptr()));
}

}  // namespace

void add_programs(nb::module_& module) {
  nb::class_<Compiled>(module, "Program")
      .def_static("compile", &compile, WithoutGil())
      .def("inputs", [](const Compiled& self) { return describe_ports(self.lanes.inputs); })
      .def("outputs", [](const Compiled& self) { return describe_ports(self.lanes.outputs); })
      .def(
          "info",
          [](const Compiled& self) {
            const nnpass_program_info info = self.lanes.program.info();
            return std::tuple(info.compiles, info.persistent_bytes, info.scratch_bytes, info.allocated_bytes);
          },
          WithoutGil())
      .def("share_draws",
           [](Compiled& self, const Compiled& other) { self.lanes.program.share_draws(other.lanes.program); })
      .def(
          "bindings", [](const Compiled& self) { return Bindings(self.lanes.program); }, WithoutGil())
      .def(
          "history", [](const Compiled& self) { return History(self.lanes.program); }, WithoutGil())
      .def("run", &run, nb::arg(), nb::arg(), nb::arg().none(), nb::arg())
      .def(
          "explain",
          [](const Compiled& self, const Settings& settings) { return self.lanes.program.explain(settings); },
          WithoutGil())
      .def("time",
           [](Compiled& self, const nb::list& inputs, int32_t runs) {
             return measure(self, inputs, [&](const Bindings& bindings) { return bindings.time(runs); });
           })
      .def("profile", [](Compiled& self, const nb::list& inputs, const Settings& settings) {
        return measure(self, inputs, [&](const Bindings& bindings) { return bindings.profile(settings); });
      });
  module.def("explain_for_target", &explain_for_target, WithoutGil());
  module.def("save", &save);
  module.def("tune", &tune);
  module.def("calibrate", &calibrate);
  module.def(
      "check",
      [](const OpenDevice& on, const Options& options) {
        return detail::text(nnpass_check, on.device.get(), options.handle.get());
      },
      WithoutGil());
}

}  // namespace nnpass::python
