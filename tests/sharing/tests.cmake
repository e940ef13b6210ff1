# Sharing, as far as the machine's drivers go, and Direct3D 11 against doubles.
find_package(OpenGL QUIET COMPONENTS OpenGL EGL)
if(NOT TARGET sharing_test OR NOT TARGET bridge_vulkan OR NOT TARGET renderer_d3d12_gpu)
  if(DEFINED ENV{CI} AND NOT WIN32)
    message(FATAL_ERROR "CI needs the bridges' examples, and Direct3D 12")
  endif()
endif()
if(NOT TARGET sharing_test)
  return()
endif()

target_link_libraries(sharing_test PRIVATE bridge_counting OpenGL::EGL OpenGL::OpenGL)
if(TARGET renderer_d3d12_gpu)
  nnpass_add_folders(sharing_test ${CMAKE_CURRENT_LIST_DIR}/d3d11)
  # That folder has the stand-in for <d3d11_4.h>.
  target_include_directories(sharing_test PRIVATE ${CMAKE_CURRENT_LIST_DIR}/d3d11)
  target_link_libraries(sharing_test PRIVATE renderer_d3d12_gpu)
endif()

set(sharing_tests sharing)
if(TARGET bridge_vulkan)
  add_test(NAME bridge_vulkan COMMAND bridge_vulkan 30 70x9 vulkan)
  add_test(NAME bridge_vulkan_staged COMMAND bridge_vulkan 5 70x9 cpu --allow-staging)
  list(APPEND sharing_tests bridge_vulkan bridge_vulkan_staged)
endif()

# llvmpipe shares only with the lavapipe of its own Mesa, which is the system's.
file(GLOB lavapipe /usr/share/vulkan/icd.d/lvp_icd*.json)
if(lavapipe)
  list(GET lavapipe -1 lavapipe)
  add_test(NAME sharing_one_mesa COMMAND sharing_test --gtest_filter=*OpenGl*/shared)
  add_test(NAME bridge_opengl COMMAND bridge_opengl 30 70x9)
  set_property(TEST sharing_one_mesa bridge_opengl APPEND PROPERTY ENVIRONMENT VK_ICD_FILENAMES=${lavapipe}
               __EGL_VENDOR_LIBRARY_FILENAMES=/usr/share/glvnd/egl_vendor.d/50_mesa.json
               NNPASS_TEST_ONE_DRIVER=1)
  list(APPEND sharing_tests sharing_one_mesa bridge_opengl)
elseif(DEFINED ENV{CI})
  message(FATAL_ERROR "CI needs the system's lavapipe")
endif()
set_property(TEST ${sharing_tests} APPEND PROPERTY ENVIRONMENT VKD3D_DISABLE_EXTENSIONS=VK_EXT_debug_marker GALLIVM_PERF=nopt)
validate_vulkan(${sharing_tests})
