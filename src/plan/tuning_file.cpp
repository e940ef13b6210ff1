#include "plan/tuning_file.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"

namespace nnpass::plan {
namespace {

using TuningJson = nlohmann::json;

constexpr std::string_view kTuningFormat = "nnpass-tuning";
constexpr int64_t kTuningVersion = 1;

const TuningJson& member_of(const TuningJson& object, const char* key) {
  require(object.contains(key), "it has no \"{}\"", key);
  return object.at(key);
}

std::string text_member(const TuningJson& object, const char* key) {
  require(member_of(object, key).is_string(), "\"{}\" must be text", key);
  return object.at(key).get<std::string>();
}

int64_t whole_number_in(const TuningJson& value, std::string_view what) {
  const bool fits = value.is_number_integer() && !(value.is_number_unsigned() && value.get<int64_t>() < 0);
  require(fits, "{} must be a whole number", quote(what));
  return value.get<int64_t>();
}

TuningEntry entry_from(const TuningJson& json) {
  require(json.is_object(), "it must be an object");
  TuningEntry entry = {text_member(json, "device"), text_member(json, "problem"), text_member(json, "kernel"),
                       text_member(json, "kernel_version")};
  if (json.contains("knobs")) {
    require(json.at("knobs").is_object(), "\"knobs\" must be an object");
    for (const auto& knob : json.at("knobs").items()) {
      entry.knobs[knob.key()] = whole_number_in(knob.value(), knob.key());
    }
  }
  if (json.contains("max_registers")) {
    const int64_t cap = whole_number_in(json.at("max_registers"), "max_registers");
    require(cap == 0 || (cap >= 24 && cap <= 255), "\"max_registers\" is from 24 to 255, or 0 for none");
    entry.max_registers = static_cast<int>(cap);
  }
  return entry;
}

/// Stops a parse that goes too deep. The library's own callback for that takes quadratic time.
struct DepthCheck {
  int depth = 0;

  bool start_object(size_t /*size*/) {
    require(++depth <= 16, "it is not a tuning file: it nests too deeply");
    return true;
  }
  bool start_array(size_t size) { return start_object(size); }
  bool end_object() { return depth-- > 0; }
  bool end_array() { return end_object(); }

  static bool null() { return true; }
  static bool boolean(bool /*value*/) { return true; }
  static bool number_integer(int64_t /*value*/) { return true; }
  static bool number_unsigned(uint64_t /*value*/) { return true; }
  static bool number_float(double /*value*/, const std::string& /*text*/) { return true; }
  static bool string(std::string& /*value*/) { return true; }
  static bool binary(TuningJson::binary_t& /*value*/) { return true; }
  static bool key(std::string& /*value*/) { return true; }
  static bool parse_error(size_t /*at*/, const std::string& /*token*/,
                          const TuningJson::exception& /*error*/) {
    return false;
  }
};

TuningJson parse_json(std::string_view text) {
  require(text.find("\n<<<<<<< ") == std::string_view::npos,
          "it has the marks of a merge conflict; keep the entries of both sides, with commas between");
  try {
    DepthCheck check;
    TuningJson::sax_parse(text, &check, TuningJson::input_format_t::json, true, true);
    return TuningJson::parse(text, nullptr, true, true);
  } catch (const TuningJson::exception& error) {
    // What follows the library's own code is the line and the cause, and then a piece of the file.
    std::string_view cause = error.what();
    cause.remove_prefix(cause.find("] ") + 2);
    fail(Fault::invalid, "it is not JSON in UTF-8: {}", cause.substr(0, cause.find("; last read")));
  }
}

}  // namespace

std::vector<TuningEntry> parse_tuning(std::string_view text) {
  const TuningJson json = parse_json(text);
  require(json.is_object() && json.value("format", TuningJson()) == kTuningFormat,
          "it is not a tuning file: \"format\" must be \"{}\"", kTuningFormat);
  const int64_t version = whole_number_in(member_of(json, "version"), "version");
  if (version < 1 || version > kTuningVersion) {
    fail(Fault::unsupported, "it has version {}, and this release of nnpass reads version {}", version,
         kTuningVersion);
  }
  require(member_of(json, "entries").is_array(), "\"entries\" must be a list");
  std::vector<TuningEntry> entries;
  for (const TuningJson& entry : json.at("entries")) {
    entries.push_back(
        with_context(fmt::format("entry {}", entries.size() + 1), [&] { return entry_from(entry); }));
  }
  return entries;
}

std::vector<TuningEntry> read_tuning_file(const std::string& path) {
  constexpr int64_t kMaxFileBytes = 16 << 20;
  const Bytes content = read_file(path, kMaxFileBytes);
  return parse_tuning({content.as<char>().data(), content.size()});
}

std::string format_tuning(std::span<const TuningEntry> entries) {
  std::map<std::pair<std::string, std::string>, const TuningEntry*> latest;
  for (const TuningEntry& entry : entries) latest[{entry.device, entry.problem}] = &entry;

  std::string lines;
  for (const auto& [key, entry] : latest) {
    const nlohmann::ordered_json json = {{"device", entry->device}, {"problem", entry->problem},
                                         {"kernel", entry->kernel}, {"kernel_version", entry->kernel_version},
                                         {"knobs", entry->knobs},   {"max_registers", entry->max_registers}};
    lines += lines.empty() ? "\n    " : ",\n    ";
    lines += json.dump(-1, ' ', false, TuningJson::error_handler_t::replace);
  }
  return fmt::format("{{\n  \"format\": \"{}\",\n  \"version\": {},\n  \"entries\": [{}\n  ]\n}}\n",
                     kTuningFormat, kTuningVersion, lines);
}

}  // namespace nnpass::plan
