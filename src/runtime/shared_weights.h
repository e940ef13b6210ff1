#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "plan/program.h"
#include "runtime/device.h"

namespace nnpass::runtime {

/// Keeps each distinct packed weight on a device once, for as long as any program uses it.
class SharedWeights {
 public:
  using Blocks = std::vector<std::shared_ptr<Allocation>>;

  /// `originals` are the model's own weights. It keeps them, and so knows each by its address.
  SharedWeights(std::shared_ptr<Device> device, const std::vector<Bytes>& originals);

  /// For plan::Request::pack. On the CPU it gives what an earlier program packed, where that lies.
  Bytes pack(const ir::Graph& graph, const ir::Operand& operand);
  /// Uploads those of the program's weights that are new, as one block. The program is left without
  /// persistent memory: it reads the blocks that are returned, as further inputs of bytes.
  Blocks take_from(plan::Program& program);
  /// Lets go of what was packed for a program that is given up.
  void forget_packed() { packed_.clear(); }

 private:
  struct Place {
    std::weak_ptr<Allocation> block;
    int64_t offset = 0;
    size_t bytes = 0;
  };

  struct Known {
    Bytes content;
    std::string digest;
  };

  std::string digest_of(const Bytes& content);
  /// The same for the same formula of the same constants, in any graph.
  std::string recipe_of(const ir::Graph& graph, const ir::Operand& operand);
  // These are for the CPU, where a block is the host's memory.
  std::optional<Bytes> content_of(const std::string& digest) const;
  Bytes next_room(size_t bytes);
  bool can_stay(const Bytes& content) const;
  /// Gives the block.
  std::shared_ptr<Allocation> upload(std::vector<std::pair<std::string, Bytes>> missing);

  const std::shared_ptr<Device> device_;
  const bool is_host_;
  // By address.
  std::map<const std::byte*, Known> originals_;
  std::map<const std::byte*, Known> packed_;  ///< Since the last program was taken.
  /// By the recipe, the digest of what it gives.
  std::map<std::string, std::string> results_;
  /// By the digest of the content.
  std::map<std::string, Place> places_;
  Place next_;  ///< For `next_room`.
};

}  // namespace nnpass::runtime
