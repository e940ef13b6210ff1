#include "codegen/cuda_emitter.h"

#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "base/error.h"
#include "codegen/cuda_expressions.h"
#include "ir/rewrite.h"

namespace nnpass::codegen {
namespace {

using ir::Expr;

std::string cuda_chunk_type(int bytes) {
  if (bytes > 4) return fmt::format("scalar::Words<{}>", bytes / 4);
  return bytes == 4 ? "unsigned" : bytes == 2 ? "unsigned short" : "unsigned char";
}

class CudaEmitter {
 public:
  explicit CudaEmitter(const Function& function)
      : function_(function), code_([&function](int number) {
          return CudaBuffer{fmt::format("buffer{}", number), function.buffers.at(number).type};
        }) {}

  std::string source() {
    const std::string head = signature();
    code_.line("allow_next_kernel();");
    declarations();
    const Block& body = function_.body;
    const auto waiting =
        std::ranges::find_if_not(body, [this](const Statement& s) { return may_run_early(s); });
    emit_all({body.begin(), waiting});
    code_.line("wait_for_previous_kernel();");
    emit_all({waiting, body.end()});
    return fmt::format("{}#include \"scalar.cuh\"\n\n{} {{\n{}}}\n",
                       function_.fragments.empty() ? "" : "#include \"fragments.cuh\"\n", head, code_.take());
  }

 private:
  /// Whether it only computes, or reads constants.
  bool may_run_early(const Statement& statement) const {
    const auto is_constant = [&](const Expr& load) { return function_.buffers.at(load.id()).is_constant; };
    const auto is_known = [&](const Expr& expr) { return std::ranges::all_of(loads_in(expr), is_constant); };
    if (const auto* let = std::get_if<Let>(&statement.what)) return is_known(let->value);
    if (const auto* call = std::get_if<Call>(&statement.what))
      return std::ranges::all_of(call->args, is_known);
    const auto* load = std::get_if<Load>(&statement.what);
    return load != nullptr && !load->from.memory.is_shared &&
           function_.buffers.at(load->from.memory.number).is_constant && is_known(load->from.position) &&
           is_known(load->condition);
  }

  std::string signature() {
    std::vector<std::string> parameters;
    for (const Buffer& buffer : function_.buffers) {
      // A restricted pointer would let the compiler read before the wait for the previous kernel.
      parameters.push_back(fmt::format("{}{}*{} buffer{}", buffer.written ? "" : "const ",
                                       cuda_type(buffer.type), buffer.is_constant ? " __restrict__" : "",
                                       parameters.size()));
    }
    for (size_t i = 0; i < function_.sizes.size(); ++i) {
      parameters.push_back(fmt::format("int size{}", i));
      code_.bind(function_.sizes[i], fmt::format("size{}", i));
    }
    for (size_t i = 0; i < function_.uniforms.size(); ++i) {
      parameters.push_back(fmt::format("float uniform{}", i));
      code_.bind(function_.uniforms[i].first, fmt::format("uniform{}", i));
    }
    return fmt::format("extern \"C\" __global__ void __launch_bounds__({}) {}({})", function_.threads,
                       function_.name, fmt::join(parameters, ", "));
  }

  void declarations() {
    code_.bind(function_.thread, "threadIdx.x");
    code_.bind(function_.group[0], "blockIdx.x");
    code_.bind(function_.group[1], "blockIdx.y");
    declare_shared_memory();
    declare_fragments();
    for (size_t i = 0; i < function_.variables.size(); ++i) {
      code_.line(fmt::format("{} variable{};", cuda_type_of(function_.variables[i]), i));
    }
  }

  void declare_shared_memory() {
    const bool is_dynamic = cuda_dynamic_shared_bytes(function_) > 0;
    int offset = 0;
    for (size_t i = 0; i < function_.shared.size(); ++i) {
      const int bytes = function_.shared[i].bytes;
      code_.line(is_dynamic ? fmt::format("unsigned char* const shared{} = dynamic_shared() + {};", i, offset)
                            : fmt::format("__shared__ scalar::Words<4> shared{}[{}];", i, bytes / 16));
      offset += bytes;
    }
  }

  void emit_all(std::span<const Statement> block) {
    for (const Statement& statement : block) {
      std::visit([this](const auto& what) { this->emit(what); }, statement.what);
    }
  }

  void define(const Expr& name, const std::string& value) {
    const std::string text = fmt::format("v{}", name.id());
    code_.line(fmt::format("const {} {} = {};", cuda_type_of(name), text, value));
    code_.bind(name, text);
  }

  std::string list(const std::vector<Expr>& exprs) {
    std::vector<std::string> texts;
    for (const Expr& expr : exprs) texts.push_back(code_.text(expr));
    return fmt::to_string(fmt::join(texts, ", "));
  }

  std::string place(const Chunk& chunk, std::string_view qualifier) {
    return fmt::format("(({}{}*){}{})[{}]", qualifier, cuda_chunk_type(chunk.bytes),
                       chunk.memory.is_shared ? "shared" : "buffer", chunk.memory.number,
                       code_.text(chunk.position));
  }

  void emit(const Let& let) { define(let.name, code_.text(let.value)); }
  void emit(const Get& get) { define(get.name, fmt::format("variable{}", get.variable.number)); }
  void emit(const Set& set) {
    code_.line(fmt::format("variable{} = {};", set.variable.number, code_.text(set.value)));
  }

  void emit(const Load& load) {
    const std::string name = fmt::format("piece{}", load.words[0].id());
    const std::string type = cuda_chunk_type(load.from.bytes);
    const std::string from = place(load.from, "const ");
    if (load.condition.is(1)) {
      code_.line(fmt::format("const {} {} = {};", type, name, from));
    } else {
      code_.line(fmt::format("{} {} = {{}};", type, name));
      code_.line(fmt::format("if ({}) {} = {};", code_.text(load.condition), name, from));
    }
    for (size_t i = 0; i < load.words.size(); ++i) {
      code_.bind(load.words[i],
                 load.words.size() == 1 ? "(unsigned)" + name : fmt::format("{}.word[{}]", name, i));
    }
  }

  void emit(const Store& store) {
    NNPASS_ASSERT(store.mode == Store::Mode::replace);
    std::string value = list(store.words);
    if (store.words.size() > 1) value = fmt::format("{}{{{{{}}}}}", cuda_chunk_type(store.to.bytes), value);
    code_.line(fmt::format("{} = {};", place(store.to, ""), value));
  }

  void emit(const Call& call) {
    const std::string args = list(call.args);
    switch (call.callee) {
      case Call::Callee::pack_f16: return define(call.name, fmt::format("f16_pair({})", args));
      case Call::Callee::low_f16: return define(call.name, fmt::format("f16_of_pair({}, 0)", args));
      case Call::Callee::high_f16: return define(call.name, fmt::format("f16_of_pair({}, 1)", args));
      case Call::Callee::shuffle_xor: return define(call.name, fmt::format("shuffle_xor({})", args));
      case Call::Callee::add_dot_product: return define(call.name, fmt::format("add_dot_product({})", args));
      case Call::Callee::add_f16_dot_product:
        return define(call.name, fmt::format("scalar::add_f16_dot_product({})", args));
      case Call::Callee::quick_max: return define(call.name, fmt::format("fmaxf({})", args));
      case Call::Callee::fma_f16:
        return define(call.name, fmt::format("fma_of_pairs<Element::f16>({})", args));
      default: fail(Fault::internal, "a bug in nnpass: {} was legalised for CUDA", function_.name);
    }
  }

  void emit_braced(const std::string& head, const Block& block) {
    code_.open(head);
    emit_all(block);
    code_.close();
  }

  void emit(const If& branch) {
    emit_braced(fmt::format("if ({})", code_.text(branch.condition)), branch.then);
    if (!branch.otherwise.empty()) emit_braced("else", branch.otherwise);
  }

  void emit(const Loop& loop) {
    const std::string extent = code_.text(loop.extent);
    const std::string counter = fmt::format("v{}", loop.counter.id());
    code_.bind(loop.counter, counter);
    if (loop.unroll) code_.line("#pragma unroll");
    emit_braced(
        fmt::format("for ({0} {1} = 0; {1} < {2}; ++{1})", cuda_type_of(loop.extent), counter, extent),
        loop.body);
  }

  void emit(const Barrier& barrier) {
    code_.line(barrier.subgroup_only ? "__syncwarp();" : "__syncthreads();");
  }

  bool has_int8_fragments() const { return function_.fragment_shape.type == DataType::i8; }
  const char* fragment_element() const {
    if (has_int8_fragments()) return "Element::i8";
    return function_.fragment_shape.type == DataType::bf16 ? "Element::bf16" : "Element::f16";
  }

  void declare_fragments() {
    const Target::MatrixTile& shape = function_.fragment_shape;
    for (size_t i = 0; i < function_.fragments.size(); ++i) {
      NNPASS_ASSERT(shape.rows == 16 && shape.columns == 16 && shape.depth * byte_size(shape.type) == 32);
      NNPASS_ASSERT(function_.threads % 32 == 0);
      const char* accumulator = has_int8_fragments() ? "Accumulator<int>" : "Accumulator<float>";
      const bool is_accumulator = function_.fragments[i] == Fragment::Role::accumulator;
      code_.line(fmt::format("fragments::{} fragment{};", is_accumulator ? accumulator : "Factor", i));
    }
  }

  void emit(const ClearFragment& clear) {
    code_.line(fmt::format("fragment{} = {{}};", clear.fragment.number));
  }

  void emit(const MoveFragment& move) {
    NNPASS_ASSERT(move.first.memory.is_shared && move.first.bytes == 16);
    const Fragment::Role role = function_.fragments.at(move.fragment.number);
    std::string callee = fmt::format("move<{}, {}>", move.stores, move.column_major);
    if (role != Fragment::Role::accumulator) {
      NNPASS_ASSERT(!move.stores);
      const bool lines_are_contiguous = move.column_major == (role == Fragment::Role::right);
      callee = lines_are_contiguous ? "load_lines" : fmt::format("load_across_lines<{}>", fragment_element());
    }
    const std::string first = place(move.first, "");
    code_.line(fmt::format("fragments::{}(fragment{}, &{}, {});", callee, move.fragment.number, first,
                           code_.text(move.stride * move.first.bytes)));
  }

  void emit(const MultiplyFragments& product) {
    code_.line(fmt::format("fragments::multiply<{}>(fragment{}, fragment{}, fragment{});", fragment_element(),
                           product.accumulator.number, product.left.number, product.right.number));
  }

  void emit(const GetFragment& get) {
    for (size_t i = 0; i < get.names.size(); ++i)
      define(get.names[i], fmt::format("fragment{}.sum[{}]", get.fragment.number, i));
  }

  void emit(const SetFragment& set) {
    const std::string values = list(set.values);
    code_.line(fmt::format("fragment{} = {{{{{}}}}};", set.fragment.number, values));
  }

  const Function& function_;
  CudaExpressions code_;
};

}  // namespace

std::string emit_cuda(const Function& function) { return CudaEmitter(function).source(); }

int cuda_dynamic_shared_bytes(const Function& function) {
  constexpr int kMostStaticBytes = 48 * 1024;
  int bytes = 0;
  for (const Function::SharedArray& array : function.shared) bytes += array.bytes;
  // Static arrays tell the compiler that they do not overlap. But the split between L1 and shared memory is
  // chosen from the dynamic size, and kernels with fragments need several large blocks on a multiprocessor.
  return bytes > kMostStaticBytes || !function.fragments.empty() ? bytes : 0;
}

}  // namespace nnpass::codegen
