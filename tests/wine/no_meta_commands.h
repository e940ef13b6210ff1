/* Microsoft's DirectML.dll gives up if a device cannot list its metacommands, and Wine 10's cannot. */
#ifndef NNPASS_TESTS_WINE_NO_META_COMMANDS_H
#define NNPASS_TESTS_WINE_NO_META_COMMANDS_H

#include <windows.h>

static HRESULT STDMETHODCALLTYPE list_no_meta_commands(void* device, UINT* count, void* descriptions) {
  *count = 0;
  return S_OK;
}

/* It holds for every ID3D12Device of this process, as they share their table of methods. */
static void answer_no_meta_commands(void* device) {
  enum { kEnumerateMetaCommands = 59 };
  void** entry = *(void***)device + kEnumerateMetaCommands;
  DWORD protection;
  VirtualProtect(entry, sizeof(*entry), PAGE_EXECUTE_READWRITE, &protection);
  *entry = (void*)list_no_meta_commands;
}

#endif
