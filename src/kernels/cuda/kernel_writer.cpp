#include "kernels/cuda/kernel_writer.h"

#include <fmt/format.h>

namespace nnpass::kernels::cuda {

KernelWriter::KernelWriter(plan::Builder& builder, std::string name)
    : builder_(builder), name_(std::move(name)), signature_(builder) {
  for (const ir::NamedSize& size : builder.graph().sizes) {
    const int id = static_cast<int>(sizes_.size());
    sizes_.push_back(named(ir::size_variable(id, size.range), fmt::format("a.s{}", id)));
  }
}

ir::Expr KernelWriter::named(ir::Expr variable, std::string text) {
  variables_.emplace_back(variable, std::move(text));
  return variable;
}

ir::Expr KernelWriter::coordinate(std::string text, const ir::Expr& extent) {
  return extent.is(1) ? ir::Expr(0) : named(ir::counter(next_variable(), extent), std::move(text));
}

ir::Expr KernelWriter::flag(std::string text) {
  return named(ir::local(next_variable(), DataType::boolean, {0, 1}), std::move(text));
}

codegen::CudaExpressions KernelWriter::body() const {
  constexpr int kIndentation = 2;
  codegen::CudaExpressions code(
      [this](int buffer) {
        return codegen::CudaBuffer{pointer(buffer), signature_.buffers().at(buffer).type};
      },
      kIndentation);
  for (const auto& [variable, text] : variables_) code.bind(variable, text);
  return code;
}

std::string KernelWriter::address(codegen::CudaExpressions& code, int buffer, const ir::Expr& offset) {
  return fmt::format("{} + {}", pointer(buffer), code.text(offset));
}

void KernelWriter::constant(std::string_view name, int64_t value) {
  members_ += fmt::format("  static constexpr int {} = {};\n", name, value);
}

void KernelWriter::condition(std::string_view name, bool value) {
  members_ += fmt::format("  static constexpr bool {} = {};\n", name, value);
}

void KernelWriter::element(DataType type) {
  const char* name = type == DataType::f16    ? "f16"
                     : type == DataType::bf16 ? "bf16"
                     : type == DataType::i8   ? "i8"
                     : type == DataType::u8   ? "u8"
                                              : "tf32";
  members_ += fmt::format("  static constexpr Element Type = Element::{};\n", name);
}

void KernelWriter::size(std::string_view name, const ir::Expr& value) {
  codegen::CudaExpressions code = body();
  code.line(fmt::format("return {};", code.text(value)));
  function("int", name, "", code);
}

void KernelWriter::input(std::string_view name, ir::ValueId value) {
  codegen::CudaExpressions code = body();
  code.line(fmt::format("return reinterpret_cast<const uint4*>({});", pointer(signature_.read(value))));
  function("const uint4*", name, "", code);
}

void KernelWriter::function(std::string_view result, std::string_view name, std::string_view parameters,
                            codegen::CudaExpressions& code) {
  members_ += fmt::format("  static NNPASS_INLINE {} {}(const Arguments& a{}{}) {{\n{}  }}\n", result, name,
                          parameters.empty() ? "" : ", ", parameters, code.take());
}

void KernelWriter::finish(plan::Dispatch dispatch, int blocks_per_processor) {
  std::vector<std::string> declarations;
  std::vector<std::string> names;
  for (const plan::Signature::Buffer& buffer : signature_.buffers()) {
    names.push_back(fmt::format("b{}", names.size()));
    declarations.push_back(fmt::format("{}{}* {}", buffer.written ? "" : "const ",
                                       codegen::cuda_type(buffer.type), names.back()));
  }
  const auto add_parameter = [&](const std::string& type, std::string name) {
    declarations.push_back(type + " " + name);
    names.push_back(std::move(name));
  };
  if (prefetch_request_) add_parameter("const char*", "next_weights");
  for (const ir::Expr& size : sizes_) {
    // Unused sizes are not passed, since each change of one would force an update of the CUDA graph.
    if (members_.find(fmt::format("a.s{}", size.id())) == std::string::npos) continue;
    dispatch.scalars.push_back(size);
    add_parameter("int", fmt::format("s{}", size.id()));
  }
  if (prefetch_request_) {
    dispatch.scalars.emplace_back(*prefetch_request_);
    add_parameter("int", "next_bytes");
  }

  dispatch.code.entry = name_ + "_kernel";
  std::string& text = dispatch.code.source;
  text = fmt::format("#include \"{}.cuh\"\n#include \"scalar.cuh\"\n\n", name_);
  text += fmt::format("struct Config {{\n  struct Arguments {{ {}; }};\n{}}};\n\n",
                      fmt::join(declarations, "; "), members_);
  text +=
      fmt::format("extern \"C\" __global__ void __launch_bounds__({}, {}) {}({}) {{\n", dispatch.workgroup[0],
                  blocks_per_processor, dispatch.code.entry, fmt::join(declarations, ", "));
  text += fmt::format("  {}<Config>({{{}}});\n}}\n", name_, fmt::join(names, ", "));

  dispatch.starts_early = builder_.target().compute_capability >= 90;
  builder_.add_step(signature_, std::move(dispatch));
}

}  // namespace nnpass::kernels::cuda
