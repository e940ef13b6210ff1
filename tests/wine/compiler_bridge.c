/* Stands in for d3dcompiler_47.dll under Wine 10, whose own cannot compile barriers. It hands each shader to
 * compile-for-wine, a Linux program that tests/wine/session writes. */
#include <d3dcompiler.h>
#include <stdio.h>

static HRESULT read_blob(const char* name, const char* suffix, ID3DBlob** blob) {
  char path[80];
  snprintf(path, sizeof(path), "%s.%s", name, suffix);
  FILE* file = fopen(path, "rb");
  if (file == NULL) return E_FAIL;
  fseek(file, 0, SEEK_END);
  const size_t size = (size_t)ftell(file);
  rewind(file);
  const HRESULT result = size > 0 ? D3DCreateBlob(size, blob) : E_FAIL;
  if (SUCCEEDED(result)) fread((*blob)->lpVtbl->GetBufferPointer(*blob), 1, size, file);
  fclose(file);
  return result;
}

__declspec(dllexport) HRESULT WINAPI
    D3DCompile(const void* source, SIZE_T size, const char* file_name, const D3D_SHADER_MACRO* macros,
               ID3DInclude* includes, const char* entry, const char* profile, UINT flags, UINT effect_flags,
               ID3DBlob** bytecode, ID3DBlob** messages) {
  static LONG count = 0;
  char name[64];
  char text[400];
  snprintf(name, sizeof(name), "Z:/tmp/shader-%lu-%llu-%ld", GetCurrentProcessId(), GetTickCount64(),
           InterlockedIncrement(&count));
  FILE* file = fopen(name, "wb");
  if (file == NULL) return E_FAIL;
  fwrite(source, 1, size, file);
  fclose(file);

  STARTUPINFOA start = {sizeof(start)};
  PROCESS_INFORMATION process;
  snprintf(text, sizeof(text), "sh /tmp/compile-for-wine %s %s %s", name + 2, entry, profile);
  if (!CreateProcessA("Z:\\bin\\sh", text, NULL, NULL, FALSE, 0, NULL, NULL, &start, &process)) return E_FAIL;
  /* Wine gives no handle to wait on for a Linux process. It removes the source when it is done. */
  for (int waited = 0; GetFileAttributesA(name) != INVALID_FILE_ATTRIBUTES && waited < 3000; ++waited)
    Sleep(20);
  read_blob(name, "log", messages);
  return read_blob(name, "dxbc", bytecode);
}
