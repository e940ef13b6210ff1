add_library(renderer_shell STATIC)
file(GLOB sources pictures.cpp shell.cpp)
nnpass_add_sources(renderer_shell ${sources})
target_include_directories(renderer_shell PUBLIC ..)
target_link_libraries(renderer_shell PUBLIC nnpass::nnpass PRIVATE PNG::PNG)

if(NNPASS_HAS_D3D12)
  add_subdirectory(d3d12)
endif()
if(NOT NNPASS_HAS_VULKAN OR NOT Vulkan_FOUND)
  message(STATUS "The Vulkan renderer: left out (it needs the Vulkan back end, Vulkan's loader and glslangValidator)")
  return()
endif()

# Plain Vulkan, which the tests of the API use too.
add_library(renderer_gpu STATIC gpu.cpp)
target_include_directories(renderer_gpu PUBLIC ..)
target_link_libraries(renderer_gpu PUBLIC Vulkan::Vulkan)

add_executable(renderer)
file(GLOB sources main.cpp scene.cpp)
nnpass_add_sources(renderer ${sources})
foreach(stage vert frag)
  add_custom_command(OUTPUT scene_${stage}.h DEPENDS scene.${stage}
    COMMAND Vulkan::glslangValidator -V --quiet --vn scene_${stage} -o scene_${stage}.h
            ${CMAKE_CURRENT_SOURCE_DIR}/scene.${stage})
  list(APPEND shaders scene_${stage}.h)
endforeach()
add_custom_target(renderer_shaders DEPENDS ${shaders})
add_dependencies(renderer renderer_shaders)
target_include_directories(renderer SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(renderer PRIVATE renderer_gpu renderer_shell)
nnpass_set_up_program(renderer)
