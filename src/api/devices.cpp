#include "api/common/device_ids.h"

#include <charconv>
#include <nlohmann/json.hpp>

#include "api/common/boundary.h"
#include "api/common/handles.h"

namespace nnpass::api {
namespace {

int whole_number(std::string_view text, int largest, std::string_view what) {
  int number = -1;
  const auto parsed = std::from_chars(text.data(), text.data() + text.size(), number);
  require(parsed.ptr == text.data() + text.size() && number >= 0 && number <= largest,
          "{} is {}, and must be a number from 0 to {}", what, quote(text), largest);
  return number;
}

std::shared_ptr<runtime::Device> open_best(devices::DeviceOptions options) {
  std::string last_problem;
  for (const auto& backend : devices::all()) {
    try {
      const auto devices = backend.list_devices();
      const auto real =
          std::find_if(devices.begin(), devices.end(), [](const auto& d) { return !d.is_software; });
      if (real == devices.end()) continue;
      options.index = static_cast<int>(real - devices.begin());
      return backend.open(options);
    } catch (const Error& error) {
      last_problem = error.what();
    }
  }
  fail(Fault::device, "no device can be opened: {}", last_problem);
}

std::string device_list() {
  using Json = nlohmann::ordered_json;
  Json devices = Json::array();
  Json unavailable = Json::array();
  for (const auto& backend : devices::all()) {
    const std::string api(to_string(backend.api));
    try {
      int number = 0;
      for (const auto& device : backend.list_devices()) {
        devices.push_back({{"id", fmt::format("{}:{}", api, number++)},
                           {"api", api},
                           {"name", device.name},
                           {"architecture", device.target.architecture},
                           {"processors", device.target.processors},
                           {"memory_bytes", device.memory_bytes},
                           {"software", device.is_software},
                           {"tensor_cores", device.target.matrix_tile.rows != 0 && !device.is_software},
                           {"compiler", device.compiler}});
      }
      if (number == 0) fail(Fault::device, "no device was found");
    } catch (const Error& error) {
      unavailable.push_back({{"api", api}, {"reason", error.what()}});
    }
  }
  auto& list = devices.get_ref<Json::array_t&>();
  std::stable_partition(list.begin(), list.end(),
                        [](const Json& device) { return device["software"] == false; });
  return Json{{"devices", devices}, {"unavailable", unavailable}}.dump(2, ' ', false,
                                                                       Json::error_handler_t::replace);
}

}  // namespace

devices::DeviceOptions device_options(const nnpass_options* options) {
  devices::DeviceOptions result;
  for (const auto& [key, value] : settings_of(options)) {
    require(key == "threads", "device option {} is not one of threads", quote(key));
    result.threads = whole_number(value, 1024, "threads");
  }
  return result;
}

std::pair<std::string_view, std::string_view> split_at_colon(std::string_view id) {
  const size_t colon = id.find(':');
  if (colon == std::string_view::npos) return {id, {}};
  return {id.substr(0, colon), id.substr(colon + 1)};
}

const devices::Backend& backend_named(std::string_view api) {
  std::string known;
  for (const auto& backend : devices::all()) {
    if (to_string(backend.api) == api) return backend;
    known += fmt::format("{}{}", known.empty() ? "" : ", ", to_string(backend.api));
  }
  fail(Fault::device, "this build of nnpass has no back end {}; it has {}", quote(api), known);
}

}  // namespace nnpass::api

using namespace nnpass::api;

nnpass_status nnpass_list_devices(nnpass_text** report) {
  return create(report, [] { return nnpass_text{device_list()}; });
}

nnpass_status nnpass_device_open(const char* id, const nnpass_options* options, nnpass_device** device) {
  return create(device, [&] {
    auto settings = device_options(options);
    const std::string_view wanted = optional_text(id);
    if (wanted.empty()) return open_best(settings);
    const auto [api, number] = split_at_colon(wanted);
    const auto& backend = backend_named(api);
    if (api != wanted) settings.index = whole_number(number, 1024, "the device's number");
    return nnpass::with_context("device " + nnpass::quote(wanted), [&] { return backend.open(settings); });
  });
}

nnpass_status nnpass_device_get_info(const nnpass_device* device, nnpass_device_info* info) {
  return guard([&] {
    const auto& handle = given(device, "device");
    given_struct(info, "info").api = handle.api.c_str();
    info->name = handle.name.c_str();
    info->architecture = handle.device->target().architecture.c_str();
  });
}

void nnpass_device_release(nnpass_device* device) { delete device; }
