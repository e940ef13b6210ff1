find_package(fmt REQUIRED)
find_package(hwy REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(Threads REQUIRED)
find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

# Everything under the public API. The tests link it directly.
add_library(nnpass_core STATIC)
nnpass_add_folders(nnpass_core base target ir eval ops optimize kernel plan runtime compile backends tune onnx)
nnpass_precompile_headers(nnpass_core <fmt/format.h>)
target_include_directories(nnpass_core PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_include_directories(nnpass_core SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR} ${XXHASH_INCLUDE_DIR})
target_compile_definitions(nnpass_core PRIVATE NNPASS_VERSION="${PROJECT_VERSION}")
target_link_libraries(nnpass_core
  PUBLIC fmt::fmt nlohmann_json::nlohmann_json Threads::Threads
  PRIVATE hwy::hwy ${CMAKE_DL_LIBS})

file(GLOB_RECURSE cuda_headers CONFIGURE_DEPENDS *.cuh)
if(cuda_headers)
  nnpass_embed(nnpass_core cuda_headers ${cuda_headers})
endif()
