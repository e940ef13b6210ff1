// Raw frames from the standard input to the standard output. While one frame runs, the next is read and
// uploaded, and the last is downloaded and written.
#include <algorithm>
#include <future>

#include "base/error.h"
#include "cli/many/many.h"
#include "cli/many/pixel_graphs.h"
#include "cli/many/progress.h"

#ifdef _WIN32
#include <fcntl.h>
#include <io.h>
#endif

namespace nnpass::cli {
namespace {

constexpr size_t kFramesInFlight = 3;

Sizes frame_shape(const Feed& feed, const Arguments& arguments) {
  Sizes sizes = feed.sizes_of_one();
  const PictureAxes axes = picture_axes(sizes, arguments.input_pictures);
  sizes[axes.height] = arguments.frame_height;
  sizes[axes.width] = arguments.frame_width;
  if (axes.channel && sizes[*axes.channel] == free_size) sizes[*axes.channel] = 3;
  std::ranges::replace(sizes, free_size, 1);
  require(fits(feed.port(), sizes), "a frame is {}, but the model takes {}", shape_text(sizes),
          shape_text(feed.port().desc.sizes));
  return sizes;
}

/// In ffmpeg's words.
std::string describe_frames(const TensorDesc& pixels) {
  const int64_t channels = pixels.sizes[2];
  return fmt::format("{}x{} {}", pixels.sizes[1], pixels.sizes[0],
                     channels == 1   ? "gray"
                     : channels == 3 ? "rgb24"
                                     : "rgba");
}

std::string output_for_frames(const Session& session) {
  const auto& files = session.output_files;
  const auto named = std::ranges::find_if(files, [](const std::string& file) { return !file.empty(); });
  require(named == files.end() || (*named == "-" && std::ranges::count(files, "") + 1 == std::ssize(files)),
          "--video writes one output, to the standard output: name it with -o NAME=-");
  require(!session.outputs.front().has_free_rank, "--video needs a model whose sizes do not depend on data");
  return session.outputs[named == files.end() ? 0 : static_cast<size_t>(named - files.begin())].name;
}

/// A copy waits for the runs before it in its stream. On CUDA each direction gets a stream of its own.
std::optional<Device> device_for_copies(const Session& session, const Arguments& arguments) {
  if (session.device.info().api != std::string_view("cuda")) return std::nullopt;
  return Device::open(arguments.device.empty() ? "cuda" : arguments.device);
}

/// Pixels on their way between the host and one of the model's tensors.
struct Passage {
  Passage(const Device& device, const std::optional<Device>& copier, const Program& conversion,
          const TensorDesc& desc)
      : bindings(conversion),
        pixels(device.allocate(desc)),
        for_copies(copier ? cuda::wrap(*copier, desc, cuda::pointer(pixels), desc.bytes()) : pixels),
        host(desc.bytes()) {}

  Bindings bindings;
  Tensor pixels;
  Tensor for_copies;
  std::vector<std::byte> host;
};

struct Slot {
  Passage in;
  Passage out;
};

std::vector<Slot> make_slots(const Session& session, const Arguments& arguments, const Feed& feed,
                             const Sizes& shape) {
  const Device& device = session.device;
  const std::string output_name = output_for_frames(session);
  const Tensor input = device.allocate({feed.port().desc.type, shape});
  session.bindings.set(feed.port().name, input);
  if (session.history) session.history->advance(session.bindings);
  session.bind_outputs();
  // That was only for the sizes.
  if (session.history) session.history->reset();
  const Tensor output = session.bindings.output(output_name);

  const TensorDesc out_pixels = with_context(
      "output " + quote(output_name), [&] { return pixels_for(output.desc(), arguments.output_pictures); });
  const Program decode = device.compile(pixels_to_tensor_graph(input.desc(), arguments.input_pictures));
  const Program encode = device.compile(tensor_to_pixels_graph(output.desc(), arguments.output_pictures));
  const std::optional<Device> uploader = device_for_copies(session, arguments);
  const std::optional<Device> downloader = device_for_copies(session, arguments);
  std::vector<Slot> slots;
  while (slots.size() < kFramesInFlight) {
    const Slot& slot = slots.emplace_back(
        Slot{{device, uploader, decode, pixels_for(input.desc(), arguments.input_pictures)},
             {device, downloader, encode, out_pixels}});
    slot.in.bindings.set("from", slot.in.pixels);
    slot.in.bindings.set("to", input);
    slot.out.bindings.set("to", slot.out.pixels);
  }
  return slots;
}

/// Each frame's work is given the frame before's, and lets go of it once that is done.
template <class Result>
void wait_for(std::shared_future<Result>& earlier) {
  if (earlier.valid()) std::exchange(earlier, {}).get();
}

}  // namespace

void run_video(const Arguments& arguments) {
  require(!is_terminal(stdin) && !is_terminal(stdout),
          "--video reads and writes raw frames: put it between two pipes");
#ifdef _WIN32
  _setmode(_fileno(stdin), _O_BINARY);
  _setmode(_fileno(stdout), _O_BINARY);
#endif
  const Feed feed(arguments, [](const std::string& file) { return file.empty() || file == "-"; });
  const Sizes shape = frame_shape(feed, arguments);
  const Session session = feed.open(shape);
  std::vector<Slot> slots = make_slots(session, arguments, feed, shape);
  const std::string output = output_for_frames(session);
  session.print_notes();
  fmt::print(stderr, "{} in, {} out, on {}\n", describe_frames(slots[0].in.pixels.desc()),
             describe_frames(slots[0].out.pixels.desc()), session.device_text());

  ProgressBar progress(0, "frames");
  std::shared_future<Completion> started;
  std::array<std::shared_future<void>, kFramesInFlight> written;
  size_t bytes = 0;
  size_t frame = 0;
  for (;; ++frame) {
    Slot& slot = slots[frame % kFramesInFlight];
    wait_for(written[frame % kFramesInFlight]);
    bytes = std::fread(slot.in.host.data(), 1, slot.in.host.size(), stdin);
    if (bytes < slot.in.host.size()) break;
    slot.in.for_copies.upload(slot.in.host);
    started = std::async(std::launch::async, [&session, &slot, &output, earlier = started]() mutable {
      wait_for(earlier);
      slot.in.bindings.run();
      if (session.history) session.history->advance(session.bindings);
      slot.out.bindings.set("from", session.bindings.output(output));
      session.bindings.run();
      return slot.out.bindings.run();
    });
    written[frame % kFramesInFlight] = std::async(
        std::launch::async, [&slot, &progress, run = started,
                             earlier = written[(frame + kFramesInFlight - 1) % kFramesInFlight]]() mutable {
          run.get().wait();
          slot.out.for_copies.download(slot.out.host.data(), slot.out.host.size());
          wait_for(earlier);
          if (std::fwrite(slot.out.host.data(), slot.out.host.size(), 1, stdout) != 1 ||
              std::fflush(stdout) != 0)
            fail(Fault::io, "cannot write to the standard output");
          progress.advance();
        });
  }
  wait_for(written[(frame + kFramesInFlight - 1) % kFramesInFlight]);
  progress.clear();
  require(std::ferror(stdin) == 0, "cannot read the standard input");
  require(bytes == 0, "the input ends {} bytes into frame {}: are its frames {}?", bytes, frame + 1,
          describe_frames(slots[0].in.pixels.desc()));
  require(frame > 0, "there are no frames on the standard input");
  fmt::print(stderr, "{}\n", progress.summary());
}

}  // namespace nnpass::cli
