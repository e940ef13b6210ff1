/* A plug-in in C. Its one kernel, NAME, adds OFFSET where it ought to be a Relu. */
#include "nnpass/nnpass_kernels.h"

static void add_offset(void* user, void* const* buffers, int64_t piece) {
  (void)user;
  ((float*)buffers[1])[piece] = ((const float*)buffers[0])[piece] + OFFSET;
}

static const char* offer(void* user, const nnpass_site* site) {
  const nnpass_buffer buffers[] = {{.struct_size = sizeof(nnpass_buffer), .role = NNPASS_BUFFER_INPUT},
                                   {.struct_size = sizeof(nnpass_buffer), .role = NNPASS_BUFFER_OUTPUT}};
  nnpass_launch launch = {
      .struct_size = sizeof(launch), .buffers = buffers, .buffer_count = 2, .function = add_offset};
  (void)user;
  if (site->inputs[0]->type != NNPASS_FLOAT32 || site->inputs[0]->rank != 1) return "needs a row of float32";
  launch.grid[0] = site->inputs[0]->sizes[0];
  nnpass_site_add_launch(site, &launch);
  return NULL;
}

nnpass_status nnpass_plugin_register(nnpass_options* options) {
  const nnpass_kernel kernel = {
      .struct_size = sizeof(kernel), .name = NAME, .api = "cpu", .op_type = "Relu", .offer = offer};
  return nnpass_options_add_kernel(options, &kernel);
}
