// Counts what nnpass takes from the heap and from drivers on one thread, and refuses it on demand.
#pragma once

#include <cstdint>

namespace nnpass::robustness {

enum class Victim : uint8_t {
  nothing,
  allocation,   ///< One call of `new`.
  driver_call,  ///< One call, for lack of memory.
  device,       ///< It is lost at a driver call, and stays so.
};

struct Usage {
  int64_t allocations = 0;  ///< So far.
  int64_t bytes = 0;
  int64_t peak_bytes = 0;
  int64_t driver_objects = 0;
};

/// Of the threads that have a Watch.
Usage& usage();

/// While it lives, this thread's use counts, and the victim with that number fails. The thread is kept to one
/// core, so that compiling starts no others.
class Watch {
 public:
  explicit Watch(Victim victim = Victim::nothing, int64_t number = 0);
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  ~Watch();

  /// Whether there were that many.
  static bool has_struck();
};

/// For the stand-ins of drivers. Victim::nothing if the call is to succeed.
Victim fate_of_driver_call();

/// A driver's own allocations are neither counted nor refused.
class InsideDriver {
 public:
  InsideDriver();
  InsideDriver(const InsideDriver&) = delete;
  InsideDriver& operator=(const InsideDriver&) = delete;
  ~InsideDriver();

 private:
  bool was_watching_;
};

}  // namespace nnpass::robustness
