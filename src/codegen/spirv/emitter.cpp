#include "codegen/spirv/emitter.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "codegen/spirv/expressions.h"
#include "target/profile.h"

namespace nnpass::codegen {
namespace {

using spirv::Id;
using spirv::Operands;

// SPV_KHR_cooperative_matrix is younger than the headers of Debian 12.
constexpr uint32_t kCapabilityCooperativeMatrix = 6022;
constexpr uint32_t kOpTypeMatrix = 4456;
constexpr uint32_t kOpLoadMatrix = 4457;
constexpr uint32_t kOpStoreMatrix = 4458;
constexpr uint32_t kOpMultiplyMatrices = 4459;
constexpr uint32_t kAllMatricesAreSigned = 0xf;
// So is SPV_KHR_bfloat16.
constexpr uint32_t kCapabilityBfloat16 = 5116;
constexpr uint32_t kCapabilityBfloat16Matrix = 5118;
constexpr uint32_t kBfloat16Encoding = 0;

Operands operator+(Operands first, const Operands& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

class SpirvEmitter {
 public:
  SpirvEmitter(const Function& function, const Target& target)
      : function_(function), target_(target), has_fragments_(!function.fragments.empty()), value_(m_) {}

  std::string module() {
    m_.execution_mode({SpvExecutionModeLocalSize, static_cast<uint32_t>(function_.threads), 1, 1});
    if (target_.can_keep_nans) {
      m_.require(SpvCapabilitySignedZeroInfNanPreserve);
      m_.execution_mode({SpvExecutionModeSignedZeroInfNanPreserve, 32});
      if (target_.has_float64) m_.execution_mode({SpvExecutionModeSignedZeroInfNanPreserve, 64});
    }
    if (must_ask_for_subnormal_halves(function_, target_)) {
      m_.require(SpvCapabilityDenormPreserve);
      m_.execution_mode({SpvExecutionModeDenormPreserve, 16});
    }
    read_position();
    read_sizes();
    declare_memory();
    emit(function_.body);
    return m_.finish(function_.name, has_fragments_ ? SpvMemoryModelVulkan : SpvMemoryModelGLSL450);
  }

 private:
  Id built_in(uint32_t which, uint32_t components = 1) {
    const Id type = m_.vector_type(m_.word_type(), components);
    const Id variable = m_.variable(SpvStorageClassInput, type);
    m_.decorate(variable, {SpvDecorationBuiltIn, which});
    return m_.value(SpvOpLoad, type, {variable});
  }

  void read_position() {
    const Id word = m_.word_type();
    const Id group = built_in(SpvBuiltInWorkgroupId, 3);
    for (uint32_t i = 0; i < 2; ++i)
      value_.add(function_.group.at(i), m_.value(SpvOpCompositeExtract, word, {group, i}));
    if (!function_.uses_subgroups)
      return value_.add(function_.thread, built_in(SpvBuiltInLocalInvocationIndex));
    // Vulkan does not say which threads make up a subgroup.
    m_.require(SpvCapabilityGroupNonUniform);
    const Id first =
        m_.value(SpvOpIMul, word, {built_in(SpvBuiltInSubgroupId), m_.word(target_.subgroup_size)});
    value_.add(function_.thread,
               m_.value(SpvOpIAdd, word, {first, built_in(SpvBuiltInSubgroupLocalInvocationId)}));
  }

  Id block_type(const Operands& members) {
    bool is_new = false;
    const Id block = m_.type(SpvOpTypeStruct, members, &is_new);
    if (!is_new) return block;
    m_.decorate(block, {SpvDecorationBlock});
    for (uint32_t i = 0; i < members.size(); ++i) m_.decorate_member(block, i, {SpvDecorationOffset, 4 * i});
    return block;
  }

  void read_sizes() {
    if (function_.sizes.empty()) return;
    const Id word = m_.word_type();
    const Id sizes =
        m_.variable(SpvStorageClassPushConstant, block_type(Operands(function_.sizes.size(), word)));
    for (uint32_t i = 0; i < function_.sizes.size(); ++i) {
      const Id pointer =
          m_.value(SpvOpAccessChain, m_.pointer_type(SpvStorageClassPushConstant, word), {sizes, m_.word(i)});
      value_.add(function_.sizes[i], m_.value(SpvOpLoad, word, {pointer}));
    }
  }

  void declare_memory() {
    for (const Function::SharedArray& array : function_.shared) {
      const Id type = m_.type(SpvOpTypeArray,
                              {chunk_type(array.widest_chunk), m_.word(array.bytes / array.widest_chunk)});
      shared_.push_back(m_.variable(SpvStorageClassWorkgroup, type));
    }
    for (const ir::Expr& like : function_.variables) {
      variables_.push_back(m_.variable(SpvStorageClassFunction, m_.scalar_type(like.type())));
    }
    for (int i = 0; i < std::ssize(function_.fragments); ++i)
      fragments_.push_back(m_.variable(SpvStorageClassFunction, fragment_type({i})));
  }

  Id chunk_type(int bytes) {
    if (bytes < 4) return m_.scalar_type(bytes == 2 ? DataType::u16 : DataType::u8);
    return m_.vector_type(m_.word_type(), bytes / 4);
  }

  bool has_int8_fragments() const { return function_.fragment_shape.type == DataType::i8; }

  Id component_type(Fragment::Role role) {
    const bool is_accumulator = role == Fragment::Role::accumulator;
    if (!is_accumulator && function_.fragment_shape.type == DataType::bf16) {
      m_.require(kCapabilityBfloat16);
      m_.require(kCapabilityBfloat16Matrix);
      m_.require_extension("SPV_KHR_bfloat16");
      return m_.type(SpvOpTypeFloat, {16, kBfloat16Encoding});
    }
    if (!has_int8_fragments()) return m_.scalar_type(is_accumulator ? DataType::f32 : DataType::f16);
    m_.require(SpvCapabilityInt8);
    return m_.type(SpvOpTypeInt, {is_accumulator ? 32U : 8U, 1});
  }

  Id fragment_type(Fragment fragment) {
    m_.require(kCapabilityCooperativeMatrix);
    m_.require(SpvCapabilityVulkanMemoryModel);
    m_.require_extension("SPV_KHR_cooperative_matrix");
    const Fragment::Role role = function_.fragments.at(fragment.number);
    const Target::MatrixTile& sizes = function_.fragment_shape;
    return m_.type(kOpTypeMatrix, {component_type(role), m_.word(SpvScopeSubgroup),
                                   m_.word(role == Fragment::Role::right ? sizes.depth : sizes.rows),
                                   m_.word(role == Fragment::Role::left ? sizes.depth : sizes.columns),
                                   m_.word(static_cast<uint32_t>(role))});
  }

  /// A buffer is declared once for each chunk size in which it is accessed.
  Id buffer_view(int number, int bytes) {
    Id& view = views_[{number, bytes}];
    if (view != 0) return view;
    bool is_new = false;
    const Id array = m_.type(SpvOpTypeRuntimeArray, {chunk_type(bytes)}, &is_new);
    if (is_new) m_.decorate(array, {SpvDecorationArrayStride, static_cast<uint32_t>(bytes)});
    view = m_.variable(SpvStorageClassStorageBuffer, block_type({array}));
    m_.decorate(view, {SpvDecorationDescriptorSet, 0});
    m_.decorate(view, {SpvDecorationBinding, static_cast<uint32_t>(number)});
    if (!function_.buffers.at(number).written) m_.decorate(view, {SpvDecorationNonWritable});
    return view;
  }

  Id pointer_to(const Chunk& chunk) {
    const int number = chunk.memory.number;
    if (!chunk.memory.is_shared) {
      return m_.value(SpvOpAccessChain,
                      m_.pointer_type(SpvStorageClassStorageBuffer, chunk_type(chunk.bytes)),
                      {buffer_view(number, chunk.bytes), m_.word(0), value_(chunk.position)});
    }
    NNPASS_ASSERT(chunk.bytes == function_.shared.at(number).widest_chunk);
    return m_.value(SpvOpAccessChain, m_.pointer_type(SpvStorageClassWorkgroup, chunk_type(chunk.bytes)),
                    {shared_.at(number), value_(chunk.position)});
  }

  /// Cooperative matrices need the Vulkan memory model, in which an access must be marked as visible to other
  /// threads.
  Operands visibility(const Chunk& chunk, bool stores) {
    if (!has_fragments_ || !chunk.memory.is_shared) return {};
    const uint32_t direction =
        stores ? SpvMemoryAccessMakePointerAvailableMask : SpvMemoryAccessMakePointerVisibleMask;
    return {direction | SpvMemoryAccessNonPrivatePointerMask, m_.word(SpvScopeWorkgroup)};
  }

  void emit(const Block& block) {
    value_.enter_block();
    for (const Statement& statement : block) {
      std::visit([this](const auto& what) { this->emit(what); }, statement.what);
    }
    value_.leave_block();
  }

  void emit(const Let& let) { value_.add(let.name, value_(let.value)); }
  void emit(const Call& call) { value_.add(call.name, value_(call)); }
  void emit(const Set& set) {
    m_.statement(SpvOpStore, {variables_.at(set.variable.number), value_(set.value)});
  }
  void emit(const Get& get) {
    value_.add(get.name,
               m_.value(SpvOpLoad, m_.scalar_type(get.name.type()), {variables_.at(get.variable.number)}));
  }

  void emit(const Load& load) {
    const Id type = chunk_type(std::max(load.from.bytes, 4));
    const Id pointer = pointer_to(load.from);
    const auto read = [&] {
      const Id chunk =
          m_.value(SpvOpLoad, chunk_type(load.from.bytes), Operands{pointer} + visibility(load.from, false));
      return load.from.bytes < 4 ? m_.value(SpvOpUConvert, type, {chunk}) : chunk;
    };
    Id words = 0;
    if (load.condition.is(1)) {
      words = read();
    } else {
      const Id condition = value_(load.condition);
      const Id before = m_.current_block();
      const Id inside = m_.new_id();
      const Id after = m_.new_id();
      m_.statement(SpvOpSelectionMerge, {after, SpvSelectionControlMaskNone});
      m_.statement(SpvOpBranchConditional, {condition, inside, after});
      m_.begin_block(inside);
      const Id loaded = read();
      continue_in(after);
      words = m_.value(SpvOpPhi, type, {loaded, inside, m_.constant(SpvOpConstantNull, type), before});
    }
    for (uint32_t i = 0; i < load.words.size(); ++i) {
      value_.add(load.words[i], load.words.size() == 1
                                    ? words
                                    : m_.value(SpvOpCompositeExtract, m_.word_type(), {words, i}));
    }
  }

  void emit(const Store& store) {
    const Operands words = value_(store.words);
    const Id pointer = pointer_to(store.to);
    if (store.mode != Store::Mode::replace) {
      m_.value(store.mode == Store::Mode::atomic_and ? SpvOpAtomicAnd : SpvOpAtomicOr, m_.word_type(),
               {pointer, m_.word(has_fragments_ ? SpvScopeQueueFamily : SpvScopeDevice),
                m_.word(SpvMemorySemanticsMaskNone), words[0]});
      return;
    }
    const SpvOp assembly = store.to.bytes < 4 ? SpvOpUConvert : SpvOpCompositeConstruct;
    const Id chunk = store.to.bytes == 4 ? words[0] : m_.value(assembly, chunk_type(store.to.bytes), words);
    m_.statement(SpvOpStore, Operands{pointer, chunk} + visibility(store.to, true));
  }

  void continue_in(Id block) {
    m_.statement(SpvOpBranch, {block});
    m_.begin_block(block);
  }

  void emit(const If& branch) {
    const Id condition = value_(branch.condition);
    const Id then = m_.new_id();
    const Id after = m_.new_id();
    const Id otherwise = branch.otherwise.empty() ? after : m_.new_id();
    m_.statement(SpvOpSelectionMerge, {after, SpvSelectionControlMaskNone});
    m_.statement(SpvOpBranchConditional, {condition, then, otherwise});
    m_.begin_block(then);
    emit(branch.then);
    if (otherwise != after) {
      m_.statement(SpvOpBranch, {after});
      m_.begin_block(otherwise);
      emit(branch.otherwise);
    }
    continue_in(after);
  }

  uint32_t loop_control(const Loop& loop) const {
    if (schedule_figure(target_, "unroll_hints") == 0) return SpvLoopControlDontUnrollMask;
    return loop.unroll ? SpvLoopControlUnrollMask : SpvLoopControlMaskNone;
  }

  void emit(const Loop& loop) {
    const Id word = m_.word_type();
    const Id extent = value_(loop.extent);
    const Id counter = m_.variable(SpvStorageClassFunction, word);
    const Id header = m_.new_id();
    const Id body = m_.new_id();
    const Id next = m_.new_id();
    const Id after = m_.new_id();
    m_.statement(SpvOpStore, {counter, m_.word(0)});
    continue_in(header);
    const Id position = m_.value(SpvOpLoad, word, {counter});
    const Id goes_on = m_.value(SpvOpSLessThan, m_.scalar_type(DataType::boolean), {position, extent});
    m_.statement(SpvOpLoopMerge, {after, next, loop_control(loop)});
    m_.statement(SpvOpBranchConditional, {goes_on, body, after});
    m_.begin_block(body);
    value_.bind(loop.counter, position);
    emit(loop.body);
    continue_in(next);
    m_.statement(SpvOpStore, {counter, m_.value(SpvOpIAdd, word, {position, m_.word(1)})});
    m_.statement(SpvOpBranch, {header});
    m_.begin_block(after);
  }

  void emit(const Barrier& barrier) {
    const Id scope = m_.word(barrier.subgroup_only ? SpvScopeSubgroup : SpvScopeWorkgroup);
    const uint32_t semantics = SpvMemorySemanticsAcquireReleaseMask | SpvMemorySemanticsWorkgroupMemoryMask;
    m_.statement(SpvOpControlBarrier, {scope, scope, m_.word(semantics)});
  }

  Id read(Fragment fragment) {
    return m_.value(SpvOpLoad, fragment_type(fragment), {fragments_.at(fragment.number)});
  }
  void write(Fragment fragment, Id value) {
    m_.statement(SpvOpStore, {fragments_.at(fragment.number), value});
  }

  void emit(const ClearFragment& clear) {
    const Id zero = m_.constant(SpvOpConstant, component_type(Fragment::Role::accumulator), {0});
    write(clear.fragment, m_.constant(SpvOpConstantComposite, fragment_type(clear.fragment), {zero}));
  }

  void emit(const MoveFragment& move) {
    const Id pointer = pointer_to(move.first);
    Operands layout = Operands{m_.word(move.column_major ? 1 : 0), value_(move.stride)} +
                      visibility(move.first, move.stores);
    if (move.stores) return m_.statement(kOpStoreMatrix, Operands{pointer, read(move.fragment)} + layout);
    write(move.fragment, m_.value(kOpLoadMatrix, fragment_type(move.fragment), Operands{pointer} + layout));
  }

  void emit(const MultiplyFragments& product) {
    Operands operands = {read(product.left), read(product.right), read(product.accumulator)};
    if (has_int8_fragments()) operands.push_back(kAllMatricesAreSigned);
    write(product.accumulator, m_.value(kOpMultiplyMatrices, fragment_type(product.accumulator), operands));
  }

  /// NVIDIA's driver lists a lane's pairs line by line, where mma has the lines alternate.
  static uint32_t component_of(uint32_t element) {
    return element / 2 % 2 * 4 + element / 4 * 2 + element % 2;
  }

  void emit(const GetFragment& get) {
    const Id matrix = read(get.fragment);
    for (uint32_t i = 0; i < get.names.size(); ++i) {
      value_.add(get.names[i],
                 m_.value(SpvOpCompositeExtract, m_.scalar_type(DataType::f32), {matrix, component_of(i)}));
    }
  }

  void emit(const SetFragment& set) {
    const Fragment::Role role = function_.fragments.at(set.fragment.number);
    Operands elements = value_(set.values);
    if (role != Fragment::Role::accumulator) {
      const Id component = component_type(role);
      for (const Id word : std::exchange(elements, {})) {
        const Id pair = m_.value(SpvOpBitcast, m_.vector_type(component, 2), {word});
        for (const uint32_t half : {0, 1})
          elements.push_back(m_.value(SpvOpCompositeExtract, component, {pair, half}));
      }
    }
    const Id type = fragment_type(set.fragment);
    Id matrix = m_.value(SpvOpCompositeConstruct, type, {elements[0]});
    for (uint32_t i = 1; i < elements.size(); ++i)
      matrix = m_.value(SpvOpCompositeInsert, type, {elements[i], matrix, component_of(i)});
    write(set.fragment, matrix);
  }

  const Function& function_;
  const Target& target_;
  bool has_fragments_;
  spirv::Module m_;
  spirv::Expressions value_;
  std::vector<Id> shared_;
  std::vector<Id> variables_;
  std::vector<Id> fragments_;
  std::map<std::pair<int, int>, Id> views_;
};

}  // namespace

std::string emit_spirv(const Function& function, const Target& target) {
  return SpirvEmitter(function, target).module();
}

}  // namespace nnpass::codegen
