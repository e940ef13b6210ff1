# Runs tests on Direct3D, through vkd3d and under Vulkan's validation. Only these are given an HLSL compiler, so
# no others see the device.
find_program(NNPASS_HLSL_COMPILER compile PATHS ${PROJECT_SOURCE_DIR}/.hlsl NO_DEFAULT_PATH)
if(TARGET d3d12_test)
  target_link_libraries(d3d12_test PRIVATE nnpass renderer_d3d12_gpu)
  # The wrapper reuses some of the library's own names.
  set_source_files_properties(d3d12/recording_test.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endif()
if(NOT TARGET d3d12_test OR NOT NNPASS_HLSL_COMPILER OR NOT NNPASS_HAS_VULKAN)
  if(DEFINED ENV{CI})
    message(FATAL_ERROR "CI needs the Direct3D back end, its example and an HLSL compiler")
  endif()
  return()
endif()

set(model ${PROJECT_SOURCE_DIR}/demo/upscale.onnx)
set(small ${model} --device d3d12 --precision f16 --shape 1x3x14x24)
add_test(NAME d3d12_devices COMMAND devices_test)
add_test(NAME d3d12_arithmetic COMMAND vulkan_test --gtest_filter=Arithmetic.*:*SplitsDispatches*)
add_test(NAME d3d12_api COMMAND api_test --gtest_filter=*/d3d12)
add_test(NAME d3d12_renderer COMMAND renderer_d3d12 ${model} --check 10 24x14)
add_test(NAME d3d12_profile COMMAND nnpass_cli explain ${small} --profile)
add_test(NAME d3d12_tune COMMAND nnpass_cli tune ${small} --budget 2 -o d3d12_tuning.json)
set(on_d3d12 d3d12 d3d12_devices d3d12_arithmetic d3d12_api d3d12_renderer d3d12_profile d3d12_tune)

find_program(NNPASS_PYTEST pytest PATHS ${PROJECT_SOURCE_DIR}/.venv/bin NO_DEFAULT_PATH)
if(NNPASS_PYTEST)
  # Validation reports on the standard output, which pytest must leave alone.
  add_test(NAME d3d12_node_cases WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
           COMMAND ${NNPASS_PYTEST} --quiet --capture=no tests/python/test_node_cases.py::test_node_cases)
  # It takes the longest, so it starts first.
  set_tests_properties(d3d12_node_cases PROPERTIES COST 1000 ENVIRONMENT "NNPASS=$<TARGET_FILE:nnpass_cli>")
  list(APPEND on_d3d12 d3d12_node_cases)
elseif(DEFINED ENV{CI})
  message(FATAL_ERROR "CI needs pytest in .venv")
endif()

# vkd3d 1.2 would switch that extension on without the one that it depends on. Lavapipe compiles narrower vectors
# sooner, and these kernels use no subgroups. Mesa's cache does not tell the widths apart. Debian 13's vkd3d
# asks for an executable stack, which its C library grants only at a program's start.
set_property(TEST ${on_d3d12} APPEND PROPERTY ENVIRONMENT NNPASS_HLSL_COMPILER=${NNPASS_HLSL_COMPILER}
             NNPASS_TEST_DEVICES=d3d12 VKD3D_DISABLE_EXTENSIONS=VK_EXT_debug_marker GALLIVM_PERF=nopt
             LP_NATIVE_VECTOR_WIDTH=128 MESA_SHADER_CACHE_DIR=${PROJECT_BINARY_DIR}/narrow-shaders
             GLIBC_TUNABLES=glibc.rtld.execstack=2)
validate_vulkan(${on_d3d12})
