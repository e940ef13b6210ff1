#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/error.h"
#include "compile/textures.h"

namespace nnpass::compile {
namespace {

/// Takes the text up to the separator, and the separator, off the front.
std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view front = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(front.size() + 1, text.size()));
  return front;
}

template <class Number>
Number texture_number(std::string_view text) {
  Number number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  require(error == std::errc() && end == text.data() + text.size() && std::isfinite(number),
          "{} is not a {}number", quote(text), std::is_integral_v<Number> ? "whole " : "");
  return number;
}

std::vector<double> number_for_each_channel(std::string_view text) {
  std::vector<double> numbers = {texture_number<double>(take_until(text, ':'))};
  while (!text.empty()) numbers.push_back(texture_number<double>(take_until(text, ':')));
  return numbers;
}

void set_texture_key(TextureOption& texture, std::string_view key, std::string_view value) {
  require(!value.empty(), "{} needs a value, as in KEY=VALUE", quote(key));
  if (key == "name") {
    texture.name = value;
  } else if (key == "channels") {
    const std::string_view known = texture.format->channels;
    for (const char letter : value) {
      require(known.find(letter) != std::string_view::npos && std::ranges::count(value, letter) == 1,
              "channels must be some of {}, each once", quote(known));
    }
    texture.channels = value;
  } else if (key == "scale") {
    texture.scale = number_for_each_channel(value);
  } else if (key == "bias") {
    texture.bias = number_for_each_channel(value);
  } else if (key == "srgb") {
    require(texture.format->encoding == TextureFormat::Encoding::srgb, "{} is not an sRGB format",
            texture.format->name);
    require(value == "linear" || value == "encoded", "srgb is linear or encoded");
    texture.keeps_curve = value == "encoded";
  } else if (key == "pad") {
    texture.pad = texture_number<int64_t>(value);
    require(texture.pad >= 1 && texture.pad <= 4096, "pad is from 1 to 4096");
  } else {
    require(key == "alpha", "{} is not one of name, channels, scale, bias, srgb, pad, alpha", quote(key));
    texture.alpha = value;
  }
}

}  // namespace

TextureOption parse_texture(std::string_view text) {
  const size_t equals = text.substr(0, text.find(',', text.find('='))).rfind('=');
  require(equals != std::string_view::npos && equals != 0, "it must be PORT=FORMAT, as in input=rgba8");
  TextureOption texture = {.port = std::string(text.substr(0, equals)),
                           .name = std::string(text.substr(0, equals))};
  text.remove_prefix(equals + 1);
  texture.format = &texture_format(take_until(text, ','));
  while (!text.empty()) {
    std::string_view setting = take_until(text, ',');
    setting.remove_prefix(std::min(setting.find_first_not_of(' '), setting.size()));
    const std::string_view key = take_until(setting, '=');
    set_texture_key(texture, key, setting);
  }
  return texture;
}

}  // namespace nnpass::compile
