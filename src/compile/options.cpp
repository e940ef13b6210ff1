#include "compile/options.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "base/system.h"
#include "frontend/io/feedback.h"
#include "frontend/io/textures.h"
#include "plan/tuning_file.h"
#include "target/apis.h"

namespace nnpass::compile {
namespace {

using Text = std::string_view;

constexpr auto kOptimisations =
    std::to_array<Text>({"constant-folding", "common-subexpressions", "dead-code", "batch-norm", "fusion",
                         "chains", "layouts", "concat-in-place", "scratch-reuse", "branches", "ladder"});

/// In the order of kOptimisations.
std::array<bool*, kOptimisations.size()> switches_of(Options& options) {
  passes::Options& passes = options.optimize;
  plan::Options& plan = options.plan;
  return {&passes.constant_folding,
          &passes.common_subexpressions,
          &passes.dead_code,
          &passes.batch_norm,
          &passes.fusion,
          &plan.chains,
          &plan.layouts,
          &plan.concat_in_place,
          &plan.scratch_reuse,
          &plan.branches,
          &options.ladder};
}

Text trimmed(Text text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
}

std::vector<Text> split(Text text, char separator) {
  std::vector<Text> parts;
  for (size_t end = 0; end != Text::npos; text.remove_prefix(end + 1)) {
    end = text.find(separator);
    parts.push_back(trimmed(text.substr(0, end)));
  }
  return parts;
}

/// At the last '=', since a name from a model may hold one.
std::pair<std::string, Text> name_and_value(Text text, Text form) {
  const size_t equals = text.rfind('=');
  require(equals != Text::npos && equals != 0, "it must be {}", form);
  return {std::string(text.substr(0, equals)), text.substr(equals + 1)};
}

template <class Number>
Number parse_number(Text text) {
  Number number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  require(error != std::errc::result_out_of_range, "{} is out of range", quote(text));
  require(error == std::errc() && end == text.data() + text.size(), "{} is not {}", quote(text),
          std::is_integral_v<Number> ? "a whole number" : "a number");
  return number;
}

size_t position_among(Text word, std::span<const Text> words) {
  const auto found = std::ranges::find(words, word);
  require(found != words.end(), "{} is not one of {}", quote(word), fmt::join(words, ", "));
  return found - words.begin();
}

ir::Interval parse_range(Text text) {
  const size_t dots = text.find("..");
  const auto min = parse_number<int64_t>(text.substr(0, dots));
  const auto max = dots == Text::npos ? min : parse_number<int64_t>(text.substr(dots + 2));
  require(min >= 0, "a size of {} is negative", min);
  require(min <= max, "the range {}..{} is empty", min, max);
  return {min, max};
}

void set_size(Options& options, Text value) {
  const auto [name, text] = name_and_value(value, "NAME=LEAST..MOST, or with a step NAME=LEAST..MOST:STEP");
  const size_t colon = text.find(':');
  DeclaredSize size;
  if (colon != Text::npos) size.step = parse_number<int64_t>(text.substr(colon + 1));
  require(size.step > 0, "the step must be at least 1");
  for (const Text part : split(text.substr(0, colon), ',')) {
    const ir::Interval range = parse_range(part);
    require(range.min % size.step == 0 && range.max % size.step == 0,
            "the ends of {} are not multiples of {}", part, size.step);
    require(size.parts.empty() || size.parts.back().max < range.min, "the parts must rise, and not overlap");
    size.parts.push_back(range);
  }
  options.sizes[name] = std::move(size);
}

void set_constant(Options& options, Text value) {
  const auto [name, text] = name_and_value(value, "INPUT=NUMBER, or INPUT=NUMBER,NUMBER,...");
  std::vector<double> elements;
  for (const Text element : split(text, ','))
    elements.push_back(element == "true" ? 1 : element == "false" ? 0 : parse_number<double>(element));
  options.constants[name] = std::move(elements);
}

void set_shape(Options& options, Text value) {
  const size_t equals = value.rfind('=');
  const Text sizes = value.substr(equals + 1);
  require(sizes.find(',') == Text::npos, "sizes are joined by x, as in 1x3x540x960");
  std::vector<ir::Interval> shape;
  for (const Text extent : sizes == "scalar" ? std::vector<Text>() : split(sizes, 'x'))
    shape.push_back(parse_range(extent));
  options.shapes[std::string(equals == Text::npos ? "" : value.substr(0, equals))] = shape;
}

void set_precision(Options& options, Text value) {
  if (const size_t at = value.find('@'); at != Text::npos) {
    require(value.substr(0, at) == "f32", "a node can only be kept in float32, with f32@NODE");
    const std::string node(value.substr(at + 1));
    options.optimize.float32_nodes.insert(node);
    // The planner tells of each node with settings that it does not meet.
    options.plan.node_schedules.try_emplace(node);
    return;
  }
  options.precision =
      static_cast<Precision>(position_among(value, std::to_array<Text>({"f32", "tf32", "f16"})));
}

void set_layout(Options& options, Text value) {
  using Kind = plan::PortLayout::Kind;
  const auto [name, text] =
      name_and_value(value, "NAME=row-major, NAME=channels-last, NAME=any or NAME=STRIDE,...");
  plan::PortLayout layout = {Kind::strides};
  if (text.find_first_of("-0123456789") == 0) {
    for (const Text stride : split(text, ',')) layout.strides.push_back(parse_number<int64_t>(stride));
  } else {
    constexpr std::array kKinds = {Kind::row_major, Kind::channels_last, Kind::any};
    layout.kind = kKinds.at(position_among(text, std::to_array<Text>({"row-major", "channels-last", "any"})));
  }
  options.plan.port_layouts[name] = layout;
}

void set_texture(Options& options, Text value) {
  const io::TextureOption& texture = options.textures.emplace_back(io::parse_texture(value));
  auto& layouts = options.plan.port_layouts;
  const auto old = layouts.find(texture.port);
  if (old != layouts.end() && old->second.kind != plan::PortLayout::Kind::texture) layouts.erase(old);
  for (const io::StoredTexture& stored : io::stored_textures(texture))
    layouts[stored.name] = {.kind = plan::PortLayout::Kind::texture, .format = stored.format};
}

void set_feedback(Options& options, Text value) {
  io::FeedbackOption feedback = io::parse_feedback(value);
  require(options.plan.fed_by.emplace(feedback.input, feedback.next_name()).second,
          "the input is fed back already");
  options.plan.port_layouts.erase(feedback.input);
  options.feedback.push_back(std::move(feedback));
}

void set_by_value(Options& options, Text value) { options.plan.by_value.emplace(value); }

void set_input(Options& options, Text value) { options.inputs.emplace(value); }

void set_padded(Options& options, Text value) { options.padded.emplace(value); }

void set_seed(Options& options, Text value) { options.plan.seed = parse_number<uint64_t>(value); }

void set_without(Options& options, Text value) {
  for (const Text name :
       value == "all" ? std::vector(kOptimisations.begin(), kOptimisations.end()) : split(value, ',')) {
    *switches_of(options).at(position_among(name, kOptimisations)) = false;
  }
}

void set_disabled(Options& options, Text value) {
  for (const Text name : split(value, ',')) options.plan.disabled_kernels.emplace(name);
}

void set_priority(Options& options, Text value) {
  const auto [kernel, text] = name_and_value(value, "KERNEL=PRIORITY");
  const auto priority = parse_number<double>(text);
  require(!std::isnan(priority), "a priority cannot be NaN");
  options.plan.priorities[kernel] = priority;
}

void set_strict(Options& options, Text value) {
  options.plan.strict = position_among(value, std::to_array<Text>({"off", "on"})) == 1;
}

/// Takes "@NODE" off the value, and gives the schedule that it names.
plan::Schedule& schedule_in(Options& options, Text& value) {
  const size_t at = value.find('@');
  if (at == Text::npos) return options.plan.schedule;
  const std::string node(value.substr(at + 1));
  value = value.substr(0, at);
  return options.plan.node_schedules[node];
}

void set_pin(Options& options, Text value) {
  plan::Schedule& schedule = schedule_in(options, value);
  schedule.pin = value;
}

void set_knob(Options& options, Text value) {
  plan::Schedule& schedule = schedule_in(options, value);
  const auto [knob, text] = name_and_value(value, "KNOB=VALUE");
  schedule.knobs[knob] = parse_number<int64_t>(text);
}

void set_max_registers(Options& options, Text value) {
  plan::Schedule& schedule = schedule_in(options, value);
  const auto [name, text] = name_and_value(value, "API=COUNT, as in cuda=64");
  const Api api = api_named(name);
  const auto cap = parse_number<int>(text);
  require(cap >= 0, "a cap cannot be negative; 0 is no cap");
  require(!traits_of(api).has_register_caps || cap == 0 || (cap >= 24 && cap <= 255),
          "a cap is from 24 to 255, or 0 for none");
  schedule.max_registers[api] = cap;
}

void set_tuning(Options& options, Text value) {
  std::ranges::move(plan::read_tuning_file(std::string(value)), std::back_inserter(options.plan.tuning));
}

void set_profile(Options& options, Text value) {
  options.profile = ProfileOption(read_profile_source(std::string(value)));
}

void set_debug(Options& options, Text value) {
  options.debug = static_cast<Debug>(position_among(value, std::to_array<Text>({"off", "on", "nan"})));
}

struct Setter {
  Text key;
  void (*set)(Options&, Text);
};

constexpr auto kSetters = std::to_array<Setter>({
    {"shape", set_shape},
    {"size", set_size},
    {"constant", set_constant},
    {"precision", set_precision},
    {"layout", set_layout},
    {"texture", set_texture},
    {"feedback", set_feedback},
    {"by-value", set_by_value},
    {"input", set_input},
    {"padded", set_padded},
    {"seed", set_seed},
    {"without", set_without},
    {"disable-kernel", set_disabled},
    {"priority", set_priority},
    {"strict", set_strict},
    {"pin", set_pin},
    {"knob", set_knob},
    {"max-registers", set_max_registers},
    {"tuning", set_tuning},
    {"profile", set_profile},
    {"debug", set_debug},
});

}  // namespace

Options& Options::set(std::string_view key, std::string_view value) {
  std::array<Text, kSetters.size()> keys;
  std::ranges::transform(kSetters, keys.begin(), &Setter::key);
  const Setter& setter = kSetters.at(with_context("option", [&] { return position_among(key, keys); }));
  with_context(fmt::format("{} {}", key, quote(value)), [&] { setter.set(*this, value); });
  return *this;
}

Options& Options::set_all(std::string_view settings) {
  for (const Text setting : split(settings, ';')) {
    if (setting.empty()) continue;
    const size_t equals = setting.find('=');
    require(equals != Text::npos, "option {}: it must be KEY=VALUE", quote(setting));
    set(trimmed(setting.substr(0, equals)), trimmed(setting.substr(equals + 1)));
  }
  return *this;
}

Options& Options::set_from_environment() {
  const auto settings = environment_variable("NNPASS_OPTIONS");
  if (settings) with_context("NNPASS_OPTIONS", [&] { set_all(*settings); });
  return *this;
}

std::span<const std::string_view> optimisation_names() { return kOptimisations; }

}  // namespace nnpass::compile
