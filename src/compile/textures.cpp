#include "compile/textures.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/error.h"
#include "base/integers.h"
#include "compile/texels.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "optimize/editor.h"

namespace nnpass::compile {
namespace {

using ir::Expr;

/// A texture, and which of its port's channels it has.
struct Share {
  const TextureOption* texture;
  int first_channel;
  std::string letters;

  int count() const { return static_cast<int>(letters.size()); }

  /// `channel` counts within the share.
  Expr scaled(const Expr& value, const Expr& channel) const {
    const auto for_channel = [&](const std::vector<double>& numbers) {
      std::vector<Expr> constants;
      for (const double number : numbers) constants.push_back(ir::number(DataType::f32, number));
      return pick(constants, channel);
    };
    return value * for_channel(texture->scale) + for_channel(texture->bias);
  }
};

std::string usual_letters(const TextureFormat& format, size_t most) {
  return format.is_depth() ? "d" : std::string("rgba").substr(0, std::min(most, format.channels.size()));
}

std::vector<Share> shares_of(const ir::Graph& graph, const ir::Port& port,
                             std::span<const TextureOption> textures) {
  const auto count = std::ranges::count(textures, port.name, &TextureOption::port);
  if (count == 0) return {};
  const ir::Value& value = graph.values[port.value];
  require(is_float(value.type) && value.shape.size() == 4 && value.shape[0].is(1) && value.shape[1].as_int(),
          "a texture stands for floats of 1xCxHxW, but it is {} of {}", to_string(value.type),
          to_string(value.shape, graph.size_names()));
  const int64_t channels = *value.shape[1].as_int();
  std::vector<Share> shares;
  int taken = 0;
  for (const TextureOption& texture : textures) {
    if (texture.port != port.name) continue;
    const std::string usual = usual_letters(*texture.format, count == 1 ? std::max<int64_t>(channels, 1) : 3);
    const Share& share =
        shares.emplace_back(Share{&texture, taken, texture.channels.empty() ? usual : texture.channels});
    taken += share.count();
    for (const size_t given : {texture.scale.size(), texture.bias.size()}) {
      require(given == 1 || given == share.letters.size(),
              "scale and bias take one number, or one for each of {}", quote(share.letters));
    }
  }
  require(taken == channels,
          "it has {} channels, but its textures have {}; say which with channels=", channels, taken);
  return shares;
}

/// An extent of an input texture, and what the model sees of it.
struct Padding {
  Expr given;
  Expr padded;

  /// The part of an output's extent that does not come from the padding.
  Expr crop(const Expr& extent) const {
    const int64_t from = padded.bounds().max;
    const int64_t to = extent.bounds().max;
    if (given == padded || to == 0) return extent;
    require(
        to % from == 0 || from % to == 0,
        "its padding cannot be cropped: a size of {} is neither a multiple nor a fraction of the input's {}",
        to, from);
    return min(to >= from ? given * (to / from) : ceil_div(given, from / to), extent);
  }
};

/// The position among `from` that is nearest to `position` among `to`.
Expr rescaled(const Expr& position, const Expr& to, const Expr& from) {
  const int64_t factor = std::max<int64_t>(to.bounds().max / std::max<int64_t>(from.bounds().max, 1), 1);
  return to == from * factor ? position / factor : (position * 2 + 1) * from / (to * 2);
}

class TextureAdder {
 public:
  TextureAdder(ir::Graph& graph, std::span<const TextureOption> textures)
      : graph_(graph), textures_(textures) {}

  /// `declared` has the sizes before padding, where they are fixed.
  void add_inputs(const ops::InputShapes& declared) {
    for (const ir::Port& port : std::exchange(graph_.inputs, {})) {
      with_context("input " + quote(port.name), [&] {
        const std::vector<Share> shares = shares_of(graph_, port, textures_);
        if (shares.empty()) return graph_.inputs.push_back(port);
        const auto found = declared.find(port.name);
        decode(port, shares, found != declared.end() ? found->second : std::vector<ir::Interval>(4));
      });
    }
  }

  void add_outputs() {
    for (const ir::Port& port : std::exchange(graph_.outputs, {})) {
      with_context("output " + quote(port.name), [&] {
        const std::vector<Share> shares = shares_of(graph_, port, textures_);
        if (shares.empty()) graph_.outputs.push_back(port);
        for (const Share& share : shares)
          graph_.outputs.push_back({share.texture->name, encode(port.value, share)});
      });
    }
  }

 private:
  struct Source {
    const TextureFormat* format;
    ir::Shape shape;
    TexelReader reader;
  };

  static Expr before_padding(const Expr& extent, const ir::Interval& declared) {
    Expr given = declared.min == declared.max ? Expr(declared.min) : extent;
    visit(extent, [&](const Expr& part) {
      if (part.is_variable(ir::Variable::size)) given = part;
    });
    return given;
  }

  void decode(const ir::Port& port, const std::vector<Share>& shares,
              const std::vector<ir::Interval>& declared) {
    const ir::Shape shape = graph_.values[port.value].shape;
    const Expr height = before_padding(shape[2], declared.at(2));
    const Expr width = before_padding(shape[3], declared.at(3));
    if (paddings_.empty() && (height != shape[2] || width != shape[3]))
      paddings_ = {{height, shape[2]}, {width, shape[3]}};

    const ir::Index at = axes(shape);
    ir::Node node = {.domain = shape};
    Expr element = ir::number(DataType::f32, 0);
    for (const Share& share : shares) {
      const TextureOption& texture = *share.texture;
      require(texture.alpha.empty(), "alpha= is for outputs");
      const ir::Shape stored = {height, width, texture.format->elements};
      const ir::ValueId texels = graph_.add_input(texture.name, texture.format->type, stored);
      const TexelReader reader(graph_, texels, *texture.format, texture.keeps_curve);
      sources_.emplace(texture.name, Source{texture.format, stored, reader});

      std::vector<Expr> places;
      for (const char letter : share.letters) places.emplace_back(texture.format->channels.find(letter));
      const Expr own = ir::axis(1, share.count());
      const Expr value = share.scaled(reader.read(at[2], at[3], pick(places, own)), own);
      const Expr channel = at[1] - share.first_channel;
      element = guarded(inside(channel, share.count()), substitute(value, ir::Variable::axis, {0, channel}),
                        element);
      node.names.push_back(texture.name);
    }
    element = guarded(lt(at[2], height) & lt(at[3], width), element);
    node.stores = {{port.value, at, cast(compute_type(graph_.values[port.value].type), element)}};
    graph_.nodes.insert(graph_.nodes.begin(), std::move(node));
  }

  /// What a channel gets that the model does not give.
  Expr filler(const TextureOption& texture, char letter, const ir::Index& at, const ir::Shape& shape) const {
    if (letter != 'a' || texture.alpha.empty()) return ir::number(DataType::f32, letter == 'a' ? 1 : 0);
    const Source& source = sources_.at(texture.alpha);
    return source.reader.read(rescaled(at[0], shape[0], source.shape[0]),
                              rescaled(at[1], shape[1], source.shape[1]), 3);
  }

  void check_output(const Share& share) const {
    const TextureOption& texture = *share.texture;
    require(!texture.format->is_depth(), "depth formats are for inputs; write r32f instead");
    require(texture.pad == 1, "pad= is for inputs; outputs are cropped to match");
    if (texture.alpha.empty()) return;
    const auto source = sources_.find(texture.alpha);
    require(source != sources_.end() && source->second.format->channels.ends_with('a'),
            "alpha={} must name an input texture that has alpha", quote(texture.alpha));
    require(texture.format->channels.ends_with('a') && share.letters.find('a') == std::string::npos,
            "alpha= needs a format with alpha that the model does not fill");
  }

  ir::ValueId encode(ir::ValueId result, const Share& share) {
    check_output(share);
    const TextureOption& texture = *share.texture;
    const TextureFormat& format = *texture.format;
    ir::Shape shape = {graph_.values[result].shape[2], graph_.values[result].shape[3], format.elements};
    for (size_t i = 0; i < paddings_.size(); ++i) shape[i] = paddings_[i].crop(shape[i]);
    const ir::Index at = axes(shape);
    const auto from_model = [&](const Expr& channel) {
      const Expr value = graph_.load(result, {0, channel + share.first_channel, at[0], at[1]});
      return share.scaled(cast(DataType::f32, value), channel);
    };
    const auto named = [&](ir::ValueId value) {
      graph_.nodes.back().names = {texture.name};
      return value;
    };
    const auto add_map = [&](const ir::Shape& part, const Expr& element) {
      return named(graph_.add_map(format.type, part, [&](const ir::Index&) { return element; }));
    };
    const auto is_filled = [&](char letter) { return share.letters.find(letter) != std::string::npos; };

    if (is_packed(format)) {
      std::vector<Expr> values;
      for (const char letter : format.channels)
        values.push_back(is_filled(letter) ? from_model(share.letters.find(letter))
                                           : filler(texture, letter, at, shape));
      return add_map(shape, encode_word(format, values));
    }
    // The model's channels are a part by themselves, so that its last kernel can write them in place.
    ir::Concat concat = {2};
    for (size_t first = 0, end = 0; first < format.channels.size(); first = end) {
      const bool is_models = is_filled(format.channels[first]);
      std::vector<Expr> values;
      for (; end < format.channels.size() && is_filled(format.channels[end]) == is_models; ++end) {
        const char letter = format.channels[end];
        values.push_back(is_models ? Expr(share.letters.find(letter)) : filler(texture, letter, at, shape));
      }
      const ir::Shape part = {shape[0], shape[1], values.size()};
      const Expr place = ir::axis(2, part[2]);
      const Expr value = is_models ? from_model(pick(values, place)) : pick(values, place);
      const Expr element = encode_element(format, value, lt(place + first, texture.keeps_curve ? 0 : 3));
      if (part == shape) return add_map(shape, element);
      concat.parts.push_back(is_models ? graph_.operand(add_map(part, element))
                                       : ir::Operand{format.type, part, element});
    }
    return named(graph_.add_node(format.type, shape, std::move(concat)));
  }

  ir::Graph& graph_;
  std::span<const TextureOption> textures_;
  std::map<std::string, Source> sources_;
  /// Of the rows and the columns, if an input is padded.
  std::vector<Padding> paddings_;
};

void check_texture_names(const ops::Model& model, std::span<const TextureOption> textures) {
  std::set<std::string> ports(model.outputs.begin(), model.outputs.end());
  for (const ops::Input& input : model.inputs) ports.insert(input.name);
  std::set<std::string> names = ports;
  for (const TextureOption& texture : textures) {
    require(ports.contains(texture.port),
            "a texture is given for {}, which is neither an input nor an output", quote(texture.port));
    names.erase(texture.port);
  }
  for (const TextureOption& texture : textures)
    require(names.insert(texture.name).second,
            "the name {} is taken; give each texture its own with name=", quote(texture.name));
}

/// Whether it reads nothing but constants and one element of each of some textures.
bool is_decoding(const ir::Graph& graph, const ir::Operand& formula, const std::set<ir::ValueId>& textures) {
  std::set<ir::ValueId> read;
  for (const Expr& load : loads_in(formula.element)) {
    if (graph.values[load.id()].constant) continue;
    if (!textures.contains(load.id()) || !read.insert(load.id()).second) return false;
  }
  return !read.empty();
}

}  // namespace

ir::Graph lower_with_textures(const ops::Model& model, ops::InputShapes shapes,
                              std::span<const TextureOption> textures, const ops::Extension* extension) {
  if (textures.empty()) return ops::lower(model, shapes, {}, extension);
  check_texture_names(model, textures);
  ops::InputShapes declared = shapes;
  ops::InputMultiples multiples;
  for (const ops::Input& input : model.inputs) {
    int64_t pad = 1;
    for (const TextureOption& texture : textures)
      pad = std::max(pad, texture.port == input.name ? texture.pad : 1);
    if (pad == 1) continue;
    multiples[input.name] = {1, 1, pad, pad};
    for (size_t i = 2; input.shape && input.shape->size() == 4 && i < 4; ++i) {
      const std::optional<int64_t> fixed = (*input.shape)[i].size;
      if (!fixed) continue;
      if (!shapes.contains(input.name)) {
        declared.try_emplace(input.name, 4).first->second[i] = {*fixed, *fixed};
      } else if (std::vector<ir::Interval>& ranges = shapes[input.name]; ranges.size() == 4) {
        // A model that was exported at the padded size.
        if (ranges[i].min == ranges[i].max && ranges[i].max < *fixed &&
            round_up(ranges[i].max, pad) == *fixed)
          ranges[i] = {*fixed, *fixed};
      }
    }
  }
  ir::Graph graph = ops::lower(model, shapes, multiples, extension);
  TextureAdder adder(graph, textures);
  adder.add_inputs(declared);
  adder.add_outputs();
  return graph;
}

void fuse_texture_decoding(ir::Graph& graph, std::span<const TextureOption> textures) {
  std::set<ir::ValueId> texels;
  for (const ir::Port& port : graph.inputs) {
    if (std::ranges::count(textures, port.name, &TextureOption::name) != 0) texels.insert(port.value);
  }
  if (texels.empty()) return;
  optimize::Editor editor(graph);
  for (ir::NodeId id = 0; id < editor.node_count(); ++id) {
    const auto formula = optimize::as_formula(graph, editor.node(id));
    if (!formula || !is_decoding(graph, *formula, texels)) continue;
    const ir::ValueId value = editor.node(id).stores[0].value;
    const std::set<ir::NodeId> readers = editor.readers(value);
    for (const ir::NodeId reader : readers) {
      ir::Node node = editor.node(reader);
      if (!node.as<ir::Conv>() && !node.as<ir::Map>() && !node.as<ir::Reduce>()) continue;
      for_each_expr(node, [&](Expr& expr, const ir::Shape&) {
        expr = replace_loads(expr, [&](const Expr& load) {
          return load.id() == value ? optimize::read_through(load, *formula) : load;
        });
      });
      if (optimize::is_within_limits(node)) editor.merge(reader, std::move(node), id);
    }
    editor.remove_if_unread(value);
  }
  editor.finish();
}

}  // namespace nnpass::compile
