find_package(PNG REQUIRED)

# Plain Vulkan, which the tests of the API use too.
add_library(renderer_gpu STATIC gpu.cpp)
target_include_directories(renderer_gpu PUBLIC ..)
target_link_libraries(renderer_gpu PUBLIC Vulkan::Vulkan)

add_executable(renderer)
file(GLOB sources main.cpp pictures.cpp scene.cpp)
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
target_link_libraries(renderer PRIVATE nnpass::nnpass renderer_gpu PNG::PNG)
