#include "devices/vulkan/texel_shaders.h"

#include <spirv/unified1/GLSL.std.450.h>

#include <algorithm>

#include "codegen/spirv/module.h"

namespace nnpass::devices::vulkan {
namespace {

using codegen::spirv::Id;
using codegen::spirv::Operands;

/// How the floats that a shader sees lie in one word.
struct WordCoding {
  uint32_t floats;
  GLSLstd450 pack = GLSLstd450Bad;
  GLSLstd450 unpack = GLSLstd450Bad;
};
constexpr WordCoding kBytes = {4, GLSLstd450PackUnorm4x8, GLSLstd450UnpackUnorm4x8};
constexpr WordCoding kShorts = {2, GLSLstd450PackUnorm2x16, GLSLstd450UnpackUnorm2x16};
constexpr WordCoding kHalfFloats = {2, GLSLstd450PackHalf2x16, GLSLstd450UnpackHalf2x16};
constexpr WordCoding kOneFloat = {1};

struct ShaderFormat {
  VkFormat format;
  uint32_t storage;  ///< An SpvImageFormat: unknown if it cannot be written without a further feature.
  WordCoding coding;
  uint32_t words;
};

/// Those of whole words, whose bits survive the way through floats.
constexpr auto kShaderFormats = std::to_array<ShaderFormat>({
    {VK_FORMAT_R8G8B8A8_UNORM, SpvImageFormatRgba8, kBytes, 1},
    {VK_FORMAT_B8G8R8A8_UNORM, SpvImageFormatUnknown, kBytes, 1},
    {VK_FORMAT_R16G16_UNORM, SpvImageFormatRg16, kShorts, 1},
    {VK_FORMAT_R16G16B16A16_UNORM, SpvImageFormatRgba16, kShorts, 2},
    {VK_FORMAT_R16G16_SFLOAT, SpvImageFormatRg16f, kHalfFloats, 1},
    {VK_FORMAT_R16G16B16A16_SFLOAT, SpvImageFormatRgba16f, kHalfFloats, 2},
    {VK_FORMAT_R32_SFLOAT, SpvImageFormatR32f, kOneFloat, 1},
    {VK_FORMAT_R32G32_SFLOAT, SpvImageFormatRg32f, kOneFloat, 2},
    {VK_FORMAT_R32G32B32A32_SFLOAT, SpvImageFormatRgba32f, kOneFloat, 4},
});

const ShaderFormat* shader_format(VkFormat format) {
  const auto found = std::ranges::find(kShaderFormats, format, &ShaderFormat::format);
  return found == kShaderFormats.end() ? nullptr : &*found;
}

/// A thread moves a few texels of one column. Those past the edge are loaded from it, and not stored.
class TexelShader {
 public:
  static constexpr uint32_t kRowsOfThread = 4;

  TexelShader(const ShaderFormat& format, bool is_output) : format_(format), is_output_(is_output) {
    const VkExtent2D group = TexelShaders::kGroup;
    m_.execution_mode({SpvExecutionModeLocalSize, group.width, group.height / kRowsOfThread, 1});
    declare_resources();
  }

  std::string module() {
    const Id place = m_.variable(SpvStorageClassInput, m_.vector_type(word_, 3));
    m_.decorate(place, {SpvDecorationBuiltIn, SpvBuiltInGlobalInvocationId});
    const Id thread = m_.value(SpvOpLoad, m_.vector_type(word_, 3), {place});
    const Id x = m_.value(SpvOpCompositeExtract, word_, {thread, 0});
    const Id top =
        words(SpvOpIMul, m_.value(SpvOpCompositeExtract, word_, {thread, 1}), m_.word(kRowsOfThread));
    std::vector<Id> texels;
    for (uint32_t i = 0; i < kRowsOfThread; ++i)
      texels.push_back(load(within(x, width_), within(words(SpvOpIAdd, top, m_.word(i)), height_)));
    for (uint32_t i = 0; i < kRowsOfThread; ++i)
      store_if_inside(x, words(SpvOpIAdd, top, m_.word(i)), texels[i]);
    return m_.finish("main", SpvMemoryModelGLSL450);
  }

 private:
  Id words(SpvOp op, Id first, Id second) { return m_.value(op, word_, {first, second}); }
  Id within(Id position, Id extent) {
    return m_.standard(GLSLstd450UMin, word_, {position, words(SpvOpISub, extent, m_.word(1))});
  }
  Id floats(uint32_t count) { return m_.vector_type(m_.scalar_type(DataType::f32), count); }
  Id stored_type() { return m_.vector_type(word_, format_.words); }

  Id block_of(Id member) {
    const Id block = m_.type(SpvOpTypeStruct, {member});
    m_.decorate(block, {SpvDecorationBlock});
    m_.decorate_member(block, 0, {SpvDecorationOffset, 0});
    return block;
  }

  Id bound(SpvStorageClass storage, Id type, uint32_t binding, bool is_written) {
    const Id variable = m_.variable(storage, type);
    m_.decorate(variable, {SpvDecorationDescriptorSet, 0});
    m_.decorate(variable, {SpvDecorationBinding, binding});
    if (storage == SpvStorageClassStorageBuffer && !is_written)
      m_.decorate(variable, {SpvDecorationNonWritable});
    return variable;
  }

  void declare_resources() {
    if (is_output_) m_.require(SpvCapabilityStorageImageExtendedFormats);
    const Id image_type =
        m_.type(SpvOpTypeImage, {floats(1), SpvDim2D, 0, 0, 0, is_output_ ? 2U : 1U,
                                 is_output_ ? format_.storage : uint32_t{SpvImageFormatUnknown}});
    image_ =
        m_.value(SpvOpLoad, image_type, {bound(SpvStorageClassUniformConstant, image_type, 0, is_output_)});
    const Id array = m_.type(SpvOpTypeRuntimeArray, {stored_type()});
    m_.decorate(array, {SpvDecorationArrayStride, 4 * format_.words});
    buffer_ = bound(SpvStorageClassStorageBuffer, block_of(array), 1, !is_output_);

    const Id four = m_.vector_type(word_, 4);
    const Id constants = m_.variable(SpvStorageClassPushConstant, block_of(four));
    const Id pointer = m_.value(SpvOpAccessChain, m_.pointer_type(SpvStorageClassPushConstant, four),
                                {constants, m_.word(0)});
    const Id rectangle = m_.value(SpvOpLoad, four, {pointer});
    uint32_t i = 0;
    for (Id* part : {&left_, &top_, &width_, &height_})
      *part = m_.value(SpvOpCompositeExtract, word_, {rectangle, i++});
  }

  Id in_image(Id x, Id y) {
    return m_.value(SpvOpCompositeConstruct, m_.vector_type(word_, 2),
                    {words(SpvOpIAdd, x, left_), words(SpvOpIAdd, y, top_)});
  }

  Id in_buffer(Id x, Id y) {
    return m_.value(SpvOpAccessChain, m_.pointer_type(SpvStorageClassStorageBuffer, stored_type()),
                    {buffer_, m_.word(0), words(SpvOpIAdd, words(SpvOpIMul, y, width_), x)});
  }

  Id load(Id x, Id y) {
    if (is_output_) return m_.value(SpvOpLoad, stored_type(), {in_buffer(x, y)});
    return m_.value(SpvOpImageFetch, floats(4),
                    {image_, in_image(x, y), SpvImageOperandsLodMask, m_.word(0)});
  }

  Id packed(Id texel) {
    const WordCoding& coding = format_.coding;
    Operands all;
    for (uint32_t i = 0; i < format_.words; ++i) {
      if (coding.floats == 1) {
        all.push_back(
            m_.value(SpvOpBitcast, word_, {m_.value(SpvOpCompositeExtract, floats(1), {texel, i})}));
        continue;
      }
      Operands shuffle = {texel, texel};
      for (uint32_t j = 0; j < coding.floats; ++j) shuffle.push_back(i * coding.floats + j);
      if (format_.format == VK_FORMAT_B8G8R8A8_UNORM) std::swap(shuffle[2], shuffle[4]);
      all.push_back(
          m_.standard(coding.pack, word_, {m_.value(SpvOpVectorShuffle, floats(coding.floats), shuffle)}));
    }
    return all.size() == 1 ? all[0] : m_.value(SpvOpCompositeConstruct, stored_type(), all);
  }

  Id unpacked(Id stored) {
    const WordCoding& coding = format_.coding;
    Operands parts;
    for (uint32_t i = 0; i < 4 / coding.floats; ++i) {
      const Id word =
          format_.words == 1 ? stored : m_.value(SpvOpCompositeExtract, word_, {stored, i % format_.words});
      parts.push_back(coding.floats == 1 ? m_.value(SpvOpBitcast, floats(1), {word})
                                         : m_.standard(coding.unpack, floats(coding.floats), {word}));
    }
    return parts.size() == 1 ? parts[0] : m_.value(SpvOpCompositeConstruct, floats(4), parts);
  }

  void store_if_inside(Id x, Id y, Id texel) {
    const Id truth = m_.scalar_type(DataType::boolean);
    const Id is_inside = m_.value(
        SpvOpLogicalAnd, truth,
        {m_.value(SpvOpULessThan, truth, {x, width_}), m_.value(SpvOpULessThan, truth, {y, height_})});
    const Id then = m_.new_id();
    const Id after = m_.new_id();
    m_.statement(SpvOpSelectionMerge, {after, SpvSelectionControlMaskNone});
    m_.statement(SpvOpBranchConditional, {is_inside, then, after});
    m_.begin_block(then);
    if (is_output_) {
      m_.statement(SpvOpImageWrite, {image_, in_image(x, y), unpacked(texel)});
    } else {
      m_.statement(SpvOpStore, {in_buffer(x, y), packed(texel)});
    }
    m_.statement(SpvOpBranch, {after});
    m_.begin_block(after);
  }

  const ShaderFormat& format_;
  bool is_output_;
  codegen::spirv::Module m_;
  Id word_ = m_.word_type();
  Id image_ = 0;
  Id buffer_ = 0;
  Id left_ = 0;
  Id top_ = 0;
  Id width_ = 0;
  Id height_ = 0;
};

}  // namespace

TexelShaders::TexelShaders(const Context& context) : context_(context) {
  for (const bool is_output : {false, true}) {
    const std::array<VkDescriptorSetLayoutBinding, 2> bindings = {
        {{0, image_type(is_output), 1, VK_SHADER_STAGE_COMPUTE_BIT},
         {1, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1, VK_SHADER_STAGE_COMPUTE_BIT}}};
    const VkDescriptorSetLayoutCreateInfo info = {VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
                                                  nullptr, 0, 2, bindings.data()};
    set_layouts_.at(is_output ? 1 : 0) =
        context.create(context.vk.CreateDescriptorSetLayout, context.vk.DestroyDescriptorSetLayout, info,
                       "make a descriptor set layout");
  }
}

std::shared_ptr<const ImageView> TexelShaders::view_of(const ImageResource& image) {
  const ShaderFormat* format = shader_format(image.format);
  if (format == nullptr || image.plane != 0) return nullptr;
  const VkExtent2D size = image.rectangle.extent;
  if (int64_t{4} * format->words * size.width * size.height >
      context_.properties.summary.target.max_binding_bytes)
    return nullptr;
  VkImageViewUsageCreateInfo usage = {VK_STRUCTURE_TYPE_IMAGE_VIEW_USAGE_CREATE_INFO};
  const bool is_general = image.layout == VK_IMAGE_LAYOUT_GENERAL;
  if (is_general || image.layout == VK_IMAGE_LAYOUT_SHADER_READ_ONLY_OPTIMAL)
    usage.usage |= image.usage & VK_IMAGE_USAGE_SAMPLED_BIT;
  if (is_general && format->storage != SpvImageFormatUnknown)
    usage.usage |= image.usage & VK_IMAGE_USAGE_STORAGE_BIT;
  if (usage.usage == 0) return nullptr;

  const VkImageViewCreateInfo info = {
      .sType = VK_STRUCTURE_TYPE_IMAGE_VIEW_CREATE_INFO,
      .pNext = &usage,
      .image = image.image,
      .viewType = VK_IMAGE_VIEW_TYPE_2D,
      .format = image.format,
      .subresourceRange = {VK_IMAGE_ASPECT_COLOR_BIT, image.mip, 1, image.layer, 1}};
  auto made = std::make_shared<ImageView>();
  made->view =
      context_.create(context_.vk.CreateImageView, context_.vk.DestroyImageView, info, "make an image view");
  if ((usage.usage & VK_IMAGE_USAGE_SAMPLED_BIT) != 0) made->reader = pipeline_for(image.format, false);
  if ((usage.usage & VK_IMAGE_USAGE_STORAGE_BIT) != 0) made->writer = pipeline_for(image.format, true);
  return made;
}

const Pipeline* TexelShaders::pipeline_for(VkFormat format, bool is_output) {
  const std::lock_guard lock(mutex_);
  if (const auto found = pipelines_.find({format, is_output}); found != pipelines_.end())
    return &found->second;
  Pipeline made = {.layout = make_pipeline_layout(context_, set_layout(is_output), sizeof(VkRect2D))};
  const plan::Dispatch dispatch = {.code = {"main", TexelShader(*shader_format(format), is_output).module()}};
  made.pipeline = compile_pipeline(context_, dispatch, made.layout.get(), VK_NULL_HANDLE);
  return &pipelines_.emplace(std::pair(format, is_output), std::move(made)).first->second;
}

}  // namespace nnpass::devices::vulkan
