// OpenGL's frames go through an ONNX Runtime session on Vulkan, and back.
#include <cstdio>

#include "bridges/egl_context.h"
#include "onnxruntime/upscaler.h"

namespace {

void example(const upscaling::Arguments& arguments) {
  const headless::EglContext context;
  const auto width = static_cast<GLsizei>(arguments.width);
  const auto height = static_cast<GLsizei>(arguments.height);
  const GLuint backdrop = headless::make_texture(arguments.width + arguments.frames, arguments.height);
  glTextureSubImage2D(backdrop, 0, 0, 0, width + static_cast<GLsizei>(arguments.frames), height, GL_RGBA,
                      GL_UNSIGNED_BYTE, upscaling::make_backdrop(arguments).data());
  const GLuint scene = headless::make_texture(arguments.width, arguments.height);
  std::vector<GLuint> results(arguments.frames);
  for (GLuint& result : results) result = headless::make_texture(2 * arguments.width, 2 * arguments.height);

  const auto device = nnpass::open_matching("vulkan", nnpass::opengl::identity(eglGetProcAddress));
  const auto bridge = nnpass::Bridge::from_opengl(eglGetProcAddress, device, arguments.staging);
  upscaling::Upscaler upscaler(device, arguments);
  for (uint32_t frame = 0; frame < arguments.frames; ++frame) {
    glCopyImageSubData(backdrop, GL_TEXTURE_2D, 0, static_cast<GLint>(frame), 0, 0, scene, GL_TEXTURE_2D, 0,
                       0, 0, 0, width, height, 1);
    upscaler.run(bridge, {.opengl_texture = scene}, {.opengl_texture = results[frame]});
  }
  std::printf("%s: %s\n", device.info().name, bridge.info().description);
  upscaler.check([&](uint32_t frame) { return headless::read_texture(results[frame]); });
}

}  // namespace

int main(int count, char** words) { return upscaling::run(count, words, example); }
