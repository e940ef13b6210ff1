# The simulator compiles kernels while a test runs, and relies on how GCC instruments them.
find_program(NNPASS_SIMULATOR_COMPILER g++ REQUIRED)

add_library(nnpass_cuda_simulator STATIC)
nnpass_add_folders(nnpass_cuda_simulator ${CMAKE_CURRENT_SOURCE_DIR})
file(GLOB stand_ins CONFIGURE_DEPENDS stand_ins/*)
nnpass_embed(nnpass_cuda_simulator cuda_stand_ins ${stand_ins})
target_compile_definitions(nnpass_cuda_simulator PRIVATE NNPASS_SIMULATOR_COMPILER="${NNPASS_SIMULATOR_COMPILER}")
target_compile_options(nnpass_cuda_simulator PRIVATE -O2)
target_link_libraries(nnpass_cuda_simulator PRIVATE nnpass_test_support)
