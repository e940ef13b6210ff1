#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>

#include "frontend/io/feedback_option.h"
#include "frontend/io/texture_option.h"
#include "frontend/ops/lower.h"
#include "passes/optimize.h"
#include "plan/options.h"
#include "target/profile_option.h"

namespace nnpass::compile {

using passes::Precision;

/// What the debug layer does: `nan` is `on`, and a search for the first NaN of each run.
enum class Debug : uint8_t { off, on, nan };

struct Extensions;

/// What the option `size` says of one.
struct DeclaredSize {
  /// In order and apart. Both ends of each are multiples of the step.
  std::vector<ir::Interval> parts;
  int64_t step = 1;
  /// The part that is being compiled, if not the whole range.
  std::optional<size_t> part;
};

struct Options {
  /// An empty name stands for the model's only input.
  ops::InputShapes shapes;
  /// By ONNX's name for it, or as INPUT[AXIS]. These outrank `shapes`.
  std::map<std::string, DeclaredSize> sizes;
  /// Set in place of those two for a rung of the ladder.
  std::optional<ops::GivenSizes> rung;
  /// Sizes that are not declared are compiled for ranges.
  bool ladder = true;
  /// Inputs that become constants, and their elements.
  std::map<std::string, std::vector<double>> constants;
  Precision precision = Precision::f32;
  passes::Options optimize;
  plan::Options plan;
  /// In place of the target's own.
  ProfileOption profile;
  Debug debug = Debug::off;
  /// The application's own kernels and operators, if it has any.
  std::shared_ptr<const Extensions> extensions;
  std::vector<io::TextureOption> textures;
  std::vector<io::FeedbackOption> feedback;
  /// Inputs that are bound in place of their defaults.
  std::set<std::string> inputs;
  /// Outputs whose sizes depend on data, and that are given at their largest, beside their sizes.
  std::set<std::string> padded;

  /// Sets one option from text, or throws an Error that says what is wrong with it.
  ///
  ///     shape           [NAME=]1x3x360..1080x640..1920
  ///     size            NAME=1,2..512 | NAME=64..2048:32
  ///     constant        INPUT=NUMBER,...
  ///     precision       f32 | tf32 | f16 | f32@NODE
  ///     layout          NAME=row-major | NAME=channels-last | NAME=any | NAME=STRIDE,STRIDE,...
  ///     texture         PORT=FORMAT[,KEY=VALUE]...
  ///     feedback        INPUT=OUTPUT[,KEY=VALUE]...
  ///     by-value        INPUT
  ///     input           INPUT
  ///     padded          OUTPUT
  ///     seed            NUMBER
  ///     without         OPTIMISATION,... | all
  ///     disable-kernel  KERNEL,...
  ///     priority        KERNEL=0.5
  ///     strict          on | off
  ///     pin             KERNEL[@NODE]
  ///     knob            [KERNEL.]KNOB=VALUE[@NODE]
  ///     max-registers   API=COUNT[@NODE]
  ///     tuning          FILE
  ///     profile         FILE | NAME
  ///     debug           off | on | nan
  Options& set(std::string_view key, std::string_view value);

  /// Sets each of "KEY=VALUE;KEY=VALUE".
  Options& set_all(std::string_view settings);
  /// `set_all` on NNPASS_OPTIONS. Front ends call it last, so that it can change a finished application.
  Options& set_from_environment();
};

/// What `without` takes.
std::span<const std::string_view> optimisation_names();

}  // namespace nnpass::compile
