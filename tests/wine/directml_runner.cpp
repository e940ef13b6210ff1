// Runs single operators on the DirectML.dll that its argument names. directml_runner.py is the other end.
//
// A message is its length in 8 bytes, and then its content. A request is these messages:
// - a DML_OPERATOR_DESC and all that it points to, with offsets for pointers;
// - where those pointers are;
// - the numbers of inputs and of outputs;
// - the content of each, or nothing if it is left out.
// The answer is an HRESULT, and after S_OK the content of each output.
#include <fcntl.h>
#include <io.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <span>
#include <vector>

#include "driver.h"
#include "no_meta_commands.h"

namespace {

template <class T>
std::vector<T> receive() {
  uint64_t bytes = 0;
  if (std::fread(&bytes, sizeof(bytes), 1, stdin) != 1) ExitProcess(0);
  std::vector<T> message(bytes / sizeof(T));
  if (std::fread(message.data(), 1, bytes, stdin) != bytes) ExitProcess(1);
  return message;
}

void answer(const void* content, uint64_t bytes) {
  std::fwrite(&bytes, sizeof(bytes), 1, stdout);
  std::fwrite(content, 1, bytes, stdout);
  std::fflush(stdout);
}

/// The other end sees the pipe close, and starts another process.
void require(bool condition) {
  if (!condition) ExitProcess(1);
}

template <class Interface>
struct Owned {
  ~Owned() {
    if (pointer != nullptr) pointer->Release();
  }
  Interface* operator->() const { return pointer; }
  Interface* pointer = nullptr;
};

/// A buffer on the device that all bindings are cut from, and its twins on the host.
struct Arena {
  static constexpr uint64_t kBytes = 1 << 20;

  DML_BUFFER_BINDING take(uint64_t bytes) {
    const DML_BUFFER_BINDING binding = {buffer, end, bytes};
    end += (bytes / DML_PERSISTENT_BUFFER_ALIGNMENT + 1) * DML_PERSISTENT_BUFFER_ALIGNMENT;
    require(end <= kBytes);
    return binding;
  }

  ID3D12Resource* buffer = make_buffer(kBytes, D3D12_HEAP_TYPE_DEFAULT);
  ID3D12Resource* upload = make_buffer(kBytes, D3D12_HEAP_TYPE_UPLOAD);
  ID3D12Resource* readback = make_buffer(kBytes, D3D12_HEAP_TYPE_READBACK);
  char* going = static_cast<char*>(map(upload));
  char* returned = static_cast<char*>(map(readback));
  uint64_t end = 0;
};

std::vector<DML_BINDING_DESC> descs_of(std::span<const DML_BUFFER_BINDING> bindings) {
  std::vector<DML_BINDING_DESC> descs;
  for (const DML_BUFFER_BINDING& binding : bindings)
    descs.push_back(binding.SizeInBytes > 0 ? DML_BINDING_DESC{DML_BINDING_TYPE_BUFFER, &binding}
                                            : DML_BINDING_DESC{});
  return descs;
}

HRESULT run(IDMLDevice* dml, Arena& arena, const DML_OPERATOR_DESC* desc,
            std::span<const DML_BUFFER_BINDING> inputs, std::span<const DML_BUFFER_BINDING> outputs) {
  Owned<IDMLOperator> op;
  Owned<IDMLCompiledOperator> compiled;
  Owned<IDMLOperatorInitializer> initializer;
  Owned<IDMLCommandRecorder> recorder;
  HRESULT result = dml->CreateOperator(desc, IID_PPV_ARGS(&op.pointer));
  if (result == S_OK)
    result = dml->CompileOperator(op.pointer, DML_EXECUTION_FLAG_NONE, IID_PPV_ARGS(&compiled.pointer));
  if (result == S_OK)
    result = dml->CreateOperatorInitializer(1, &compiled.pointer, IID_PPV_ARGS(&initializer.pointer));
  if (result == S_OK) result = dml->CreateCommandRecorder(IID_PPV_ARGS(&recorder.pointer));
  if (result != S_OK) return result;

  const DML_BUFFER_BINDING persistent = arena.take(compiled->GetBindingProperties().PersistentResourceSize);
  const auto submit = [&](IDMLDispatchable* dispatchable, const auto& bind) {
    const DML_BINDING_PROPERTIES needs = dispatchable->GetBindingProperties();
    const DML_BUFFER_BINDING temporary = arena.take(needs.TemporaryResourceSize);
    const DML_BINDING_TABLE_DESC table_desc = {
        dispatchable, {cpu_handle()}, {gpu_handle()}, needs.RequiredDescriptorCount};
    Owned<IDMLBindingTable> table;
    require(dml->CreateBindingTable(&table_desc, IID_PPV_ARGS(&table.pointer)) == S_OK);
    table->BindTemporaryResource(descs_of({&temporary, 1}).data());
    ID3D12GraphicsCommandList* commands = begin();
    bind(table.pointer);
    recorder->RecordDispatch(commands, dispatchable, table.pointer);
    copy(arena.buffer, arena.readback, 0);
    submit_and_wait();
    require(dml->GetDeviceRemovedReason() == S_OK);
  };
  submit(initializer.pointer, [&](IDMLBindingTable* table) {
    copy(arena.buffer, arena.upload, 1);
    table->BindOutputs(1, descs_of({&persistent, 1}).data());
  });
  submit(compiled.pointer, [&](IDMLBindingTable* table) {
    table->BindInputs(inputs.size(), descs_of(inputs).data());
    table->BindOutputs(outputs.size(), descs_of(outputs).data());
    table->BindPersistentResource(descs_of({&persistent, 1}).data());
  });
  return S_OK;
}

void serve(IDMLDevice* dml, Arena& arena) {
  std::vector<uint64_t> image = receive<uint64_t>();
  for (const uint64_t place : receive<uint64_t>())
    image[place / 8] += reinterpret_cast<uint64_t>(image.data());
  const std::vector<uint64_t> counts = receive<uint64_t>();
  std::vector<DML_BUFFER_BINDING> tensors;
  arena.end = 0;
  while (tensors.size() < counts[0] + counts[1]) {
    const std::vector<char> content = receive<char>();
    std::ranges::copy(content, arena.going + tensors.emplace_back(arena.take(content.size())).Offset);
  }
  const auto outputs = std::span(tensors).last(counts[1]);
  const HRESULT result = run(dml, arena, reinterpret_cast<const DML_OPERATOR_DESC*>(image.data()),
                             std::span(tensors).first(counts[0]), outputs);
  answer(&result, sizeof(result));
  if (result != S_OK) return;
  for (const DML_BUFFER_BINDING& output : outputs) answer(arena.returned + output.Offset, output.SizeInBytes);
}

}  // namespace

int main(int count, char** arguments) {
  _setmode(_fileno(stdin), _O_BINARY);
  _setmode(_fileno(stdout), _O_BINARY);
  // Wine would otherwise start its debugger, and wait.
  SetUnhandledExceptionFilter([](EXCEPTION_POINTERS*) -> LONG { return EXCEPTION_EXECUTE_HANDLER; });
  const auto create = reinterpret_cast<decltype(&DMLCreateDevice)>(
      count == 2 ? GetProcAddress(LoadLibraryA(arguments[1]), "DMLCreateDevice") : nullptr);
  answer_no_meta_commands(device());
  IDMLDevice* dml = nullptr;
  if (create == nullptr || create(device(), DML_CREATE_DEVICE_FLAG_NONE, IID_PPV_ARGS(&dml)) != S_OK) {
    std::fputs("It needs the path of a DirectML.dll that makes a device.\n", stderr);
    return 2;
  }
  for (Arena arena;;) serve(dml, arena);
}
