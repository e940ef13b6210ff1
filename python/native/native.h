// nnpass._core: the C API for the Python package, which is its only user. _core.pyi describes each function.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <deque>
#include <set>

#include "nnpass/nnpass.hpp"

namespace nnpass::python {

namespace nb = nanobind;

using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

/// An open device, and which of others' memory it can bind.
struct OpenDevice {
  Device device;
  bool is_cpu = false;
  /// CUDA's number for it, or -1.
  int cuda_index = -1;
};

/// A Python function that C calls. The package keeps it alive, where the garbage collector can see it.
struct Callback {
  nb::handle function;
  /// Its answers have to outlast each call.
  std::set<std::string> answers;
};

struct Options {
  std::shared_ptr<nnpass_options> handle;
  std::deque<Callback> callbacks;
};

/// Another library's array.
struct Foreign {
  nb::ndarray<nb::ro> array;
  TensorDesc desc;

  /// Anything that has DLPack, or a pair of that and an element type that overrides its own.
  static Foreign from(nb::handle exported);
  void* data() const { return const_cast<void*>(array.data()); }
};

nb::tuple to_tuple(const Sizes& sizes);

void add_arrays(nb::module_& module);
void add_frames(nb::module_& module);
void add_graphs(nb::module_& module);
void add_kernels(nb::module_& module);
void add_programs(nb::module_& module);

}  // namespace nnpass::python
