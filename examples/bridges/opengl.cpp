// OpenGL draws, and the network runs on Vulkan.
#include "bridges/counting.h"
#include "bridges/egl_context.h"

namespace {

void example(const counting::Arguments& arguments) {
  const headless::EglContext context;
  const GLuint input = headless::make_texture(arguments.width, arguments.height);
  const GLuint output = headless::make_texture(arguments.width, arguments.height);
  const GLuint log = headless::make_texture(counting::kLogSide, counting::kLogSide);
  GLuint framebuffer = 0;
  glCreateFramebuffers(1, &framebuffer);
  glNamedFramebufferTexture(framebuffer, GL_COLOR_ATTACHMENT0, input, 0);

  const auto device = nnpass::open_matching(arguments.api, nnpass::opengl::identity(eglGetProcAddress));
  const auto bridge = nnpass::Bridge::from_opengl(eglGetProcAddress, device, arguments.staging);
  const nnpass::Bindings bindings(counting::compile_add_one(device, arguments.width, arguments.height));

  counting::Check check(arguments);
  std::array<GLsync, counting::kFramesInFlight> ends = {};
  for (int frame = 0; frame < arguments.frames; ++frame) {
    check.reach(frame);
    // As a swap chain would, this keeps the host from getting more than three frames ahead.
    GLsync& end = ends.at(frame % ends.size());
    if (end != nullptr) glClientWaitSync(end, GL_SYNC_FLUSH_COMMANDS_BIT, UINT64_MAX);
    glDeleteSync(end);

    glClearNamedFramebufferfv(framebuffer, GL_COLOR, 0, counting::colour_of(frame).data());
    bridge.run(bindings,
               {{.name = "input", .opengl_texture = input}, {.name = "output", .opengl_texture = output}});
    for (const counting::Note& note : counting::notes_for(frame, arguments)) {
      glCopyImageSubData(output, GL_TEXTURE_2D, 0, GLint(note.x), GLint(note.y), 0, log, GL_TEXTURE_2D, 0,
                         GLint(note.log_x), GLint(note.log_y), 0, 1, 1, 1);
    }
    end = glFenceSync(GL_SYNC_GPU_COMMANDS_COMPLETE, 0);
  }
  glFinish();
  check.reach(arguments.frames);
  if (glGetError() != GL_NO_ERROR) throw std::runtime_error("OpenGL reported an error");
  check.finish(bridge, headless::read_texture(log), headless::read_texture(output));
}

}  // namespace

int main(int count, char** words) { return counting::run(count, words, "vulkan", example); }
