#include "plan/tuning_file.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "base/files.h"

namespace nnpass::plan {
namespace {

using TuningJson = nlohmann::json;

constexpr std::string_view kTuningFormat = "nnpass-tuning";
constexpr int64_t kTuningVersion = 1;
constexpr int64_t kMaxTuningValues = 1'000'000;

/// The JSON library's own tree allocates as it is freed, which ends the process if memory has run out.
struct TuningValue {
  enum class Kind : uint8_t { other, whole_number, text, list, object };

  Kind kind = Kind::other;
  int64_t number = 0;
  std::string text;
  std::string key;  ///< If it is in an object.
  std::vector<TuningValue> parts;

  /// Of two with one key, the later counts.
  const TuningValue* find(std::string_view name) const {
    const auto found =
        std::find_if(parts.rbegin(), parts.rend(), [&](const auto& p) { return p.key == name; });
    return found == parts.rend() ? nullptr : &*found;
  }
};

/// Builds that tree from the parser's events.
struct TuningListener {
  using Kind = TuningValue::Kind;

  /// The lists and objects that have not ended, after a list for the file's one value.
  std::vector<TuningValue> unfinished = std::vector<TuningValue>(1);
  std::string next_key;
  int64_t values = 0;

  bool add(TuningValue value) {
    require(++values <= kMaxTuningValues, "it is above the limit of {} values", kMaxTuningValues);
    value.key = std::exchange(next_key, {});
    unfinished.back().parts.push_back(std::move(value));
    return true;
  }
  bool start(Kind kind) {
    require(unfinished.size() <= 16, "it is not a tuning file: it nests too deeply");
    unfinished.push_back({.kind = kind, .key = std::exchange(next_key, {})});
    return true;
  }

  bool start_object(size_t /*size*/) { return start(Kind::object); }
  bool start_array(size_t /*size*/) { return start(Kind::list); }
  bool end_object() {
    TuningValue value = std::move(unfinished.back());
    unfinished.pop_back();
    next_key = std::move(value.key);
    return add(std::move(value));
  }
  bool end_array() { return end_object(); }
  bool key(std::string& value) {
    next_key = value;
    return true;
  }
  bool null() { return add({}); }
  bool boolean(bool /*value*/) { return add({}); }
  bool number_integer(int64_t value) { return add({Kind::whole_number, value}); }
  bool number_unsigned(uint64_t value) {
    return value <= INT64_MAX ? number_integer(static_cast<int64_t>(value)) : add({});
  }
  bool number_float(double /*value*/, const std::string& /*text*/) { return add({}); }
  bool string(std::string& value) { return add({.kind = Kind::text, .text = value}); }
  bool binary(TuningJson::binary_t& /*value*/) { return add({}); }

  static bool parse_error(size_t /*at*/, const std::string& /*token*/, const TuningJson::exception& error) {
    // What follows the library's own code is the line and the cause, and then a piece of the file.
    std::string_view cause = error.what();
    cause.remove_prefix(cause.find("] ") + 2);
    fail(Fault::invalid, "it is not JSON in UTF-8: {}", cause.substr(0, cause.find("; last read")));
  }
};

TuningValue parse_json(std::string_view text) {
  require(text.find("\n<<<<<<< ") == std::string_view::npos,
          "it has the marks of a merge conflict; keep the entries of both sides, with commas between");
  TuningListener listener;
  TuningJson::sax_parse(text, &listener, TuningJson::input_format_t::json, true, true);
  return std::move(listener.unfinished.at(0).parts.at(0));
}

const TuningValue& member_of(const TuningValue& object, const char* key) {
  const TuningValue* member = object.find(key);
  if (member == nullptr) fail(Fault::invalid, "it has no \"{}\"", key);
  return *member;
}

std::string text_member(const TuningValue& object, const char* key) {
  const TuningValue& member = member_of(object, key);
  require(member.kind == TuningValue::Kind::text, "\"{}\" must be text", key);
  return member.text;
}

int64_t whole_number_in(const TuningValue& member) {
  require(member.kind == TuningValue::Kind::whole_number, "{} must be a whole number", quote(member.key));
  return member.number;
}

TuningEntry entry_from(const TuningValue& json) {
  require(json.kind == TuningValue::Kind::object, "it must be an object");
  TuningEntry entry = {text_member(json, "device"), text_member(json, "problem"), text_member(json, "kernel"),
                       text_member(json, "kernel_version")};
  if (const TuningValue* knobs = json.find("knobs")) {
    require(knobs->kind == TuningValue::Kind::object, "\"knobs\" must be an object");
    for (const TuningValue& knob : knobs->parts) entry.knobs[knob.key] = whole_number_in(knob);
  }
  if (const TuningValue* registers = json.find("max_registers")) {
    const int64_t cap = whole_number_in(*registers);
    require(cap == 0 || (cap >= 24 && cap <= 255), "\"max_registers\" is from 24 to 255, or 0 for none");
    entry.max_registers = static_cast<int>(cap);
  }
  return entry;
}

std::string json_string(const std::string& text) {
  return TuningJson(text).dump(-1, ' ', false, TuningJson::error_handler_t::replace);
}

}  // namespace

std::vector<TuningEntry> parse_tuning(std::string_view text) {
  const TuningValue json = parse_json(text);
  const TuningValue* format = json.find("format");
  require(format != nullptr && format->text == kTuningFormat,
          "it is not a tuning file: \"format\" must be \"{}\"", kTuningFormat);
  const int64_t version = whole_number_in(member_of(json, "version"));
  if (version < 1 || version > kTuningVersion) {
    fail(Fault::unsupported, "it has version {}, and this release of nnpass reads version {}", version,
         kTuningVersion);
  }
  const TuningValue& listed = member_of(json, "entries");
  require(listed.kind == TuningValue::Kind::list, "\"entries\" must be a list");
  std::vector<TuningEntry> entries;
  for (const TuningValue& entry : listed.parts) {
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
    std::string knobs;
    for (const auto& [name, value] : entry->knobs)
      knobs += fmt::format("{}{}:{}", knobs.empty() ? "" : ",", json_string(name), value);
    lines += lines.empty() ? "\n    " : ",\n    ";
    lines += fmt::format(R"({{"device":{},"problem":{},"kernel":{},"kernel_version":{},)",
                         json_string(entry->device), json_string(entry->problem), json_string(entry->kernel),
                         json_string(entry->kernel_version));
    lines += fmt::format(R"("knobs":{{{}}},"max_registers":{}}})", knobs, entry->max_registers);
  }
  return fmt::format("{{\n  \"format\": \"{}\",\n  \"version\": {},\n  \"entries\": [{}\n  ]\n}}\n",
                     kTuningFormat, kTuningVersion, lines);
}

}  // namespace nnpass::plan
