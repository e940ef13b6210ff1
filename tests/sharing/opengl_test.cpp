// llvmpipe shares memory only with the lavapipe of its own Mesa. NNPASS_TEST_ONE_DRIVER says that this is the
// case.
#include "bridges/egl_context.h"
#include "sharing/support.h"

namespace sharing_test {
namespace {

class OpenGl : public testing::TestWithParam<nnpass_staging> {
 protected:
  void SetUp() override {
    device_ = try_open("vulkan");
    if (!device_) GTEST_SKIP() << "this needs Vulkan";
    context_.emplace();
    bridge_ = nnpass::Bridge::from_opengl(eglGetProcAddress, *device_, GetParam());
  }

  void TearDown() override {
    bridge_.reset();
    EXPECT_EQ(context_ ? glGetError() : GL_NO_ERROR, GLenum{GL_NO_ERROR});
  }

  static GLuint filled(uint32_t width, uint32_t height, const Texels& texels, GLenum format = GL_RGBA8) {
    const GLuint texture = headless::make_texture(width, height, format);
    glTextureSubImage2D(texture, 0, 0, 0, GLsizei(width), GLsizei(height), GL_RGBA, GL_UNSIGNED_BYTE,
                        texels.data());
    return texture;
  }

  void run(const nnpass::Bindings& bindings, GLuint input, GLuint output) const {
    bridge_->run(bindings,
                 {{.name = "input", .opengl_texture = input}, {.name = "output", .opengl_texture = output}});
  }

  /// Gives what the device sees of the input, and writes that to the output.
  Texels pass_through(GLuint input, GLuint output, bool flips = false) const {
    const auto tensors = bridge_->begin({{.access = kRead, .opengl_texture = input, .opengl_flip = flips},
                                         {.access = kWrite, .opengl_texture = output, .opengl_flip = flips}});
    Texels seen = tensors[0].download<uint8_t>();
    tensors[1].upload(seen);
    bridge_->end();
    return seen;
  }

  nnpass::Bindings add_one() const { return nnpass::Bindings(counting::compile_add_one(*device_, 64, 64)); }

  std::optional<headless::EglContext> context_;
  std::optional<nnpass::Device> device_;
  std::optional<nnpass::Bridge> bridge_;
};
INSTANTIATE_TEST_SUITE_P(Each, OpenGl, testing::Values(NNPASS_STAGING_IF_NEEDED, NNPASS_STAGING_ALWAYS),
                         [](const auto& one) {
                           return one.param == NNPASS_STAGING_ALWAYS ? "staged" : "shared";
                         });

TEST_P(OpenGl, TakesTheBestWayThatIsAllowed) {
  const nnpass_bridge_info info = bridge_->info();
  if (GetParam() == NNPASS_STAGING_ALWAYS) {
    EXPECT_EQ(info.way, NNPASS_BRIDGE_STAGED);
  } else if (is_gpu(*device_)) {
    EXPECT_EQ(info.way, NNPASS_BRIDGE_SHARED) << info.description;
  } else if (std::getenv("NNPASS_TEST_ONE_DRIVER") != nullptr || info.way != NNPASS_BRIDGE_STAGED) {
    EXPECT_EQ(info.way, NNPASS_BRIDGE_SHARED_WITH_WAITS) << info.description;
  } else {
    EXPECT_REFUSED(nnpass::Bridge::from_opengl(eglGetProcAddress, *device_), "NNPASS_STAGING_IF_NEEDED");
  }
}

TEST_P(OpenGl, ResizesAndIsReleasedWithFramesInFlight) {
  const auto bindings = add_one();
  std::vector<std::pair<GLuint, Texels>> results;
  for (int i = 0; i < 12; ++i) {
    const uint32_t width = 5 + 17 * (i / 3);
    const uint32_t height = 40 - 9 * (i / 3);
    const GLuint input = filled(width, height, pattern(width, height, i));
    // Every other frame is in place.
    results.emplace_back(i % 2 == 0 ? input : headless::make_texture(width, height),
                         plus_one(pattern(width, height, i)));
    run(bindings, input, results.back().first);
    if (i % 2 != 0) glDeleteTextures(1, &input);
  }
  bridge_.reset();
  for (const auto& [texture, expected] : results) EXPECT_EQ(headless::read_texture(texture), expected);
}

TEST_P(OpenGl, TheHostDoesNotWait) {
  if (bridge_->info().way != NNPASS_BRIDGE_SHARED) GTEST_SKIP() << bridge_->info().description;
  const auto bindings = add_one();
  const GLuint texture = filled(9, 9, pattern(9, 9, 0));
  run(bindings, texture, texture);
  const LongWork work(*device_);
  const nnpass::Completion busy = work.start();
  for (int i = 0; i < 3; ++i) run(bindings, texture, texture);
  EXPECT_FALSE(busy.is_done());
  EXPECT_EQ(headless::read_texture(texture), plus_one(plus_one(plus_one(plus_one(pattern(9, 9, 0))))));
}

TEST_P(OpenGl, EachFormatKeepsItsBits) {
  struct Case {
    GLenum internal, channels, type;
    uint32_t bytes;
  };
  for (const Case& one :
       std::initializer_list<Case>{{GL_R8, GL_RED, GL_UNSIGNED_BYTE, 1},
                                   {GL_RG8, GL_RG, GL_UNSIGNED_BYTE, 2},
                                   {GL_SRGB8_ALPHA8, GL_RGBA, GL_UNSIGNED_BYTE, 4},
                                   {GL_RGB10_A2, GL_RGBA, GL_UNSIGNED_INT_2_10_10_10_REV, 4},
                                   {GL_R11F_G11F_B10F, GL_RGB, GL_UNSIGNED_INT_10F_11F_11F_REV, 4},
                                   {GL_R16, GL_RED, GL_UNSIGNED_SHORT, 2},
                                   {GL_RG16, GL_RG, GL_UNSIGNED_SHORT, 4},
                                   {GL_RGBA16, GL_RGBA, GL_UNSIGNED_SHORT, 8},
                                   {GL_R16F, GL_RED, GL_HALF_FLOAT, 2},
                                   {GL_RG16F, GL_RG, GL_HALF_FLOAT, 4},
                                   {GL_RGBA16F, GL_RGBA, GL_HALF_FLOAT, 8},
                                   {GL_R32F, GL_RED, GL_FLOAT, 4},
                                   {GL_RG32F, GL_RG, GL_FLOAT, 8},
                                   {GL_RGBA32F, GL_RGBA, GL_FLOAT, 16}}) {
    SCOPED_TRACE(one.internal);
    Texels texels = pattern(19 * one.bytes, 5, 1);
    // No NaN or subnormal, in any of the floats.
    for (uint8_t& byte : texels) byte = (byte & 0x35) | 0x48;
    for (size_t i = 0; i < texels.size(); ++i) texels[i] &= i % 2 == 0 ? 0xff : 0x5b;
    const GLuint input = headless::make_texture(76, 5, one.internal);
    const GLuint output = headless::make_texture(76, 5, one.internal);
    glTextureSubImage2D(input, 0, 0, 0, 76, 5, one.channels, one.type, texels.data());
    EXPECT_TRUE(pass_through(input, output) == texels);
    Texels result(texels.size());
    glGetTextureImage(output, 0, one.channels, one.type, GLsizei(result.size()), result.data());
    EXPECT_TRUE(result == texels);
  }
}

TEST_P(OpenGl, TakesOldStyleTexturesAndFlipsAndLeavesTheStateAlone) {
  const Texels texels = {1, 2, 3, 255, 4, 5, 6, 255, 7, 8, 9, 255};
  const Texels flipped = {7, 8, 9, 255, 4, 5, 6, 255, 1, 2, 3, 255};
  for (const GLint format : {GL_RGBA, GL_RGB8, GL_SRGB8_ALPHA8}) {
    SCOPED_TRACE(format);
    std::array<GLuint, 2> textures = {};
    glGenTextures(2, textures.data());
    for (const GLuint texture : textures) {
      glBindTexture(GL_TEXTURE_2D, texture);
      glTexImage2D(GL_TEXTURE_2D, 0, format, 1, 3, 0, GL_RGBA, GL_UNSIGNED_BYTE,
                   (texture == textures[0] ? texels : flipped).data());
    }
    GLuint buffer = 0;
    glCreateBuffers(1, &buffer);
    glBindBuffer(GL_PIXEL_PACK_BUFFER, buffer);
    glScissor(0, 0, 1, 1);
    const std::array<GLenum, 3> switches = {GL_SCISSOR_TEST, GL_FRAMEBUFFER_SRGB, GL_RASTERIZER_DISCARD};
    const std::array<GLenum, 2> lengths = {GL_PACK_ROW_LENGTH, GL_UNPACK_ROW_LENGTH};
    for (const GLenum name : switches) glEnable(name);
    for (const GLenum name : lengths) glPixelStorei(name, 7);

    EXPECT_EQ(pass_through(textures[0], textures[1], true), flipped);

    const auto integer = [](GLenum name) {
      GLint value = 0;
      return glGetIntegerv(name, &value), static_cast<GLuint>(value);
    };
    for (const GLenum name : switches) EXPECT_TRUE(glIsEnabled(name));
    for (const GLenum name : lengths) EXPECT_EQ(integer(name), 7U);
    EXPECT_EQ(integer(GL_PIXEL_PACK_BUFFER_BINDING), buffer);
    EXPECT_EQ(integer(GL_TEXTURE_BINDING_2D), textures[1]);
    for (const GLenum name : lengths) glPixelStorei(name, 0);
    glDeleteBuffers(1, &buffer);
    EXPECT_EQ(headless::read_texture(textures[1]), texels);
  }
}

TEST_P(OpenGl, ResizingLeaksNoHandle) {
  const auto cycle = [&](uint32_t side) {
    const GLuint texture = headless::make_texture(side, side);
    pass_through(texture, texture);
    glDeleteTextures(1, &texture);
    glFinish();
  };
  for (uint32_t side = 1; side < 4; ++side) cycle(side);
  const auto before = open_files();
  for (uint32_t side = 4; side < 24; ++side) cycle(side);
  EXPECT_EQ(open_files(), before);
}

TEST_P(OpenGl, RefusalsNameTheRuleAndTheFix) {
  const auto begin = [&](GLuint texture) { bridge_->begin({{.access = kRead, .opengl_texture = texture}}); };
  const auto of_target = [](GLenum target) {
    GLuint texture = 0;
    glCreateTextures(target, 1, &texture);
    if (target == GL_TEXTURE_2D_MULTISAMPLE)
      glTextureStorage2DMultisample(texture, 4, GL_RGBA8, 4, 4, GL_TRUE);
    if (target == GL_TEXTURE_2D_ARRAY) glTextureStorage3D(texture, 1, GL_RGBA8, 4, 4, 2);
    return texture;
  };
  EXPECT_REFUSED(begin(12345), "12345 is not a texture");
  EXPECT_REFUSED(begin(of_target(GL_TEXTURE_2D)), "no storage");
  EXPECT_REFUSED(begin(of_target(GL_TEXTURE_CUBE_MAP)), "only a GL_TEXTURE_2D");
  EXPECT_REFUSED(begin(of_target(GL_TEXTURE_2D_MULTISAMPLE)), "resolve it");
  EXPECT_REFUSED(begin(of_target(GL_TEXTURE_2D_ARRAY)), "copy the layer");
  EXPECT_REFUSED(begin(headless::make_texture(4, 4, GL_RGBA8, 2)), "mipmaps");
  EXPECT_REFUSED(begin(headless::make_texture(4, 4, GL_DEPTH_COMPONENT24)), "copy it into one of r32f");
  EXPECT_REFUSED(begin(headless::make_texture(4, 4, GL_RGBA8UI)), "use such as GL_RGBA8");

  const auto bindings = add_one();
  const GLuint texture = filled(4, 4, pattern(4, 4, 1));
  EXPECT_REFUSED(run(bindings, headless::make_texture(4, 4, GL_SRGB8_ALPHA8), texture),
                 "put rgba8-srgb in its texture option");
  EXPECT_REFUSED(run(bindings, headless::make_texture(4, 5), texture), "the other tensors make it");
  run(bindings, texture, texture);
  EXPECT_EQ(headless::read_texture(texture), plus_one(pattern(4, 4, 1)));

  bridge_.reset();
  context_.reset();
  EXPECT_REFUSED(nnpass::opengl::identity(eglGetProcAddress), "no OpenGL context is current");
}

}  // namespace
}  // namespace sharing_test
