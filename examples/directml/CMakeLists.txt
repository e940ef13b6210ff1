# Of the renderer, it takes only the parts that are plain Direct3D.
add_executable(directml_graph)
nnpass_add_sources(directml_graph ${CMAKE_CURRENT_SOURCE_DIR}/main.cpp ${PROJECT_SOURCE_DIR}/examples/renderer/d3d12/scene.cpp)
target_include_directories(directml_graph SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/examples/renderer/d3d12)
target_link_libraries(directml_graph PRIVATE nnpass::directml renderer_d3d12_gpu)
