#pragma once

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "nnpass/nnpass.hpp"

namespace nnpass::robustness {

class OnEachDevice : public testing::TestWithParam<std::string> {};

/// y = relu(x * {1, 3} - mean(x)), for two elements: it has weights, and two steps with scratch between.
Graph small_graph();
/// small_graph, saved for the device.
std::vector<std::byte> small_saved(const std::string& name, const Device& device);
/// For a program that takes "x" and gives "y".
std::vector<float> run_on(const Device& device, const Program& program, const std::vector<float>& x);

/// NNPASS_ALL_CASES asks for what takes too long for every run.
bool is_thorough();

}  // namespace nnpass::robustness
