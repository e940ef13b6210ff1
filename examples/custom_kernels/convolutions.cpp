// Two CUDA kernels for ONNX's Conv: one on tensor cores at priority 0, and a general one at 0.5.
#include <array>
#include <string>
#include <vector>

#include "cuda_sources.h"
#include "plugin.h"

namespace {

int64_t integer(const nnpass_site& site, const char* name, size_t position, int64_t fallback) {
  const auto* values = attribute<int64_t>(site, name);
  return values != nullptr ? values[position] : fallback;
}

bool has_bias(const nnpass_site& site) { return site.node->input_count > 2 && site.inputs[2] != nullptr; }

std::string define(const std::string& name, int64_t value) {
  return "#define " + name + " " + std::to_string(value) + "\n";
}

/// Sizes are known, so they go into the source as constants.
std::string size_definitions(const nnpass_site& site) {
  const int64_t* in = site.inputs[0]->sizes;
  const int64_t* out = site.outputs[0]->sizes;
  std::string text = define("BATCH", in[0]) + define("INPUTS", in[1]) + define("HEIGHT", in[2]) +
                     define("WIDTH", in[3]) + define("OUTPUTS", out[1]) + define("OUT_HEIGHT", out[2]) +
                     define("OUT_WIDTH", out[3]) + define("GROUPS", integer(site, "group", 0, 1)) +
                     define("HAS_BIAS", has_bias(site) ? 1 : 0) +
                     define("IS_HALF", site.inputs[0]->type == NNPASS_FLOAT16 ? 1 : 0);
  for (const size_t i : {0, 1}) {
    const std::string axis = i == 0 ? "_Y" : "_X";
    text += define("TAPS" + axis, site.inputs[1]->sizes[2 + i]) +
            define("PAD" + axis, integer(site, "pads", i, 0)) +
            define("STRIDE" + axis, integer(site, "strides", i, 1)) +
            define("DILATION" + axis, integer(site, "dilations", i, 1));
  }
  return text;
}

/// What neither kernel does.
const char* obstacle(const nnpass_site& site) {
  if (site.inputs[0]->rank != 4) return "not a 2-D convolution";
  const char* padding = attribute<char>(site, "auto_pad");
  if (padding != nullptr && std::string_view(padding) != "NOTSET") return "needs explicit pads";
  const bool is_large = element_count(*site.inputs[0]) > 1 << 30 || element_count(*site.outputs[0]) > 1 << 30;
  return is_large ? "too large" : nullptr;
}

/// The output, the input, the weights and perhaps the bias, all row-major.
std::vector<nnpass_buffer> conv_buffers(const nnpass_site& site) {
  std::vector<nnpass_buffer> buffers = {{sizeof(nnpass_buffer), NNPASS_BUFFER_OUTPUT, 0}};
  for (int i = 0; i < (has_bias(site) ? 3 : 2); ++i)
    buffers.push_back({sizeof(nnpass_buffer), NNPASS_BUFFER_INPUT, i});
  return buffers;
}

/// From [output][input][tap] to [tap][input / 8][output][8].
std::vector<uint16_t> packed_weights(const nnpass_site& site) {
  const int64_t* sizes = site.inputs[1]->sizes;
  const int64_t taps = sizes[2] * sizes[3];
  const auto* weights = static_cast<const uint16_t*>(site.constants[1]);
  std::vector<uint16_t> packed(element_count(*site.inputs[1]));
  for (int64_t i = 0; i < std::ssize(packed); ++i) {
    const int64_t input = i / taps % sizes[1];
    packed[((i % taps * (sizes[1] / 8) + input / 8) * sizes[0] + i / (taps * sizes[1])) * 8 + input % 8] =
        weights[i];
  }
  return packed;
}

const char* offer_tensor_cores(void* /*user*/, const nnpass_site* site) {
  if (const char* reason = obstacle(*site)) return reason;
  if (site->has_tensor_cores == 0) return "needs tensor cores";
  if (site->inputs[0]->type != NNPASS_FLOAT16 || site->constants[1] == nullptr)
    return "needs constant float16 weights";
  const int64_t outputs = site->outputs[0]->sizes[1];
  if (integer(*site, "group", 0, 1) != 1 || site->inputs[0]->sizes[1] % 8 != 0 || outputs % 8 != 0) {
    return "needs one group, and channels in eights";
  }
  const std::array<int64_t, 4> choices = {1, 2, 4, 8};
  const int64_t tiles =
      nnpass_site_knob(site, "tiles", outputs % 32 == 0 ? 4 : 1, choices.data(), choices.size());
  if (outputs % (tiles * 8) != 0) return "the tiles do not divide the channels";

  const std::array<int32_t, 4> channels_last = {0, 2, 3, 1};
  const std::vector<uint16_t> weights =
      site->is_chosen != 0 ? packed_weights(*site) : std::vector<uint16_t>();
  std::vector<nnpass_buffer> buffers = conv_buffers(*site);
  buffers[0].order = buffers[1].order = channels_last.data();
  buffers[2] = {.struct_size = sizeof(nnpass_buffer),
                .role = NNPASS_BUFFER_DATA,
                .bytes = weights.size() * 2,
                .data = weights.data()};
  const std::string source = size_definitions(*site) + define("TILES", tiles) + conv_tensor_cores_cu;
  const nnpass_launch launch = {
      .struct_size = sizeof(nnpass_launch),
      .buffers = buffers.data(),
      .buffer_count = buffers.size(),
      .grid = {(element_count(*site->outputs[0]) / outputs + 63) / 64, outputs / (tiles * 8)},
      .code = source.data(),
      .code_bytes = source.size(),
      .entry = "conv_tensor_cores",
      .workgroup = {128},
      .store_count = 2,
      .store_axis = 1};
  nnpass_site_add_launch(site, &launch);
  return nullptr;
}

const char* offer_general(void* /*user*/, const nnpass_site* site) {
  if (const char* reason = obstacle(*site)) return reason;
  const nnpass_type type = site->inputs[0]->type;
  if (type != NNPASS_FLOAT32 && type != NNPASS_FLOAT16) return "needs float32 or float16";

  const std::vector<nnpass_buffer> buffers = conv_buffers(*site);
  const std::string source = size_definitions(*site) + conv_general_cu;
  const nnpass_launch launch = {.struct_size = sizeof(nnpass_launch),
                                .buffers = buffers.data(),
                                .buffer_count = buffers.size(),
                                .grid = {(element_count(*site->outputs[0]) + 127) / 128},
                                .code = source.data(),
                                .code_bytes = source.size(),
                                .entry = "conv_general",
                                .workgroup = {128},
                                .store_count = 1};
  nnpass_site_add_launch(site, &launch);
  return nullptr;
}

}  // namespace

nnpass_status add_convolutions(nnpass_options* options) {
  nnpass_kernel kernel = {.struct_size = sizeof(nnpass_kernel),
                          .name = "example.conv_tensor_cores",
                          .api = "cuda",
                          .op_type = "Conv",
                          .priority = 0,
                          .offer = offer_tensor_cores,
                          .version = "1",
                          .takes_epilogue = 1};
  if (const nnpass_status status = nnpass_options_add_kernel(options, &kernel); status != NNPASS_OK)
    return status;
  kernel.name = "example.conv_general";
  kernel.priority = 0.5;
  kernel.offer = offer_general;
  return nnpass_options_add_kernel(options, &kernel);
}
