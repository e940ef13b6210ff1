#include "base/os_handle.h"

#ifdef _WIN32
#include <windows.h>
#else
#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#endif

#include "base/error.h"

namespace nnpass {

#ifdef _WIN32

OsHandle::~OsHandle() {
  if (value_ != kNone) CloseHandle(pointer());
}

OsHandle OsHandle::duplicate(intptr_t borrowed) {
  HANDLE process = GetCurrentProcess();
  HANDLE copy = nullptr;
  // Negative ones stand for this process and thread.
  require(borrowed > 0 && DuplicateHandle(process, reinterpret_cast<HANDLE>(borrowed), process, &copy, 0,
                                          FALSE, DUPLICATE_SAME_ACCESS) != FALSE,
          "{:#x} is not an open NT handle; those of GetSharedHandle do not serve, so use CreateSharedHandle",
          borrowed);
  return OsHandle(copy);
}

#else

OsHandle::~OsHandle() {
  if (value_ != kNone) close(descriptor());
}

OsHandle OsHandle::duplicate(intptr_t borrowed) {
  const bool fits = borrowed >= 0 && borrowed <= INT_MAX;
  const int copy = fcntl(fits ? static_cast<int>(borrowed) : -1, F_DUPFD_CLOEXEC, 0);
  if (copy < 0 && errno == EMFILE) fail(Fault::io, "the process has run out of file descriptors");
  require(copy >= 0, "{} is not an open file descriptor", borrowed);
  return OsHandle(copy);
}

#endif

}  // namespace nnpass
