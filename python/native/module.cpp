#include "native.h"

namespace nnpass::python {
namespace {

void raise_in_python(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Exception& error) {
    // A model's names need not be good UTF-8.
    const nb::object message = nb::bytes(error.what()).attr("decode")("utf-8", "replace");
    const nb::object type = nb::module_::import_("nnpass._errors").attr("Error");
    PyErr_SetObject(type.ptr(), type.attr("_from_status")(message, error.status()).ptr());
  }
}

OpenDevice open_device(const std::string& id, const Settings& settings) {
  const Device device = Device::open(id, settings);
  return {device, device.info().api == std::string_view("cpu")};
}

OpenDevice adopt_cuda(int index, uintptr_t context, uintptr_t stream) {
  return {cuda::adopt(reinterpret_cast<CUstream_st*>(stream), reinterpret_cast<CUctx_st*>(context)), false,
          index};
}

nb::tuple describe_device(const OpenDevice& self) {
  const nnpass_device_info info = self.device.info();
  return nb::make_tuple(info.api, info.name, info.architecture);
}

}  // namespace
}  // namespace nnpass::python

NB_MODULE(_core, module) {
  using namespace nnpass::python;
  // Devices are kept until the process ends.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(raise_in_python);
  module.def("version", &nnpass::version);
  module.def("list_devices", &nnpass::list_devices, WithoutGil());
  nb::class_<OpenDevice>(module, "Device")
      .def_static("open", &open_device, WithoutGil())
      .def_static("adopt_cuda", &adopt_cuda, WithoutGil())
      .def("describe", &describe_device);
  add_arrays(module);
  add_frames(module);
  add_graphs(module);
  add_kernels(module);
  add_programs(module);
}
