# A variable that a program sets through Windows, and so not in the C library's copy, reaches nnpass.
cp "$BIN/nnpass.dll" .
x86_64-w64-mingw32-gcc-posix -I "$REPO/include" -o program.exe -x c - -x none nnpass.dll <<'END'
#include <nnpass/nnpass.h>
#include <stdio.h>
#include <windows.h>

int main(void) {
  nnpass_device* device = NULL;
  SetEnvironmentVariableW(L"NNPASS_VULKAN_WITHOUT", L"gr\u00f6\u00dfer");
  nnpass_device_open("vulkan", NULL, &device);
  return puts(nnpass_last_error()) < 0;
}
END
wine program.exe | grep 'NNPASS_VULKAN_WITHOUT: .*größer'
