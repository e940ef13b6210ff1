// ldmatrix, mma and wgmma. In each, lane l holds 32-bit word l % 4 of row l / 4 of a matrix of 8 chunks.
#include <bit>
#include <cstring>

#include "base/error.h"
#include "base/half.h"
#include "base/hash.h"
#include "cuda/simulator/cluster.h"

namespace nnpass::simulator {
namespace {

constexpr int kRows = 16;
/// The most elements that two chunks hold.
constexpr int kDepth = 16;

struct LoadOperands {
  unsigned* to;
  unsigned address;
};

struct MmaOperands {
  MatrixElement element;
  void* sum;
  const unsigned* a;
  std::array<unsigned, 2> b;
};

struct WgmmaOperands {
  MatrixElement element;
  int columns;
  void* sum;
  uint64_t a;
  uint64_t b;
};

template <class Operands>
Operands& operands_of(const Warp& warp, int lane) {
  return *static_cast<Operands*>(warp.lanes[lane]->operands);
}

/// A row of two chunks. TF32 ignores the 13 lowest bits, and fills half of it.
std::array<float, kDepth> decode_row(MatrixElement element, const Chunk* chunks) {
  std::array<float, kDepth> row = {};
  const auto widen = element == MatrixElement::f16 ? f16_to_float : bf16_to_float;
  for (size_t i = 0; i < kDepth / 2; ++i) {
    const uint32_t word = chunks[i / 4][i % 4];
    if (element == MatrixElement::tf32) {
      row[i] = std::bit_cast<float>(word & ~uint32_t{0x1fff});
    } else {
      row[2 * i] = widen(static_cast<uint16_t>(word));
      row[2 * i + 1] = widen(static_cast<uint16_t>(word >> 16));
    }
  }
  return row;
}

template <class Sum>
Sum& sum_at(const std::array<void*, kLanes>& sums, size_t row, size_t column) {
  return static_cast<Sum*>(sums[row % 8 * 4 + column % 8 / 2])[column / 8 * 4 + row / 8 * 2 + column % 2];
}

template <class Input>
void add_product_of_bytes(std::span<const Chunk> chunks, const std::array<void*, kLanes>& sums) {
  constexpr size_t kBytes = 2 * sizeof(Chunk);
  const auto* inputs = reinterpret_cast<const Input*>(chunks.data());
  const auto* weights = reinterpret_cast<const int8_t*>(chunks.data()) + kRows * kBytes;
  for (size_t column = 0; column < chunks.size() / 2 - kRows; ++column) {
    for (size_t row = 0; row < kRows; ++row) {
      int product = 0;
      for (size_t k = 0; k < kBytes; ++k) product += inputs[row * kBytes + k] * weights[column * kBytes + k];
      sum_at<unsigned>(sums, row, column) += product;
    }
  }
}

/// `chunks` has two for each of the 16 rows of a, and then two for each column of the result.
void add_product(MatrixElement element, std::span<const Chunk> chunks,
                 const std::array<void*, kLanes>& sums) {
  if (element == MatrixElement::i8) return add_product_of_bytes<int8_t>(chunks, sums);
  if (element == MatrixElement::u8) return add_product_of_bytes<uint8_t>(chunks, sums);
  std::array<std::array<float, kRows>, kDepth> a = {};
  for (size_t row = 0; row < kRows; ++row) {
    const auto values = decode_row(element, &chunks[2 * row]);
    for (size_t k = 0; k < kDepth; ++k) a[k][row] = values[k];
  }
  for (size_t column = 0; column < chunks.size() / 2 - kRows; ++column) {
    const auto b = decode_row(element, &chunks[2 * (kRows + column)]);
    std::array<float, kRows> product = {};
    for (size_t k = 0; k < kDepth; ++k) {
      for (size_t row = 0; row < kRows; ++row) product[row] += a[k][row] * b[k];
    }
    for (size_t row = 0; row < kRows; ++row) {
      sum_at<float>(sums, row, column) += product[row];
    }
  }
}

/// Appends the addresses of two chunks for each row.
void add_addresses(uint64_t descriptor, int first_row, int rows, std::vector<unsigned>& addresses) {
  constexpr uint64_t kFields = 0x3fff'3fff'3fff;
  if ((descriptor & ~kFields) != 0) {
    fail(Fault::device, "the matrix descriptor {:#x} is swizzled, or a field has overflowed", descriptor);
  }
  const auto field = [&](int bit) { return static_cast<unsigned>(descriptor >> bit & 0x3fff) * 16; };
  for (int row = first_row; row < first_row + rows; ++row) {
    const unsigned address = field(0) + row / 8 * field(32) + row % 8 * 16;
    addresses.insert(addresses.end(), {address, address + field(16)});
  }
}

Chunk read_chunk(const SharedMemory& shared, const char* user, unsigned address) {
  Chunk chunk;
  std::memcpy(chunk.data(), shared.at(user, address, sizeof(chunk), sizeof(chunk)), sizeof(chunk));
  return chunk;
}

}  // namespace

float Cluster::f16_to_float(unsigned short bits) { return nnpass::f16_to_float(bits); }
unsigned short Cluster::float_to_f16(float value) { return nnpass::float_to_f16(value); }
unsigned short Cluster::float_to_bf16(float value) { return nnpass::float_to_bf16(value); }

void Cluster::load_matrices(unsigned* to, unsigned address) {
  LoadOperands operands = {to, address};
  gather("load_matrices", &operands, &Cluster::execute_load_matrices);
}

void Cluster::execute_load_matrices(Warp& warp) {
  for (int lane = 0; lane < kLanes; ++lane) {
    const Chunk row =
        read_chunk(thread_->block->shared, "load_matrices", operands_of<LoadOperands>(warp, lane).address);
    for (int word = 0; word < 4; ++word)
      operands_of<LoadOperands>(warp, lane % 8 * 4 + word).to[lane / 8] = row[word];
  }
}

void Cluster::mma(MatrixElement element, void* sum, const unsigned* a, unsigned b0, unsigned b1) {
  MmaOperands operands = {element, sum, a, {b0, b1}};
  gather("mma", &operands, &Cluster::execute_mma);
}

void Cluster::execute_mma(Warp& warp) {
  std::array<Chunk, size_t{2} * (kRows + 8)> chunks = {};
  std::array<void*, kLanes> sums = {};
  for (int lane = 0; lane < kLanes; ++lane) {
    const auto& operands = operands_of<MmaOperands>(warp, lane);
    // The registers of a are: upper rows and lower rows of the first chunk, then those of the second.
    for (int i = 0; i < 4; ++i) chunks[2 * (i % 2 * 8 + lane / 4) + i / 2][lane % 4] = operands.a[i];
    for (int i = 0; i < 2; ++i) chunks[2 * (kRows + lane / 4) + i][lane % 4] = operands.b[i];
    sums[lane] = operands.sum;
  }
  add_product(operands_of<MmaOperands>(warp, 0).element, chunks, sums);
}

void Cluster::wgmma_begin() {
  gather("wgmma_begin", nullptr, nullptr);
  thread_->warp->has_begun_wgmma = true;
}

void Cluster::wgmma(MatrixElement element, int columns, void* sum, unsigned long long a,
                    unsigned long long b) {
  WgmmaOperands operands = {element, columns, sum, a, b};
  gather("wgmma", &operands, &Cluster::execute_wgmma);
}

void Cluster::execute_wgmma(Warp& warp) {
  if (!warp.has_begun_wgmma) fail(Fault::device, "wgmma with no wgmma_begin before it");
  const auto& first = operands_of<WgmmaOperands>(warp, 0);
  Product product = {.element = first.element, .group = warp.committed_groups};
  uint32_t fence_time = 0;
  for (int lane = 0; lane < kLanes; ++lane) {
    const auto& operands = operands_of<WgmmaOperands>(warp, lane);
    if (operands.a != first.a || operands.b != first.b || operands.columns != first.columns) {
      fail(Fault::device, "the lanes of a warp give wgmma different matrices");
    }
    product.sums[lane] = operands.sum;
    fence_time = std::max(fence_time, warp.lanes[lane]->proxy_fence_time);
  }
  warp.wgmma_digest = hash_combine(hash_combine(warp.wgmma_digest, first.a), first.b);

  const Block& block = *thread_->block;
  add_addresses(first.a, static_cast<int>(&warp - block.warps.data()) % 4 * kRows, kRows, product.addresses);
  add_addresses(first.b, 0, first.columns, product.addresses);
  for (const unsigned address : product.addresses) {
    product.chunks_at_issue.push_back(read_chunk(block.shared, "wgmma", address));
    // The fence may be the writer's or the reader's.
    const SharedMemory::Write write = block.shared.last_write(address);
    if (write.time > 0 && std::max(fence_time, threads_[write.thread].proxy_fence_time) <= write.time) {
      fail(Fault::device, "wgmma reads what thread {} wrote at address {}, with no fence_async_proxy between",
           threads_[write.thread].index.x, address);
    }
  }
  warp.products.push_back(std::move(product));
}

void Cluster::wgmma_commit() { gather("wgmma_commit", nullptr, &Cluster::execute_wgmma_commit); }

void Cluster::execute_wgmma_commit(Warp& warp) { ++warp.committed_groups; }

void Cluster::wgmma_wait(int pending) { gather("wgmma_wait", &pending, &Cluster::execute_wgmma_wait); }

void Cluster::execute_wgmma_wait(Warp& warp) {
  const int finished_groups = warp.committed_groups - operands_of<int>(warp, 0);
  for (; !warp.products.empty() && warp.products.front().group < finished_groups; warp.products.pop_front()) {
    Product& product = warp.products.front();
    // It may read at any time up to now, so whatever has changed meanwhile is undefined.
    for (size_t i = 0; i < product.addresses.size(); ++i) {
      Chunk& chunk = product.chunks_at_issue[i];
      if (chunk != read_chunk(thread_->block->shared, "wgmma", product.addresses[i])) chunk.fill(~0U);
    }
    add_product(product.element, product.chunks_at_issue, product.sums);
  }
}

}  // namespace nnpass::simulator
