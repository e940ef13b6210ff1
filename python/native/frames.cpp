#include "native.h"
#include "nnpass/nnpass_frames.hpp"

namespace nnpass::python {
namespace {

void set_elements(const Bindings& self, const std::string& name, const nb::bytes& elements) {
  detail::check(nnpass_bindings_set_value(self.get(), name.c_str(), elements.data(), elements.size()));
}

/// Binds new memory to an output, unless `old` suits it.
Tensor provide_output(const Bindings& self, const OpenDevice& on, const std::string& name,
                      const std::optional<Tensor>& old) {
  const TensorDesc wanted = self.describe_output(name);
  if (old && old->desc().sizes == wanted.sizes) return *old;
  Tensor made = on.device.allocate(wanted);
  self.set(name, made);
  return made;
}

/// Python has no other wait at which an index that is out of range could be told of.
void run_bindings(const Bindings& self) {
  const Completion completion = self.run();
  if (completion.checks_indices()) completion.wait();
}

}  // namespace

void add_frames(nb::module_& module) {
  nb::class_<Bindings>(module, "Bindings")
      .def("set", &Bindings::set)
      .def("set_value", &set_elements)
      .def("provide_output", &provide_output, nb::arg(), nb::arg(), nb::arg().none(), WithoutGil())
      .def("output", &Bindings::output)
      .def("set_slice", &set_slice)
      .def("measure_slices", &measure_slices, WithoutGil())
      .def("time", &Bindings::time, WithoutGil())
      .def("run", &run_bindings, WithoutGil());
  nb::class_<History>(module, "History").def("advance", &History::advance).def("reset", &History::reset);
}

}  // namespace nnpass::python
