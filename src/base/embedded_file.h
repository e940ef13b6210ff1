#pragma once

#include <span>

namespace nnpass {

/// A source file that the build copied into the library (cmake/embed.cmake).
struct EmbeddedFile {
  const char* name;
  const char* text;
};

/// Every `.cuh` file of the project, by its bare name.
std::span<const EmbeddedFile> cuda_headers();
/// Every `.hlsli` file, likewise.
std::span<const EmbeddedFile> hlsl_headers();
/// The files of src/target/profiles.
std::span<const EmbeddedFile> profile_files();

}  // namespace nnpass
