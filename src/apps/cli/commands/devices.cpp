#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "apps/cli/commands/commands.h"

namespace nnpass::cli {

void devices_command(const Arguments& arguments) {
  const std::string report = list_devices();
  if (arguments.json) {
    fmt::print("{}\n", report);
    return;
  }
  const auto list = nlohmann::json::parse(report);
  const auto text = [](const nlohmann::json& entry, const char* key) {
    return entry.at(key).get<std::string>();
  };
  for (const auto& device : list.at("devices")) {
    std::string facts = text(device, "architecture");
    const auto gibibytes = device.at("memory_bytes").get<double>() / (1 << 30);
    if (gibibytes > 0) facts += fmt::format(", {:.1f} GiB", gibibytes);
    if (device.at("tensor_cores").get<bool>()) facts += ", tensor cores";
    if (device.at("software").get<bool>()) facts += ", software: used only if asked for";
    fmt::print("{:<9} {} ({})\n", text(device, "id"), text(device, "name"), facts);
    if (!text(device, "compiler").empty()) fmt::print("{:<9} {}\n", "", text(device, "compiler"));
  }
  for (const auto& api : list.at("unavailable")) {
    fmt::print("{:<9} not available: {}\n", text(api, "api"), text(api, "reason"));
  }
}

}  // namespace nnpass::cli
