// The stand-in for NVIDIA's driver, as nvcuda.dll. It runs nothing. When the program ends, it says what was
// loaded and launched.
#include <cstdio>
#include <cstring>

#include "cuda/fake_driver.h"

using nnpass::cuda_test::FakeDriver;

// Each export jumps through a pointer, and so needs no list of its parameters.
extern "C" {
#define NNPASS_POINTER(member, symbol) decltype(&(symbol)) stand_in_##member;
NNPASS_CUDA_FUNCTIONS(NNPASS_POINTER)

void never_called() {
#define NNPASS_EXPORT(member, symbol)                           \
  asm(".globl " #symbol "\n" #symbol ": jmp *stand_in_" #member \
      "(%rip)\n.section .drectve\n.ascii \" -export:" #symbol "\"\n.text");
  NNPASS_CUDA_FUNCTIONS(NNPASS_EXPORT)
}
}

namespace {

class StandIn {
 public:
  StandIn() {
#define NNPASS_CONNECT(member, symbol) stand_in_##member = fake_.driver.member;
    NNPASS_CUDA_FUNCTIONS(NNPASS_CONNECT)
    stand_in_device_count = [](int* count) { return *count = 1, CUDA_SUCCESS; };
    stand_in_device_name = [](char* name, int size, CUdevice) {
      return std::snprintf(name, size, "NVIDIA H200"), CUDA_SUCCESS;
    };
    stand_in_device_attribute = [](int* value, CUdevice_attribute attribute, CUdevice device) {
      if (attribute == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) return *value = 132, CUDA_SUCCESS;
      return fake_.driver.device_attribute(value, attribute, device);
    };
    stand_in_memory_allocate = [](CUdeviceptr* address, size_t bytes) {
      *address = next_address_ += CUdeviceptr{1} << 32;
      return fake_.driver.memory_allocate(address, bytes);
    };
    stand_in_module_load = [](CUmodule* module, const void* image) {
      cubins_ += std::memcmp(image, "\177ELF", 4) == 0 ? 1 : 0;
      return fake_.driver.module_load(module, image);
    };
  }
  ~StandIn() {
    std::fprintf(stderr, "nvcuda: %d cubins, %d launches\n", cubins_,
                 static_cast<int>(fake_.launched.size()));
  }

 private:
  static inline FakeDriver fake_;
  static inline CUdeviceptr next_address_ = 0;
  static inline int cubins_ = 0;
};

const StandIn stand_in;

}  // namespace
