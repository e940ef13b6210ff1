#include "api/support.h"

#include <cstdlib>

namespace nnpass::api_test {

std::vector<std::string> device_ids() {
  std::vector<std::string> ids;
  const std::string list = list_devices();
  for (const std::string api : {"cpu", "cuda", "vulkan", "d3d12"}) {
    if (list.find('"' + api + ":0\"") != std::string::npos) ids.push_back(api);
  }
  return ids;
}

std::string source_file(const std::string& path) {
  const char* moved = std::getenv("NNPASS_SOURCE_DIR");
  return std::string(moved != nullptr ? moved : NNPASS_SOURCE_DIR) + "/" + path;
}

INSTANTIATE_TEST_SUITE_P(Api, OnEachDevice, testing::ValuesIn(device_ids()),
                         [](const auto& each) { return each.param; });

Tensor OnEachDevice::filled(const TensorDesc& desc, const std::vector<float>& elements) const {
  Tensor tensor = device.allocate(desc);
  tensor.upload(elements);
  return tensor;
}

std::vector<float> OnEachDevice::run(const Bindings& bindings, const Tensor& x) const {
  bindings.set("x", x);
  const Tensor y = device.allocate(bindings.describe_output("y"));
  bindings.set("y", y);
  const Completion completion = bindings.run();
  completion.wait();
  EXPECT_TRUE(completion.is_done());
  return y.download<float>();
}

}  // namespace nnpass::api_test
