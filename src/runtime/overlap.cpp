#include "runtime/overlap.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <tuple>

#include "base/error.h"
#include "base/integers.h"

namespace nnpass::runtime {
namespace {

using FootprintKind = Footprint::Kind;

/// Whether a number is a sum of terms, each a stride times a whole number from 0 to its `most`. Whether two
/// strided views meet is such a question. It is hard in general, and takes a few tries for views of one
/// array.
class StrideSums {
 public:
  void add(int64_t stride, int64_t most) {
    if (stride == 0 || most == 0) return;
    const auto term = std::find_if(terms_.begin(), terms_.begin() + count_,
                                   [&](const Term& old) { return old.stride <= stride; });
    if (term != terms_.begin() + count_ && term->stride == stride) {
      term->most += most;
      return;
    }
    NNPASS_ASSERT(count_ + 1 < std::ssize(terms_));
    std::copy_backward(term, terms_.begin() + count_, terms_.begin() + count_ + 1);
    *term = {stride, most};
    ++count_;
  }

  /// It is also true if that cannot be ruled out in a few milliseconds.
  bool may_give(int64_t sum) {
    for (int i = count_; i-- > 0;) {
      terms_[i].reach = terms_[i + 1].reach + terms_[i].stride * terms_[i].most;
      terms_[i].divisor = std::gcd(terms_[i + 1].divisor, terms_[i].stride);
    }
    return may_give(sum, 0);
  }

 private:
  struct Term {
    int64_t stride = 0;
    int64_t most = 0;
    // Of this term and the smaller ones together.
    int64_t reach = 0;
    int64_t divisor = 0;
  };

  bool may_give(int64_t sum, int first) {
    if (first == count_) return sum == 0;
    const Term& term = terms_[first];
    if (--tries_left_ < 0) return true;
    if (sum % term.divisor != 0) return false;
    const int64_t fewest = std::max<int64_t>(-floor_div(terms_[first + 1].reach - sum, term.stride), 0);
    for (int64_t times = std::min(term.most, floor_div(sum, term.stride)); times >= fewest; --times) {
      if (may_give(sum - times * term.stride, first + 1)) return true;
    }
    return false;
  }

  /// The largest stride first, and zeros after the last.
  std::array<Term, 72> terms_ = {};
  int count_ = 0;
  int tries_left_ = 1 << 20;
};

int64_t element_bytes(const Footprint& x) { return x.tensor != nullptr ? byte_size(x.tensor->type) : 1; }

/// With `b` counted back from its last element, the two meet if their offsets add up to the distance between
/// the start of `a` and the end of `b`. The unit is the largest that divides every offset and size.
bool share_a_byte(const Footprint& a, const Footprint& b) {
  const int64_t distance = b.location.offset - a.location.offset;
  const int64_t unit = std::gcd(std::gcd(element_bytes(a), element_bytes(b)), distance);
  StrideSums sums;
  for (const Footprint* x : {&a, &b}) {
    sums.add(1, (x->tensor != nullptr ? element_bytes(*x) : x->bytes) / unit - 1);
    for (size_t axis = 0; x->tensor != nullptr && axis < x->tensor->sizes.size(); ++axis) {
      const int64_t most = x->tensor->sizes[axis] - 1;
      if (most > 0) sums.add(x->tensor->stride(axis) * element_bytes(*x) / unit, most);
    }
  }
  return sums.may_give((distance + b.bytes) / unit - 1);
}

bool share_a_texel(const Location::Rectangle& a, const Location::Rectangle& b) {
  return a.subresource == b.subresource && a.x < b.x + b.width && b.x < a.x + a.width &&
         a.y < b.y + b.height && b.y < a.y + a.height;
}

bool have_same_strides(const TensorDescription& a, const TensorDescription& b) {
  for (size_t axis = 0; axis < a.sizes.size(); ++axis) {
    if (std::max(a.sizes[axis], b.sizes.at(axis)) > 1 && a.stride(axis) != b.stride(axis)) return false;
  }
  return true;
}

bool works_in_place(const plan::Program& program, const Footprint& input, const Footprint& output) {
  // Images are copied to scratch memory before the first step, and from it after the last.
  if (input.location.image) return true;
  const plan::Port& port = program.outputs[output.port];
  if (program.inputs[input.port].last_read_phase < port.first_written_phase) return true;
  if (port.updated_input == input.port)
    return input.location.offset == output.location.offset && lies_at_start_of(*input.tensor, *output.tensor);
  const auto found = std::ranges::find(port.in_place, input.port, &plan::InPlace::input);
  return found != port.in_place.end() && input.location.offset == output.location.offset &&
         (!found->needs_same_strides || have_same_strides(*input.tensor, *output.tensor));
}

std::string name_in_message(const Footprint& x) {
  if (x.kind == FootprintKind::scratch) return "scratch memory";
  if (x.kind == FootprintKind::persistent) return "persistent memory";
  return fmt::format("{} {}", x.kind == FootprintKind::input ? "input" : "output", quote(x.name));
}

/// Empty where gaps make it hard to count.
std::string extent_of_overlap(const Footprint& a, const Footprint& b) {
  const auto has_gaps = [](const Footprint& x) {
    return x.tensor != nullptr && TensorDescription{x.tensor->type, x.tensor->sizes}.bytes() != x.bytes;
  };
  if (a.location.image || has_gaps(a) || has_gaps(b)) return "";
  const int64_t end = std::min(a.location.offset + a.bytes, b.location.offset + b.bytes);
  return fmt::format(" by {} bytes", end - std::max(a.location.offset, b.location.offset));
}

/// `a` is of no later kind than `b`, and their spans meet.
void require_pair_apart(const Footprint& a, const Footprint& b, const plan::Program* program) {
  const auto is_written = [](const Footprint& x) {
    return x.kind == FootprintKind::output || x.kind == FootprintKind::scratch;
  };
  if (!is_written(a) && !is_written(b)) return;
  const bool is_in_and_out = a.kind == FootprintKind::input && b.kind == FootprintKind::output;
  if (is_in_and_out && program != nullptr && works_in_place(*program, a, b)) return;
  if (a.location.image && b.location.image ? !share_a_texel(*a.location.image, *b.location.image)
                                           : !share_a_byte(a, b))
    return;
  fail(Fault::invalid, "{} and {} overlap{}{}; give each its own memory", name_in_message(a),
       name_in_message(b), extent_of_overlap(a, b),
       is_in_and_out ? ", and the program cannot do that work in place" : "");
}

}  // namespace

bool lies_at_start_of(const TensorDescription& part, const TensorDescription& whole) {
  // A history has one more dimension in front.
  const size_t extra = part.sizes.size() - whole.sizes.size();
  for (size_t axis = 0; axis < whole.sizes.size(); ++axis) {
    if (part.sizes[axis + extra] > 1 && part.stride(axis + extra) != whole.stride(axis)) return false;
  }
  return true;
}

void Footprints::add(const Device& device, Footprint footprint, const Tensor& tensor) {
  footprint.tensor = &tensor.description;
  add(device, footprint, tensor.memory, tensor.description.bytes());
}

void Footprints::add(const Device& device, Footprint footprint, const Region& memory, int64_t bytes) {
  if (bytes == 0 || memory.bytes == 0) return;
  footprint.location = device.location_of(memory);
  footprint.bytes = bytes;
  all_.push_back(footprint);
}

void Footprints::require_apart(const plan::Program* program) {
  std::ranges::sort(all_, {}, [](const Footprint& x) {
    return std::tuple(x.location.object, x.location.offset, x.kind, x.port);
  });
  for (auto a = all_.begin(); a != all_.end(); ++a) {
    for (auto b = a + 1; b != all_.end() && b->location.object == a->location.object &&
                         b->location.offset - a->location.offset < a->bytes;
         ++b) {
      require_pair_apart(b->kind < a->kind ? *b : *a, b->kind < a->kind ? *a : *b, program);
    }
  }
}

}  // namespace nnpass::runtime
