/* Upscales a grey picture, and prints the result's sizes and a pixel from its middle. */
#include <nnpass/nnpass.h>
#include <nnpass/nnpass_cuda.h>
#include <nnpass/nnpass_kernels.h>
#include <stdio.h>

static float small[3 * 16 * 24], large[3 * 32 * 48];

int main(int count, char** words) {
  const int64_t sizes[] = {1, 3, 16, 24};
  nnpass_tensor_desc desc = {sizeof(desc), NNPASS_FLOAT32, NNPASS_LAYOUT_ROW_MAJOR, 4, sizes, NULL};
  nnpass_device* device;
  nnpass_graph* graph;
  nnpass_program* program;
  nnpass_bindings* bindings;
  nnpass_tensor *input, *output;
  for (size_t i = 0; i < sizeof(small) / sizeof(float); ++i) small[i] = 0.5f;

  if (count != 2 || nnpass_device_open("cpu", NULL, &device) || nnpass_graph_load_onnx(words[1], &graph) ||
      nnpass_graph_check(graph, NULL) || nnpass_compile(device, graph, NULL, &program) ||
      nnpass_bindings_create(program, &bindings) ||
      nnpass_tensor_wrap_host(device, &desc, small, sizeof(small), &input) ||
      nnpass_bindings_set(bindings, "input", input) || nnpass_run(bindings, NULL) ||
      nnpass_bindings_get_output(bindings, "output", &output) || nnpass_tensor_get_desc(output, &desc) ||
      nnpass_tensor_download(output, large, sizeof(large))) {
    fprintf(stderr, "%s\n", nnpass_last_error());
    return 1;
  }
  printf("%dx%dx%dx%d, %.2f\n", (int)desc.sizes[0], (int)desc.sizes[1], (int)desc.sizes[2],
         (int)desc.sizes[3], large[16 * 48 + 24]);
  return 0;
}
