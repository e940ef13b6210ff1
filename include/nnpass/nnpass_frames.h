/* Running a network on every frame: small inputs by value, history, and slices. docs/guides/frames.md
 * explains them. */
#ifndef NNPASS_NNPASS_FRAMES_H
#define NNPASS_NNPASS_FRAMES_H

#include "nnpass/nnpass.h"

#ifdef __cplusplus
extern "C" {
#endif

/** Sets an input that the compile option "by-value" names, from its row-major elements in its own type. Each
 * run or recording keeps the value that was set when it was made. */
NNPASS_API nnpass_status nnpass_bindings_set_value(nnpass_bindings* bindings, const char* name,
                                                   const void* data, size_t bytes);

/** What one stream of frames carries from each to the next, for a program with the option "feedback". */
typedef struct nnpass_history nnpass_history;

/** Allocates two tensors for each input that is fed back, at the largest sizes, or one for a cache that is
 * updated in place. It starts out reset. */
NNPASS_API nnpass_status nnpass_history_create(const nnpass_program* program, nnpass_history** history);
/** Binds what the frame before wrote, and the place for this frame's. Call it once for each frame, after
 * binding the other inputs. The frames must then all run, in that order. */
NNPASS_API nnpass_status nnpass_history_advance(nnpass_history* history, nnpass_bindings* bindings);
/** The next frame is a first one. Frames that were advanced to already are not affected. */
NNPASS_API nnpass_status nnpass_history_reset(nnpass_history* history);
NNPASS_API void nnpass_history_release(nnpass_history* history);

/** From now on, running, recording or timing the bindings does only slice `index` of `count`; 0 of 1 is all.
 *  From the first slice to the last, their tensors, values and scratch memory must be left alone. */
NNPASS_API nnpass_status nnpass_bindings_set_slice(nnpass_bindings* bindings, int32_t index, int32_t count);
/** Runs the bindings several times and waits, so that their slices go by measured times, and not by
 * estimates. `count` gets the fewest slices that take at most `seconds` each, as far as the kernels can be
 * cut. */
NNPASS_API nnpass_status nnpass_bindings_measure_slices(nnpass_bindings* bindings, double seconds,
                                                        int32_t* count);

#ifdef __cplusplus
}
#endif

#endif
