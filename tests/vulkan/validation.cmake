# Runs the tests that use Vulkan under the validation layer, and again with no optional feature.

# Of float32 kernels, only reductions use a feature.
add_test(NAME devices_plain_vulkan COMMAND devices_test --gtest_filter=*_f16:*softmax*:*pool*:*one_row*:-*without*)
add_test(NAME vulkan_plain COMMAND vulkan_test)
add_test(NAME api_plain_vulkan COMMAND api_test --gtest_filter=*/vulkan:Adopted.*)
set(plain devices_plain_vulkan vulkan_plain api_plain_vulkan)
set_property(TEST ${plain} APPEND PROPERTY ENVIRONMENT NNPASS_VULKAN_WITHOUT=all NNPASS_TEST_DEVICES=vulkan)

set(validated devices vulkan api ${plain})
if(TARGET renderer)
  add_test(NAME renderer COMMAND renderer ${PROJECT_SOURCE_DIR}/demo/upscale.onnx --check 100 24x14)
  list(APPEND validated renderer)
elseif(DEFINED ENV{CI})
  message(FATAL_ERROR "CI needs the renderer example")
endif()

function(validate_vulkan)
  set_property(TEST ${ARGN} APPEND PROPERTY ENVIRONMENT
    VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation
    VK_LAYER_ENABLES=VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT
    VK_KHRONOS_VALIDATION_VALIDATE_SYNC=true
    VK_KHRONOS_VALIDATION_SYNCVAL_SHADER_ACCESSES_HEURISTIC=true)
  # Old releases of the layer need VK_LAYER_ENABLES, and new ones warn of it, as VALIDATION-SETTINGS.
  set_property(TEST ${ARGN} PROPERTY FAIL_REGULAR_EXPRESSION "Validation (Error|Warning: . ([^V]|V[^A]))")
endfunction()
validate_vulkan(${validated})
