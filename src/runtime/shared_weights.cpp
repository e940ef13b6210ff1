#include "runtime/shared_weights.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/integers.h"
#include "interpreter/interpreter.h"
#include "interpreter/strided_copy.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "plan/parts.h"
#include "target/apis.h"

namespace nnpass::runtime {
namespace {

/// For a CPU, which reads it where it is.
class BorrowedBlock final : public Allocation {
 public:
  explicit BorrowedBlock(Bytes content) : content_(std::move(content)) {}
  Region region() const override {
    return {reinterpret_cast<uint64_t>(content_.data()), 0, std::ssize(content_.span())};
  }

 private:
  Bytes content_;
};

Bytes part_of(const std::shared_ptr<Allocation>& block, int64_t offset, size_t bytes) {
  const uint64_t address = block->region().handle + block->region().offset + offset;
  return Bytes::view_of({reinterpret_cast<std::byte*>(address), bytes}, block);  // NOLINT(*-no-int-to-ptr)
}

int64_t room_for(const Bytes& content) {
  return round_up(std::max<int64_t>(std::ssize(content.span()), 1), kAlignment);
}

}  // namespace

SharedWeights::SharedWeights(std::shared_ptr<Device> device, const std::vector<Bytes>& originals)
    : device_(std::move(device)), is_host_(traits_of(device_->target().api).is_host) {
  for (const Bytes& content : originals) originals_[content.data()] = {content};
}

std::string SharedWeights::digest_of(const Bytes& content) {
  for (auto* known : {&originals_, &packed_}) {
    const auto found = known->find(content.data());
    if (found == known->end() || found->second.content.size() != content.size()) continue;
    // An original is known by its address, which spares reading it.
    if (found->second.digest.empty()) found->second.digest = fmt::to_string(fmt::ptr(content.data()));
    return found->second.digest;
  }
  return plan::digest_of(content);
}

std::string SharedWeights::recipe_of(const ir::Graph& graph, const ir::Operand& operand) {
  std::string recipe = fmt::format("{} {}", to_string(operand.type), to_string(operand.shape));
  std::map<ir::ValueId, int> numbers;
  const ir::Expr element = replace_loads(operand.element, [&](const ir::Expr& load) {
    const auto [number, is_new] = numbers.emplace(load.id(), numbers.size());
    const ir::Value& value = graph.values[load.id()];
    if (is_new) {
      recipe += fmt::format(" {} {} {}", to_string(value.type), to_string(value.shape),
                            digest_of(value.constant.value()));
    }
    return ir::load(number->second, load.type(), index_of(load), condition_of(load));
  });
  return fmt::format("{} {}", recipe, fmt::join(element.digest(), " "));
}

std::optional<Bytes> SharedWeights::content_of(const std::string& digest) const {
  const auto place = places_.find(digest);
  const auto block = place != places_.end() ? place->second.block.lock() : nullptr;
  if (block == nullptr) return std::nullopt;
  return part_of(block, place->second.offset, place->second.bytes);
}

Bytes SharedWeights::next_room(size_t bytes) {
  constexpr int64_t kBlockBytes = int64_t{64} << 20;
  const int64_t room = round_up(static_cast<int64_t>(bytes), kAlignment);
  std::shared_ptr<Allocation> block = next_.block.lock();
  if (block == nullptr || next_.offset + room > block->region().bytes) {
    block = device_->allocate(std::max(kBlockBytes, room));
    next_ = {block};
  }
  return part_of(block, next_.offset, bytes);
}

Bytes SharedWeights::pack(const ir::Graph& graph, const ir::Operand& operand) {
  constexpr size_t kLeastBytesInPlace = size_t{256} << 10;
  if (!is_host_) return interpreter::fold(graph, operand);
  std::string& result = results_[recipe_of(graph, operand)];
  std::optional<Bytes> content = content_of(result);
  if (!content) {
    // Large weights are packed where they will stay. Pages for a copy of each were a third of the time.
    bool is_in_place = false;
    content = interpreter::strided_copy(graph, operand, [&](size_t bytes) {
      is_in_place = bytes >= kLeastBytesInPlace;
      return is_in_place ? next_room(bytes) : Bytes::allocate(bytes);
    });
    if (!content) content = interpreter::fold(graph, operand);
    result = plan::digest_of(*content);
    if (auto earlier = content_of(result)) {
      content = std::move(earlier);
    } else if (is_in_place) {
      places_[result] = {next_.block, next_.offset, content->size()};
      next_.offset += room_for(*content);
    }
  }
  packed_[content->data()] = {*content, result};
  return *content;
}

/// A large table that no kernel packs, such as that of a language model's words.
bool SharedWeights::can_stay(const Bytes& content) const {
  constexpr size_t kLeastBytes = size_t{1} << 20;
  return is_host_ && content.size() >= kLeastBytes && content.size() % kAlignment == 0 &&
         reinterpret_cast<uintptr_t>(content.data()) % kAlignment == 0 && originals_.contains(content.data());
}

std::shared_ptr<Allocation> SharedWeights::upload(std::vector<std::pair<std::string, Bytes>> missing) {
  int64_t bytes = 0;
  for (const auto& [key, content] : missing) bytes += room_for(content);
  std::shared_ptr<Allocation> block = device_->allocate(bytes);
  const Region region = block->region();
  int64_t offset = 0;
  for (auto& [key, content] : missing) {
    const Place place = {block, offset, content.size()};
    offset += room_for(content);
    if (place.bytes > 0)
      device_->upload({region.handle, region.offset + place.offset, std::ssize(content.span())},
                      content.span());
    places_[key] = place;
    // So that the host does not hold all the weights once more.
    content.shrink(0);
  }
  return block;
}

SharedWeights::Blocks SharedWeights::take_from(plan::Program& program) {
  // Another thread may let go of a block at any time.
  Blocks alive;
  std::erase_if(places_, [&](const auto& entry) { return !alive.emplace_back(entry.second.block.lock()); });

  std::vector<plan::Weights> parts = std::exchange(program.weights, {});
  std::vector<std::string> keys;
  // They keep their order, in which kernels prefetch them.
  std::vector<std::pair<std::string, Bytes>> missing;
  std::set<std::string> seen;
  for (plan::Weights& part : parts) {
    const Bytes content = std::exchange(part.content, {});
    const std::string& key = keys.emplace_back(digest_of(content));
    if (places_.contains(key) || !seen.insert(key).second) continue;
    if (can_stay(content)) {
      places_[key] = {alive.emplace_back(std::make_shared<BorrowedBlock>(content)), 0, content.size()};
    } else {
      missing.emplace_back(key, content);
    }
  }
  forget_packed();
  if (!missing.empty()) alive.push_back(upload(std::move(missing)));

  Blocks blocks;
  const auto first_port = static_cast<int>(program.inputs.size());
  for (plan::Step& step : program.steps) {
    for (plan::BufferUse& use : step.buffers) {
      if (use.memory != plan::Memory::persistent) continue;
      const size_t part = plan::weights_at(parts, use.offset);
      const Place& place = places_.at(keys.at(part));
      const auto number = std::ranges::find(blocks, place.block.lock()) - blocks.begin();
      if (number == std::ssize(blocks)) blocks.push_back(place.block.lock());
      use.memory = plan::Memory::input;
      use.port = first_port + static_cast<int>(number);
      use.offset += place.offset - parts[part].offset;
    }
  }
  for (const auto& block : blocks) {
    const ir::Shape shape = {block->region().bytes};
    program.inputs.push_back({"weights", DataType::u8, shape, plan::MemoryFormat::row_major(1).of(shape)});
  }
  program.persistent_bytes = 0;
  return blocks;
}

}  // namespace nnpass::runtime
