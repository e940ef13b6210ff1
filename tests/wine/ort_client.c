/* Runs models on ONNX Runtime's DirectML provider, and on nothing else. Each argument is a folder with
 * model.onnx and input0.bin, input1.bin, ... It gets output0.bin, ..., or else error.txt. Its name is
 * printed when it is done. */
#define INITGUID
#include <d3d12.h>
#include <stdio.h>
#include <stdlib.h>
#include <windows.h>
/* MinGW lacks this annotation. */
#ifndef _Frees_ptr_opt_
#define _Frees_ptr_opt_
#endif
#include <onnxruntime_c_api.h>

#include "no_meta_commands.h"

enum { kMostPorts = 32 };

static const OrtApi* ort;

static FILE* open_in(const char* folder, const char* pattern, size_t number, const char* mode) {
  char name[32];
  char path[MAX_PATH];
  snprintf(name, sizeof(name), pattern, (int)number);
  snprintf(path, sizeof(path), "%s/%s", folder, name);
  FILE* file = fopen(path, mode);
  if (file == NULL) {
    perror(path);
    exit(1);
  }
  return file;
}

#define TRY(call)                      \
  do {                                 \
    OrtStatus* status = (call);        \
    if (status != NULL) return status; \
  } while (0)

static OrtStatus* read_input(OrtSession* session, OrtAllocator* allocator, const char* folder, size_t i,
                             OrtValue** value) {
  OrtTypeInfo* info;
  const OrtTensorTypeAndShapeInfo* tensor;
  ONNXTensorElementDataType type;
  size_t rank, bytes;
  int64_t sizes[16];
  void* data;
  TRY(ort->SessionGetInputTypeInfo(session, i, &info));
  TRY(ort->CastTypeInfoToTensorInfo(info, &tensor));
  TRY(ort->GetTensorElementType(tensor, &type));
  TRY(ort->GetDimensionsCount(tensor, &rank));
  TRY(ort->GetDimensions(tensor, sizes, rank));
  ort->ReleaseTypeInfo(info);
  /* A size that the model leaves free is 1. */
  for (size_t axis = 0; axis < rank; ++axis) sizes[axis] = llabs(sizes[axis]);
  TRY(ort->CreateTensorAsOrtValue(allocator, sizes, rank, type, value));
  TRY(ort->GetTensorSizeInBytes(*value, &bytes));
  TRY(ort->GetTensorMutableData(*value, &data));
  FILE* file = open_in(folder, "input%d.bin", i, "rb");
  const size_t read = fread(data, 1, bytes, file);
  fclose(file);
  return read == bytes ? NULL : ort->CreateStatus(ORT_INVALID_ARGUMENT, "an input's file is too short");
}

static OrtStatus* run(OrtSession* session, const char* folder) {
  OrtAllocator* allocator;
  size_t inputs, outputs;
  char* names[2][kMostPorts];
  OrtValue* values[2][kMostPorts] = {{NULL}};
  TRY(ort->GetAllocatorWithDefaultOptions(&allocator));
  TRY(ort->SessionGetInputCount(session, &inputs));
  TRY(ort->SessionGetOutputCount(session, &outputs));
  if (inputs > kMostPorts || outputs > kMostPorts)
    return ort->CreateStatus(ORT_INVALID_ARGUMENT, "too many ports");
  for (size_t i = 0; i < inputs; ++i) {
    TRY(ort->SessionGetInputName(session, i, allocator, &names[0][i]));
    TRY(read_input(session, allocator, folder, i, &values[0][i]));
  }
  for (size_t i = 0; i < outputs; ++i) TRY(ort->SessionGetOutputName(session, i, allocator, &names[1][i]));
  /* The second run binds anew what the first recorded. */
  for (int turn = 0; turn < 2; ++turn) {
    ZeroMemory(values[1], sizeof(values[1]));
    TRY(ort->Run(session, NULL, (const char* const*)names[0], (const OrtValue* const*)values[0], inputs,
                 (const char* const*)names[1], outputs, values[1]));
  }
  for (size_t i = 0; i < outputs; ++i) {
    size_t bytes;
    void* data;
    TRY(ort->GetTensorSizeInBytes(values[1][i], &bytes));
    TRY(ort->GetTensorMutableData(values[1][i], &data));
    FILE* file = open_in(folder, "output%d.bin", i, "wb");
    fwrite(data, 1, bytes, file);
    fclose(file);
  }
  return NULL;
}

static OrtStatus* run_all(HMODULE library, char** folders) {
  OrtEnv* environment;
  OrtSessionOptions* options;
  OrtStatus* (*add_directml)(OrtSessionOptions*, int) =
      (void*)GetProcAddress(library, "OrtSessionOptionsAppendExecutionProvider_DML");
  TRY(ort->CreateEnv(ORT_LOGGING_LEVEL_FATAL, "check", &environment));
  TRY(ort->CreateSessionOptions(&options));
  TRY(ort->SetIntraOpNumThreads(options, 1));
  TRY(ort->DisableMemPattern(options));
  TRY(ort->AddSessionConfigEntry(options, "session.disable_cpu_ep_fallback", "1"));
  TRY(add_directml(options, 0));
  for (; *folders != NULL; ++folders) {
    wchar_t path[MAX_PATH];
    swprintf(path, MAX_PATH, L"%hs/model.onnx", *folders);
    OrtSession* session = NULL;
    OrtStatus* status = ort->CreateSession(environment, path, options, &session);
    if (status == NULL) status = run(session, *folders);
    if (status != NULL) {
      FILE* file = open_in(*folders, "error.txt", 0, "w");
      fputs(ort->GetErrorMessage(status), file);
      fclose(file);
    }
    ort->ReleaseSession(session);
    puts(*folders);
    fflush(stdout);
  }
  ort->ReleaseSessionOptions(options);
  ort->ReleaseEnv(environment);
  return NULL;
}

/* Wine would otherwise start its debugger, and wait. */
static LONG WINAPI end_process(EXCEPTION_POINTERS* exception) { return EXCEPTION_EXECUTE_HANDLER; }

int main(int count, char** arguments) {
  const HMODULE library = LoadLibraryA("onnxruntime.dll");
  void* device = NULL;
  if (count < 2 || library == NULL ||
      FAILED(D3D12CreateDevice(NULL, D3D_FEATURE_LEVEL_11_0, &IID_ID3D12Device, &device))) {
    fputs("It needs onnxruntime.dll, Direct3D 12 and a folder.\n", stderr);
    return 2;
  }
  answer_no_meta_commands(device);
  SetUnhandledExceptionFilter(end_process);
  const OrtApiBase* (*base)(void) = (void*)GetProcAddress(library, "OrtGetApiBase");
  ort = base()->GetApi(ORT_API_VERSION);
  const OrtStatus* status = run_all(library, arguments + 1);
  if (status != NULL) fprintf(stderr, "%s\n", ort->GetErrorMessage(status));
  return status != NULL;
}
