/* A plug-in whose Softsign adds 100, so that it shows when it runs. */
#include "nnpass/nnpass_kernels.h"

static const char kCode[] =
    "RWStructuredBuffer<float2> x : register(u0);\n"
    "RWByteAddressBuffer y : register(u1);\n"
    "[numthreads(1, 1, 1)] void mark(uint3 i : SV_GroupID) { y.Store2(8 * i.x, asuint(x[i.x] + 100)); }";

static const char* offer(void* user, const nnpass_site* site) {
  const nnpass_buffer buffers[] = {{.struct_size = sizeof(nnpass_buffer), .role = NNPASS_BUFFER_INPUT},
                                   {.struct_size = sizeof(nnpass_buffer), .role = NNPASS_BUFFER_OUTPUT}};
  const nnpass_launch launch = {.struct_size = sizeof(launch),
                                .buffers = buffers,
                                .buffer_count = 2,
                                .grid = {site->inputs[0]->sizes[0] / 2},
                                .code = kCode,
                                .code_bytes = sizeof(kCode) - 1,
                                .entry = "mark"};
  (void)user;
  nnpass_site_add_launch(site, &launch);
  return NULL;
}

nnpass_status nnpass_plugin_register(nnpass_options* options) {
  const nnpass_kernel kernel = {.struct_size = sizeof(kernel),
                                .name = "test.marked",
                                .api = "d3d12",
                                .op_type = "Softsign",
                                .offer = offer};
  return nnpass_options_add_kernel(options, &kernel);
}
