# The CUDA sources become strings, each named after its file.
set(sources "")
foreach(name conv_general conv_tensor_cores soft_shrink)
  file(READ ${name}.cu text)
  string(APPEND sources "constexpr const char* ${name}_cu = R\"cuda(${text})cuda\";\n")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${name}.cu)
endforeach()
file(CONFIGURE OUTPUT cuda_sources.h CONTENT "#pragma once\n@sources@" @ONLY)

add_library(example_kernels MODULE)
file(GLOB plugin_sources convolutions.cpp plugin.cpp soft_shrink.cpp)
nnpass_add_sources(example_kernels ${plugin_sources})
target_include_directories(example_kernels SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(example_kernels PRIVATE nnpass::nnpass)

if(TARGET Vulkan::glslangValidator)
  add_custom_command(OUTPUT soft_shrink_spirv.h DEPENDS soft_shrink.comp
    COMMAND Vulkan::glslangValidator -V --quiet --vn soft_shrink_spirv -o soft_shrink_spirv.h
            ${CMAKE_CURRENT_SOURCE_DIR}/soft_shrink.comp)
  add_custom_target(example_kernels_shader DEPENDS soft_shrink_spirv.h)
  add_dependencies(example_kernels example_kernels_shader)
  target_compile_definitions(example_kernels PRIVATE EXAMPLE_HAS_SPIRV)
endif()

add_executable(fallback fallback.cpp)
add_dependencies(fallback example_kernels)
target_compile_definitions(fallback PRIVATE EXAMPLE_PLUGIN="$<TARGET_FILE:example_kernels>")
target_link_libraries(fallback PRIVATE nnpass::nnpass)
