// The only file that includes CLI11, which is slow to compile.
#include "apps/cli/arguments.h"

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cmath>

#include "apps/cli/commands/commands.h"
#include "base/error.h"

namespace nnpass::cli {
namespace {

using Words = std::vector<std::string>;

/// An option that may be repeated, and takes one word each time.
CLI::Option* add_repeated(CLI::App& command, const std::string& flags, const std::string& value_name,
                          const std::string& help, const std::function<void(const std::string&)>& take) {
  const auto take_all = [take](const Words& words) {
    std::for_each(words.begin(), words.end(), take);
    return true;
  };
  return command.add_option(flags, take_all, help)->type_name(value_name)->take_all();
}

CLI::Option* add_setting(CLI::App& command, Settings& settings, const std::string& key,
                         const std::string& value_name, const std::string& help) {
  return add_repeated(command, "--" + key, value_name, help,
                      [&settings, key](const std::string& value) { settings.emplace_back(key, value); });
}

/// Shown in the help as "a|b".
void allow_only(CLI::Option* option, const Words& choices) {
  option->type_name(fmt::format("{}", fmt::join(choices, "|")))
      ->check(CLI::IsMember(choices).description(""));
}

void add_node_setting(CLI::App& command, Arguments& arguments, const std::string& key,
                      const std::string& value_name, const std::string& help) {
  add_repeated(command, "--" + key, value_name, help, [&arguments, key](const std::string& value) {
    if (arguments.nodes.empty()) arguments.compile_settings.emplace_back(key, value);
    for (const std::string& node : arguments.nodes) {
      arguments.compile_settings.emplace_back(key, fmt::format("{}@{}", value, node));
    }
  });
}

void add_model_options(CLI::App& command, Arguments& arguments) {
  command.add_option("MODEL", arguments.model, "An ONNX file, or a saved program (.nnp)")
      ->required()
      ->type_name("");
  add_repeated(command, "-i,--input", "[NAME=]FILE", "A .npy, .pb, PNG or JPEG file for an input",
               [&](const std::string& file) { arguments.inputs.push_back(file); });
  command
      .add_option("--device", arguments.device,
                  "cpu, cuda, vulkan or d3d12, with :N for a number; default: the best")
      ->type_name("API[:N]");
  add_setting(command, arguments.device_settings, "threads", "N", "CPU threads; default: one for each core")
      ->check(CLI::Range(0, 1024).description(""));

  Settings& settings = arguments.compile_settings;
  add_setting(command, settings, "shape", "[NAME=]SIZES", "Sizes or ranges, such as 1x3x360..1080x640..1920");
  add_setting(command, settings, "size", "NAME=RANGE",
              "A size by its name: 64..2048:32 with a step, 1,2..512 in parts");
  add_setting(command, settings, "constant", "INPUT=NUMBER,...", "Fix an input to a constant");
  const CLI::Validator for_a_node(
      [](const std::string& word) { return word.starts_with("f32@") ? "" : "it is not f32@NODE"; }, "");
  add_setting(command, settings, "precision", "f32|tf32|f16|f32@NODE", "What float32 work may be rounded to")
      ->check((CLI::IsMember({"f32", "tf32", "f16"}) | for_a_node).description(""));
  add_setting(command, settings, "without", "NAME,...", "Switch optimisations off, or \"all\" of them");
  add_setting(command, settings, "disable-kernel", "KERNEL,...", "Leave these kernels out");
  add_setting(command, settings, "priority", "KERNEL=NUMBER", "Re-rank a kernel; lower wins");
  add_setting(command, settings, "plugin", "LIBRARY", "Load custom kernels and operators");
  add_setting(command, settings, "tuning", "FILE", "Use what `nnpass tune` found");
  // Options apply in the order that they are declared, so the nodes are known before those that need them.
  add_repeated(command, "--node", "NAME", "Apply the next three to this node's kernels alone",
               [&](const std::string& name) { arguments.nodes.push_back(name); });
  add_node_setting(command, arguments, "pin", "KERNEL", "Ask this kernel first");
  add_node_setting(command, arguments, "knob", "KNOB=VALUE", "Set a kernel's knob");
  add_node_setting(command, arguments, "max-registers", "API=COUNT", "Cap the registers of each thread");
  add_repeated(command, "-O,--option", "KEY=VALUE", "Any compile option, such as strict=on",
               [&](const std::string& word) {
                 const size_t equals = word.find('=');
                 if (equals == std::string::npos)
                   throw CLI::ValidationError("--option", "it takes KEY=VALUE");
                 settings.emplace_back(word.substr(0, equals), word.substr(equals + 1));
               });
}

/// `take` gets the numbers between the commas.
CLI::Option* add_numbers(CLI::App& command, const std::string& flag, const std::string& help,
                         bool may_be_zero, const std::function<void(const std::vector<double>&)>& take) {
  return add_repeated(command, flag, "X[,X,X]", help, [=](const std::string& word) {
    std::vector<double> numbers;
    std::istringstream rest(word + ",");
    for (std::string part; std::getline(rest, part, ',');) {
      char* end = nullptr;
      numbers.push_back(std::strtod(part.c_str(), &end));
      if (part.empty() || *end != '\0' || !std::isfinite(numbers.back()) ||
          (numbers.back() == 0 && !may_be_zero)) {
        throw CLI::ValidationError(flag,
                                   quote(part) + (may_be_zero ? " is no number" : " is zero, or no number"));
      }
    }
    take(numbers);
  });
}

/// Options apply in the order that they are declared here, so those for outputs outrank those for both.
void add_picture_options(CLI::App& command, Arguments& arguments) {
  PictureOptions& in = arguments.input_pictures;
  PictureOptions& out = arguments.output_pictures;
  command.option_defaults()->group(
      "Pictures (the model sees (pixel - mean) * scale; outputs are turned back)");
  add_numbers(command, "--mean", "One value, or one for each channel; default: 0", true,
              [&](const auto& numbers) { in.mean = out.mean = numbers; });
  auto* scale = add_numbers(command, "--scale", "Default: 1, for pixels from 0 to 1", false,
                            [&](const auto& numbers) { in.scale = out.scale = numbers; });
  add_numbers(command, "--std", "The same as a scale of 1 / X", false, [&](std::vector<double> numbers) {
    for (double& number : numbers) number = 1 / number;
    in.scale = out.scale = numbers;
  })->excludes(scale);
  add_numbers(command, "--output-mean", "For outputs, if it differs", true,
              [&](const auto& numbers) { out.mean = numbers; });
  add_numbers(command, "--output-scale", "For outputs, if it differs", false,
              [&](const auto& numbers) { out.scale = numbers; });
  allow_only(add_repeated(command, "--channel-order", "", "The model's order of colours; default: rgb",
                          [&](const std::string& order) { in.bgr = out.bgr = order == "bgr"; }),
             {"rgb", "bgr"});
  allow_only(add_repeated(
                 command, "--picture-layout", "", "The model's layout; default: as its shape suggests",
                 [&](const std::string& layout) { in.channels_last = out.channels_last = layout == "nhwc"; }),
             {"nchw", "nhwc"});
}

void add_output_option(CLI::App& command, Arguments& arguments) {
  add_repeated(command, "-o,--output", "[NAME=]FILE", "A .npy, .pb, .png or .jpg file for an output",
               [&](const std::string& file) { arguments.outputs.push_back(file); });
}

void add_run_options(CLI::App& command, Arguments& arguments) {
  auto* batch = command.add_option("--batch", arguments.batch, "For a folder: the pictures in each run")
                    ->type_name("N")
                    ->check(CLI::Range(1, 65536).description(""));
  auto* format = command.add_option("--output-format", arguments.output_format,
                                    "For a folder; default: png for pictures, else npy");
  allow_only(format, {"png", "jpg", "npy", "pb"});
  auto* tile = command.add_option("--tile", arguments.tile, "Run a picture in squares of this side")
                   ->type_name("PIXELS")
                   ->check(CLI::Range(64, 16384).description(""))
                   ->excludes(batch)
                   ->needs("--output");
  add_repeated(command, "--overlap", "PIXELS",
               "How much of a tile's edge is dropped; default: what the model needs",
               [&](const std::string& word) { arguments.overlap = std::strtoll(word.c_str(), nullptr, 10); })
      ->check(CLI::Range(0, 8192).description(""))
      ->needs(tile);
  add_repeated(command, "--video", "WIDTHxHEIGHT", "Raw frames of this size, from stdin to stdout",
               [&](const std::string& word) {
                 std::istringstream text(word);
                 char between = 0;
                 text >> arguments.frame_width >> between >> arguments.frame_height;
                 const auto [least, most] = std::minmax(arguments.frame_width, arguments.frame_height);
                 if (text.fail() || !text.eof() || between != 'x' || least < 1 || most > 16384)
                   throw CLI::ValidationError("--video",
                                              "it takes a size up to 16384x16384, such as 1280x720");
               })
      ->excludes(batch, format, tile);
}

void add_explain_options(CLI::App& command, Arguments& arguments) {
  auto* profile = command.add_flag("--profile", arguments.profile, "Run it, and give each kernel's time");
  command.add_option("--target", arguments.target, "Plan for a device that is not here, such as cuda:sm_90a")
      ->type_name("API:ARCHITECTURE")
      ->excludes(profile)
      ->excludes("--device");
  command.add_option("--dump", arguments.dump_folder, "Write the plan and each kernel's code")
      ->type_name("DIR");
  allow_only(
      command.add_option("--format", arguments.format, "A trace is for Perfetto, and implies --profile")
          ->excludes("--json"),
      {"table", "json", "graphviz", "trace"});
  command.add_flag("--quick", arguments.quick, "Leave out registers, occupancy and the roofline");
}

void add_compile_options(CLI::App& command, Arguments& arguments) {
  command.add_option("-o,--output", arguments.saved_file, "The saved program to write")
      ->required()
      ->type_name("FILE.nnp");
  add_repeated(command, "--target", "API:ARCHITECTURE",
               "Such as cuda:sm_90a, for any number of them; default: the device",
               [&](const std::string& name) { arguments.targets.push_back(name); });
}

void add_tune_options(CLI::App& command, Arguments& arguments) {
  command.add_option("-o,--output", arguments.tuning_file, "The tuning file to make, or to add to")
      ->required()
      ->type_name("FILE");
  add_setting(command, arguments.compile_settings, "budget", "SECONDS", "How long to search; default: 60");
}

void add_calibrate_options(CLI::App& command, Arguments& arguments) {
  command.add_option("-o,--output", arguments.profile_file, "The profile to make, or to add to")
      ->required()
      ->type_name("FILE");
  auto* device = command.add_option("--device", arguments.device, "Default: the best")->type_name("API[:N]");
  add_setting(command, arguments.device_settings, "threads", "N", "CPU threads; default: one for each core");
  add_setting(command, arguments.compile_settings, "budget", "SECONDS", "How long to measure; default: 300");
  auto* timings =
      add_setting(command, arguments.compile_settings, "timings", "FILE", "Keep the measured times here");
  command.add_option("--target", arguments.target, "Measure nothing, and fit to the times in --timings")
      ->type_name("API:ARCHITECTURE")
      ->needs(timings)
      ->excludes(device);
}

void add_check_options(CLI::App& command, Arguments& arguments) {
  add_setting(command, arguments.compile_settings, "plugin", "LIBRARY", "The kernels to check")->required();
  command.add_option("--device", arguments.device, "Default: the best device of each API")
      ->type_name("API[:N]");
  allow_only(add_setting(command, arguments.compile_settings, "precision", "", "Lets kernels use TF32"),
             {"f32", "tf32"});
}

void add_commands(CLI::App& app, Arguments& arguments) {
  const auto add = [&](const char* name, const char* help, void (*function)(const Arguments&)) -> CLI::App& {
    return *app.add_subcommand(name, help)->callback([&arguments, function] {
      arguments.command = function;
    });
  };
  CLI::App& devices = add("devices", "List the devices, best first", devices_command);
  CLI::App& run = add("run", "Run a model on files", run_command);
  CLI::App& bench = add("bench", "Time a model; inputs that are not given are random", bench_command);
  CLI::App& explain = add("explain", "Show the kernel that each group of nodes gets", explain_command);
  CLI::App& compile =
      add("compile", "Save a program that loads quickly, and with no compiler", compile_command);
  CLI::App& tune = add("tune", "Search for the fastest kernels, knobs and register caps", tune_command);
  CLI::App& precision = add("precision", "Find the nodes that overflow or drift in float16, on sample inputs",
                            precision_command);
  CLI::App& calibrate = add("calibrate", "Measure a device, and write its profile", calibrate_command);
  CLI::App& check = add("check", "Test a plug-in's kernels on random nodes", check_command);

  for (CLI::App* command : {&run, &bench, &explain, &compile, &tune, &precision})
    add_model_options(*command, arguments);
  for (CLI::App* command : {&run, &bench}) add_output_option(*command, arguments);
  for (CLI::App* command : {&devices, &bench, &explain, &tune, &precision, &calibrate, &check})
    command->add_flag("--json", arguments.json, "Print JSON");
  add_run_options(run, arguments);
  add_explain_options(explain, arguments);
  add_compile_options(compile, arguments);
  add_tune_options(tune, arguments);
  add_calibrate_options(calibrate, arguments);
  add_check_options(check, arguments);
  precision
      .add_option("--tolerance", arguments.tolerance, "An output's largest relative error; default: 0.005")
      ->type_name("ERROR")
      ->check(CLI::Range(0.0, 1.0).description(""));
  add_repeated(bench, "--against", "MODEL|KEY=VALUE", "Compare with another model, device or compile option",
               [&](const std::string& word) { arguments.against.push_back(word); });
  bench
      .add_option("--slice-us", arguments.slice_microseconds,
                  "Also cut a run into slices of this long, and time each")
      ->type_name("MICROSECONDS")
      ->check(CLI::Range(1e-3, 1e12).description(""))
      ->excludes("--against");
  for (CLI::App* command : {&run, &bench, &explain, &compile, &tune, &precision})
    add_picture_options(*command, arguments);
}

/// CLI11 would list a misspelt command among unexpected arguments.
void require_command(CLI::App& app, std::string_view first_word) {
  Words names;
  for (const CLI::App* command : app.get_subcommands(nullptr)) names.push_back(command->get_name());
  if (std::find(names.begin(), names.end(), first_word) != names.end()) return;
  const std::string fault = first_word.empty() ? "a command is needed" : quote(first_word) + " is no command";
  throw CLI::ValidationError(fmt::format("{}: use one of {}", fault, fmt::join(names, ", ")));
}

}  // namespace

std::variant<Arguments, ExitCode> parse_arguments(int count, const char* const* words) {
  Arguments arguments;
  CLI::App app("Runs neural networks on a GPU or the CPU.", "nnpass");
  app.set_version_flag("--version", "nnpass " + version());
  app.require_subcommand(0, 1);
  app.get_formatter()->column_width(36);
  app.failure_message([](const CLI::App*, const CLI::Error& error) {
    return fmt::format("nnpass: {} (see --help)\n", error.what());
  });
  add_commands(app, arguments);
  try {
    if (count > 1 && words[1][0] != '-') require_command(app, words[1]);
    app.parse(count, words);
    if (arguments.command == nullptr) require_command(app, "");
    const auto is_for_a_node = [](const auto& setting) {
      return setting.first != "precision" && setting.second.find('@') != std::string::npos;
    };
    if (!arguments.nodes.empty() && std::ranges::none_of(arguments.compile_settings, is_for_a_node))
      throw CLI::ValidationError("--node", "it needs --pin, --knob or --max-registers");
    if (arguments.format == "trace" && !arguments.target.empty())
      throw CLI::ValidationError("--format trace", "it runs the model, and so excludes --target");
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? kDone : kBadUsage;
  }
  return arguments;
}

}  // namespace nnpass::cli
