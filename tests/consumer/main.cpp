// The same as main.c, built without exceptions. It first does the job with a model that is not there.
#include <cstdio>
#include <nnpass/nnpass.hpp>

static nnpass::Tensor upscale(const std::string& model) {
  const auto device = nnpass::Device::open("cpu");
  const nnpass::Bindings bindings(device.compile(nnpass::load_onnx(model)));
  const auto input = device.allocate({nnpass::f32, {1, 3, 16, 24}});
  input.upload(std::vector<float>(3 * 16 * 24, 0.5f));
  bindings.set("input", input);
  bindings.run().wait();
  return bindings.output("output");
}

int main(int count, char** words) {
  const nnpass::Tensor none = upscale("missing.onnx");
  if (none || !none.download<float>().empty()) return 2;
  const auto first = nnpass::take_error();
  if (!first || first->status() != NNPASS_ERROR_IO || nnpass::take_error()) return 3;

  const nnpass::Tensor output = upscale(words[count - 1]);
  if (const auto error = nnpass::take_error()) {
    std::fprintf(stderr, "%s\n", error->what());
    return 1;
  }
  const nnpass::Sizes sizes = output.desc().sizes;
  std::printf("%dx%dx%dx%d, %.2f\n", int(sizes[0]), int(sizes[1]), int(sizes[2]), int(sizes[3]),
              output.download<float>()[16 * 48 + 24]);
}
