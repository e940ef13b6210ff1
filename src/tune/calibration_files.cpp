#include "tune/calibration_files.h"

#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"
#include "base/json.h"
#include "base/system.h"
#include "target/apis.h"
#include "target/profile.h"
#include "target/profile_option.h"

namespace nnpass::tune {
namespace {

using Document = nlohmann::ordered_json;

constexpr const char* kProfileFormat = "nnpass-profile";
constexpr const char* kTimingsFormat = "nnpass-timings";

bool has_content(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::exists(native_path(path), ignored) &&
         !std::filesystem::is_empty(native_path(path), ignored);
}

std::string checked_text(const std::string& path, const char* format) {
  constexpr int64_t kMaxFileBytes = 16 << 20;
  const Bytes content = read_file(path, kMaxFileBytes);
  std::string text(content.as<char>().data(), content.size());
  with_context(quote(path), [&] {
    require_format(parse_json(text), format, 1, format == kProfileFormat ? "a profile" : "a file of timings");
  });
  return text;
}

Document existing_or_new(const std::string& path, const char* format) {
  if (!has_content(path)) return {{"format", format}, {"version", 1}};
  return Document::parse(checked_text(path, format), nullptr, true, true);
}

void save_document(const std::string& path, const Document& document) {
  const std::string text = document.dump(2) + "\n";
  write_file(path, std::as_bytes(std::span(text)));
}

void check_writable(const std::string& path, const Document& document) {
  if (has_content(path)) return;
  save_document(path, document);
  std::filesystem::remove(native_path(path));
}

ProfileOption loaded_profile(const std::string& path, const Document& profile) {
  return with_context(quote(path), [&] { return ProfileOption({path, profile.dump()}); });
}

std::map<std::string, double> numbers_in(const JsonValue& object, const char* key) {
  std::map<std::string, double> numbers;
  for (const JsonValue& member : member_of(object, key).parts) {
    const bool is_number =
        member.kind == JsonValue::Kind::whole_number || member.kind == JsonValue::Kind::real_number;
    require(is_number && member.real >= 0, "{} must be a number, and not negative", quote(member.key));
    numbers[member.key] = member.real;
  }
  return numbers;
}

/// No measurement has more digits.
Document to_three_digits(const std::map<std::string, double>& figures) {
  Document rounded = Document::object();
  for (const auto& [name, figure] : figures) rounded[name] = Document::parse(fmt::format("{:.3g}", figure));
  return rounded;
}

}  // namespace

Timings read_timings(const std::string& path, Api api) {
  const JsonValue file = parse_json(checked_text(path, kTimingsFormat));
  return with_context(quote(path), [&] {
    const JsonValue& own = member_of(member_of(file, "apis"), std::string(to_string(api)).c_str());
    Timings timings = {.networks = whole_number_in(member_of(own, "networks"))};
    timings.rates = numbers_in(own, "rates");
    timings.offers = numbers_in(own, "us");
    for (const auto& [name, rate] : timings.rates) require(rate > 0, "{} must be positive", quote(name));
    return timings;
  });
}

void write_timings(const std::string& path, Api api, const Timings& timings) {
  Document file = existing_or_new(path, kTimingsFormat);
  file["apis"][to_string(api)] = {{"networks", timings.networks},
                                  {"rates", to_three_digits(timings.rates)},
                                  {"us", to_three_digits(timings.offers)}};
  save_document(path, file);
}

void write_profile(const std::string& path, const Target& target, const Timings& timings,
                   const std::map<std::string, FittedKernel>& fitted) {
  Document file = existing_or_new(path, kProfileFormat);
  if (!has_content(path)) {
    file["base"] = profile_of(target).name;
  } else if (!file.contains("apis")) {
    // With one section, the file would no longer be for the other APIs.
    const ProfileOption before = loaded_profile(path, file);
    for (const Api api : all_apis()) {
      if (api != target.api && before.has_section(api)) file["apis"][to_string(api)] = Document::object();
    }
  }
  Document& own = file["apis"][to_string(target.api)];
  // A file's devices may be of different kinds, as a CPU and a GPU are. One that names its devices is a
  // built-in one, and would become its own base.
  if (own.is_null() && !file.contains("devices") &&
      file.value("base", Document("default")) != profile_of(target).name)
    own["base"] = profile_of(target).name;
  own.update(to_three_digits(timings.rates));
  if (timings.rates.contains("float16_tflops") && timings.rates.contains("float32_tflops")) {
    // It takes six products, which come closer to the tensor cores' peak than a float16 GEMM does.
    constexpr double kLeastRatio = 6;
    own["schedules"]["split_float32"] =
        timings.rates.at("float16_tflops") > kLeastRatio * timings.rates.at("float32_tflops");
  }
  for (const auto& [kernel, fit] : fitted) own["costs"][kernel] = to_three_digits(fit.prices);
  loaded_profile(path, file);
  save_document(path, file);
}

void check_profile_path(const std::string& path) {
  const Document profile = existing_or_new(path, kProfileFormat);
  loaded_profile(path, profile);
  check_writable(path, profile);
}

void check_timings_path(const std::string& path, const std::string& profile_path) {
  const auto resolved = [](const std::string& name) {
    return std::filesystem::weakly_canonical(std::filesystem::absolute(native_path(name)));
  };
  require(resolved(path) != resolved(profile_path), "{} cannot hold both the profile and the timings",
          quote(path));
  const Document timings = existing_or_new(path, kTimingsFormat);
  require(timings.value("apis", Document::object()).is_object(), "{}: \"apis\" must be an object",
          quote(path));
  check_writable(path, timings);
}

}  // namespace nnpass::tune
