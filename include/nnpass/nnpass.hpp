// nnpass for C++17 and later: a header-only wrapper of nnpass.h, where each function is described.
// Objects are shared handles, so copies refer to the same thing. Failures throw nnpass::Exception.
// Where exceptions are off, or NNPASS_NO_EXCEPTIONS is defined, nnpass::take_error() gives them instead.
#pragma once

#include "nnpass/detail/cuda.hpp"
#include "nnpass/detail/device.hpp"
#include "nnpass/detail/graph.hpp"
#include "nnpass/detail/program.hpp"
#include "nnpass/detail/saved.hpp"
#include "nnpass/detail/tensor.hpp"
