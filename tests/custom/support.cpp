#include "custom/support.h"

namespace nnpass::custom_test {

nnpass_kernel Closures::kernel(const std::string& name, const char* op_type, double priority, Offer offer,
                               Work work) {
  Kept& kept = kept_.emplace_back(Kept{name, std::move(offer), std::move(work)});
  return {.name = kept.name.c_str(),
          .api = "cpu",
          .op_type = op_type,
          .priority = priority,
          .offer = [](void* user, const nnpass_site* site) { return static_cast<Kept*>(user)->offer(*site); },
          .user = &kept};
}

nnpass_kernel Closures::map(const std::string& name, const char* op_type, double priority,
                            std::function<float(float)> function) {
  const auto offer = [](const nnpass_site& site) -> const char* {
    if (site.inputs[0]->type != NNPASS_FLOAT32 || site.node->output_count != 1) return "needs float32";
    const auto count = static_cast<float>(count_of(*site.inputs[0]));
    launch_work(
        site,
        {in(0), out(0), {sizeof(nnpass_buffer), NNPASS_BUFFER_DATA, 0, nullptr, 0, sizeof(count), &count}});
    return nullptr;
  };
  return kernel(name, op_type, priority, offer, [function = std::move(function)](float* const* buffers) {
    std::transform(buffers[0], buffers[0] + static_cast<int64_t>(*buffers[2]), buffers[1], function);
  });
}

nnpass_operator Closures::op(const char* op_type, Offer shape_rule) {
  const nnpass_kernel as_kernel = kernel("", op_type, 0, std::move(shape_rule));
  return {.op_type = op_type, .domain = "test", .shape_rule = as_kernel.offer, .user = as_kernel.user};
}

void launch_work(const nnpass_site& site, std::vector<nnpass_buffer> buffers) {
  const nnpass_launch launch = {
      .struct_size = sizeof(nnpass_launch),
      .buffers = buffers.data(),
      .buffer_count = buffers.size(),
      .function = [](void* user, void* const* pointers, int64_t /*piece*/) {
        static_cast<Closures::Kept*>(user)->work(reinterpret_cast<float* const*>(pointers));
      }};
  nnpass_site_add_launch(&site, &launch);
}

int64_t count_of(const nnpass_tensor_desc& tensor) {
  int64_t count = 1;
  for (int64_t i = 0; i < tensor.rank; ++i) count *= tensor.sizes[i];
  return count;
}

const Device& cpu_device() {
  static const Device device = Device::open("cpu", {{"threads", "1"}});
  return device;
}

Device wrapped(const harness::TestDevice& device) {
  return Device(std::make_shared<nnpass_device>(device.device));
}

std::vector<Floats> run_on(const Device& device, const Program& program, const Floats& elements) {
  const Bindings bindings(program);
  for (const Port& port : program.inputs()) {
    Floats content(port.desc.bytes() / sizeof(float));
    for (size_t i = 0; i < content.size(); ++i) content[i] = elements[i % elements.size()];
    const Tensor tensor = device.allocate(port.desc);
    tensor.upload(content);
    bindings.set(port.name, tensor);
  }
  std::vector<Tensor> tensors;
  for (const Port& port : program.outputs())
    bindings.set(port.name, tensors.emplace_back(device.allocate(port.desc)));
  bindings.run().wait();
  std::vector<Floats> outputs(tensors.size());
  std::ranges::transform(tensors, outputs.begin(), &Tensor::download<float>);
  return outputs;
}

std::vector<std::string> kernels_in(const Program& program) {
  std::vector<std::string> names;
  for (const plan::Step& step : program.get()->program->steps) names.push_back(step.kernel);
  return names;
}

std::vector<std::string> notes_in(const Program& program) { return program.get()->program->notes; }

}  // namespace nnpass::custom_test
