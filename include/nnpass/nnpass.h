/* nnpass: runs a neural network as one more pass in an application's frame. This is the C API (C99).
 *
 * - A function that can fail returns a status, and nnpass_last_error says why. It then changes nothing,
 *   and sets the handle that it would have made to NULL.
 * - A handle keeps alive what it depends on, so handles may be released in any order. Releasing NULL is fine.
 * - Every struct begins with its size. Zero it, then set `struct_size`, also if nnpass is to fill it in.
 * - Arguments are copied. Pointers that nnpass hands out last until their handle is changed or released.
 * - Text and paths are UTF-8.
 * - Threads may share a handle that they pass as const; any other use is for one thread at a time.
 */
#ifndef NNPASS_NNPASS_H
#define NNPASS_NNPASS_H

#include <stddef.h>
#include <stdint.h>

#if !defined(_WIN32)
#define NNPASS_API __attribute__((visibility("default")))
#elif defined(NNPASS_BUILDING_LIBRARY)
#define NNPASS_API __declspec(dllexport)
#else
#define NNPASS_API __declspec(dllimport)
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Errors and text ---- */

/** Later releases may add codes: treat all but NNPASS_OK as failure. */
typedef int32_t nnpass_status;
enum {
  NNPASS_OK = 0,
  NNPASS_ERROR_INVALID = 1,       /**< A wrong argument, model or file. */
  NNPASS_ERROR_UNSUPPORTED = 2,   /**< Valid, but beyond nnpass or this device. */
  NNPASS_ERROR_IO = 3,            /**< A file could not be read or written. */
  NNPASS_ERROR_OUT_OF_MEMORY = 4, /**< On the host or the device. */
  NNPASS_ERROR_DEVICE = 5,        /**< No such device, or its driver failed. */
  NNPASS_ERROR_INTERNAL = 6,      /**< A bug in nnpass. */
  NNPASS_ERROR_CANCELLED = 7      /**< By the application's progress function. */
};

/** One line about this thread's latest failure. It lasts until the thread's next one. */
NNPASS_API const char* nnpass_last_error(void);

/** "major.minor.patch" of the library that is loaded. */
NNPASS_API const char* nnpass_version(void);

/** A report: JSON, unless options ask for a table. Later releases may add members. */
typedef struct nnpass_text nnpass_text;

NNPASS_API const char* nnpass_text_get(const nnpass_text* text);
NNPASS_API void nnpass_text_release(nnpass_text* text);

/* ---- Options ---- */

/** Keys and values, listed in docs/reference/options.md. NULL stands for no options. A function that takes
 *  options refuses a key that it does not know. */
typedef struct nnpass_options nnpass_options;

NNPASS_API nnpass_status nnpass_options_create(nnpass_options** options);
/** Settings apply in order. Keys such as "shape" can be set several times, once for each name. */
NNPASS_API nnpass_status nnpass_options_set(nnpass_options* options, const char* key, const char* value);
/** Gets one line from the debug layer, on the thread that called nnpass. */
typedef void (*nnpass_log_function)(void* user, const char* message);
/** For programs that are compiled with the option "debug"; `user` must outlive them. Without a function,
 * their messages go to the standard error. */
NNPASS_API nnpass_status nnpass_options_set_log(nnpass_options* options, nnpass_log_function log, void* user);
/** Gets the stage of a compile, such as "planning", and a share of the work that rises from 0 to 1. It is
 *  called often, on the thread that called nnpass. Anything but 0 cancels the compile. */
typedef int32_t (*nnpass_compile_progress_function)(void* user, const char* stage, double done);
NNPASS_API nnpass_status nnpass_options_set_progress(nnpass_options* options,
                                                     nnpass_compile_progress_function progress, void* user);
NNPASS_API void nnpass_options_release(nnpass_options* options);

/* ---- Devices ---- */

typedef struct nnpass_device nnpass_device;

typedef struct nnpass_device_info {
  size_t struct_size;
  const char* api;          /**< "cpu", "cuda", "vulkan" */
  const char* name;         /**< "NVIDIA H100 80GB HBM3" */
  const char* architecture; /**< "sm_90a" */
} nnpass_device_info;

/** The devices of this machine, best first, and for each API that cannot be used, the reason. */
NNPASS_API nnpass_status nnpass_list_devices(nnpass_text** report);

/** `id` is an API with an optional number, such as "cpu" or "cuda:1". NULL or "" picks the best device
 * present. */
NNPASS_API nnpass_status nnpass_device_open(const char* id, const nnpass_options* options,
                                            nnpass_device** device);
NNPASS_API nnpass_status nnpass_device_get_info(const nnpass_device* device, nnpass_device_info* info);
NNPASS_API void nnpass_device_release(nnpass_device* device);

/* ---- Tensors ---- */

/** Numbered as in ONNX, so these also serve as attributes, such as `to` of Cast. */
typedef int32_t nnpass_type;
enum {
  NNPASS_FLOAT32 = 1,
  NNPASS_UINT8 = 2,
  NNPASS_INT8 = 3,
  NNPASS_UINT16 = 4,
  NNPASS_INT16 = 5,
  NNPASS_INT32 = 6,
  NNPASS_INT64 = 7,
  NNPASS_BOOL = 9, /**< One byte, 0 or 1. */
  NNPASS_FLOAT16 = 10,
  NNPASS_FLOAT64 = 11,
  NNPASS_UINT32 = 12,
  NNPASS_UINT64 = 13,
  NNPASS_BFLOAT16 = 16
};

/** The order of the dimensions in memory. Sizes are always listed in the model's own order. */
typedef int32_t nnpass_layout;
enum {
  NNPASS_LAYOUT_ROW_MAJOR = 0,
  NNPASS_LAYOUT_CHANNELS_LAST = 1 /**< Dimension 1 is innermost: sizes N, C, H, W lie as [N][H][W][C]. */
};

/** In a graph's input, a size (or a rank) that the compile option "shape" is to give. */
enum { NNPASS_FREE = -1 };

typedef struct nnpass_tensor_desc {
  size_t struct_size;
  nnpass_type type;
  nnpass_layout layout;
  int64_t rank;
  const int64_t* sizes;
  /** In elements. If NULL, the elements lie without gaps as `layout` says. */
  const int64_t* strides;
} nnpass_tensor_desc;

/** The bytes from the start of the first element to the end of the last. */
NNPASS_API nnpass_status nnpass_tensor_desc_get_bytes(const nnpass_tensor_desc* desc, size_t* bytes);

/** Fills `rank` strides for the description's sizes and layout, so that each row of a picture (W elements,
 *  or W times C with channels last) starts at a multiple of 128 bytes. */
NNPASS_API nnpass_status nnpass_tensor_desc_get_aligned_strides(const nnpass_tensor_desc* desc,
                                                                int64_t* strides);

/** A description and a device's memory. */
typedef struct nnpass_tensor nnpass_tensor;

/** New memory, aligned to 128 bytes and not cleared. */
NNPASS_API nnpass_status nnpass_tensor_create(const nnpass_device* device, const nnpass_tensor_desc* desc,
                                              nnpass_tensor** tensor);
/** The application's own memory, for a CPU device. It must outlive the runs that use it. */
NNPASS_API nnpass_status nnpass_tensor_wrap_host(const nnpass_device* device, const nnpass_tensor_desc* desc,
                                                 void* data, size_t bytes, nnpass_tensor** tensor);
/** Part of a tensor's memory under another description, such as a smaller picture. */
NNPASS_API nnpass_status nnpass_tensor_view(const nnpass_tensor* whole, const nnpass_tensor_desc* desc,
                                            size_t byte_offset, nnpass_tensor** view);
NNPASS_API nnpass_status nnpass_tensor_get_desc(const nnpass_tensor* tensor, nnpass_tensor_desc* desc);

/** Both copy the whole tensor as it lies, gaps included, so `bytes` is what nnpass_tensor_desc_get_bytes
 *  gives. They come after the runs already started, and return when the copy is done. */
NNPASS_API nnpass_status nnpass_tensor_upload(nnpass_tensor* tensor, const void* data, size_t bytes);
NNPASS_API nnpass_status nnpass_tensor_download(const nnpass_tensor* tensor, void* data, size_t bytes);
NNPASS_API void nnpass_tensor_release(nnpass_tensor* tensor);

/* ---- Graphs ---- */

/** ONNX's operators, joined by the names of their values. It belongs to no device. */
typedef struct nnpass_graph nnpass_graph;

typedef int32_t nnpass_attribute_kind;
enum {
  NNPASS_ATTRIBUTE_FLOAT = 1,  /**< `data` points to a float. */
  NNPASS_ATTRIBUTE_INT = 2,    /**< To an int64_t. */
  NNPASS_ATTRIBUTE_STRING = 3, /**< To text that ends in a zero. */
  NNPASS_ATTRIBUTE_TENSOR = 4, /**< To `count` bytes, which `tensor` describes. */
  NNPASS_ATTRIBUTE_FLOATS = 6, /**< To `count` floats. */
  NNPASS_ATTRIBUTE_INTS = 7,   /**< To `count` int64_t. */
  NNPASS_ATTRIBUTE_STRINGS = 8 /**< To `count` pointers to text. */
};

typedef struct nnpass_attribute {
  size_t struct_size;
  const char* name;
  nnpass_attribute_kind kind;
  const void* data;
  size_t count;
  const nnpass_tensor_desc* tensor;
} nnpass_attribute;

typedef struct nnpass_node {
  size_t struct_size;
  const char* op_type; /**< "Conv" */
  /** Names of values. NULL or "" is an optional one that is left out. */
  const char* const* inputs;
  size_t input_count;
  const char* const* outputs;
  size_t output_count;
  const nnpass_attribute* attributes;
  size_t attribute_count;
  const char* name;   /**< For messages and reports; may be NULL. */
  const char* domain; /**< NULL for ONNX's own operators. */
} nnpass_node;

/** An empty graph whose operators mean what they do in that version of ONNX's operator set. */
NNPASS_API nnpass_status nnpass_graph_create(int32_t opset, nnpass_graph** graph);
/** External data is looked for in the file's own folder. */
NNPASS_API nnpass_status nnpass_graph_load_onnx(const char* path, nnpass_graph** graph);
NNPASS_API nnpass_status nnpass_graph_parse_onnx(const void* data, size_t bytes, nnpass_graph** graph);

/** Programs will take the input with these strides or this layout. Sizes may be NNPASS_FREE. */
NNPASS_API nnpass_status nnpass_graph_add_input(nnpass_graph* graph, const char* name,
                                                const nnpass_tensor_desc* desc);
/** Weights. They are copied, and can never change, so compiling may fold and repack them. */
NNPASS_API nnpass_status nnpass_graph_add_constant(nnpass_graph* graph, const char* name,
                                                   const nnpass_tensor_desc* desc, const void* data,
                                                   size_t bytes);
/** The operator, its inputs and its attributes are checked when the graph is compiled. */
NNPASS_API nnpass_status nnpass_graph_add_node(nnpass_graph* graph, const nnpass_node* node);
NNPASS_API nnpass_status nnpass_graph_add_output(nnpass_graph* graph, const char* name);

NNPASS_API size_t nnpass_graph_input_count(const nnpass_graph* graph);
NNPASS_API nnpass_status nnpass_graph_get_input(const nnpass_graph* graph, size_t index, const char** name,
                                                nnpass_tensor_desc* desc);
/** Inputs that have a default, which the two above leave out. Each is a constant, unless the compile option
 *  "input" names it or a tensor is bound to it. */
NNPASS_API size_t nnpass_graph_default_count(const nnpass_graph* graph);
NNPASS_API nnpass_status nnpass_graph_get_default(const nnpass_graph* graph, size_t index, const char** name,
                                                  nnpass_tensor_desc* desc);
/** Checks the operators, their attributes, types and shapes as compiling with these options would, but
 *  quickly and with no device. It stops, with success, at a size that is free or depends on data. */
NNPASS_API nnpass_status nnpass_graph_check(const nnpass_graph* graph, const nnpass_options* options);
NNPASS_API void nnpass_graph_release(nnpass_graph* graph);

/* ---- Programs ---- */

/** Kernels and packed weights. It keeps no reference to its graph, but shares the weights of one that has
 *  inputs with defaults. */
typedef struct nnpass_program nnpass_program;

typedef struct nnpass_program_info {
  size_t struct_size;
  size_t input_count;
  size_t output_count;
  uint64_t persistent_bytes; /**< Device memory for the program. */
  uint64_t scratch_bytes;    /**< Device memory for each of its bindings. */
  uint64_t allocated_bytes;  /**< What nnpass holds on the device now, for it and all its bindings. */
  uint64_t compiles;         /**< The plans that have been compiled for it so far. Saved code is none. */
} nnpass_program_info;

/** If the graph has free sizes that are not declared, or sizes or branches that depend on data, the program
 *  is deferred: it compiles as it runs, cannot be recorded, and describes each output as of type 0 and
 *  rank NNPASS_FREE. */
NNPASS_API nnpass_status nnpass_compile(const nnpass_device* device, const nnpass_graph* graph,
                                        const nnpass_options* options, nnpass_program** program);
/** Needs no device: `target` is such as "cuda:sm_90a". The program can be explained, but not bound. */
NNPASS_API nnpass_status nnpass_compile_for_target(const char* target, const nnpass_graph* graph,
                                                   const nnpass_options* options, nnpass_program** program);

NNPASS_API nnpass_status nnpass_program_get_info(const nnpass_program* program, nnpass_program_info* info);
/** Sizes that vary are given at their largest. */
NNPASS_API nnpass_status nnpass_program_get_input(const nnpass_program* program, size_t index,
                                                  const char** name, nnpass_tensor_desc* desc);
NNPASS_API nnpass_status nnpass_program_get_output(const nnpass_program* program, size_t index,
                                                   const char** name, nnpass_tensor_desc* desc);
/** The kernel that each group of nodes got, in the order that they run. */
NNPASS_API nnpass_status nnpass_program_explain(const nnpass_program* program, const nnpass_options* options,
                                                nnpass_text** report);

/** Bindings that are created for `program` from now on count with those of `other`, so that two programs of
 *  one seeded model do not draw the same numbers. Call it before `program` is used. */
NNPASS_API nnpass_status nnpass_program_share_draws(nnpass_program* program, const nnpass_program* other);

/** Frees the device memory of the program and its bindings, and lets go of persistent memory that the
 *  application gave. The weights wait on the host. It waits for runs that nnpass started; recorded ones must
 *  have ended, and no other thread may be using the bindings. Running is an error until the next function. */
NNPASS_API nnpass_status nnpass_program_evict(nnpass_program* program);
/** Brings the memory back. If `persistent` is not NULL, the weights go, or move, into that tensor's memory.
 */
NNPASS_API nnpass_status nnpass_program_make_resident(nnpass_program* program,
                                                      const nnpass_tensor* persistent);
NNPASS_API void nnpass_program_release(nnpass_program* program);

/* ---- Running ---- */

/** The tensors and the scratch memory of a run. Make one for each thread, or each frame in flight. */
typedef struct nnpass_bindings nnpass_bindings;

/** The end of one run. */
typedef struct nnpass_completion nnpass_completion;

NNPASS_API nnpass_status nnpass_bindings_create(const nnpass_program* program, nnpass_bindings** bindings);
/** With that tensor's memory as scratch. Nothing in it lasts from one run to the next, so bindings of any
 *  programs may share it, if their runs go to one queue or stream or are otherwise ordered. */
NNPASS_API nnpass_status nnpass_bindings_create_with_scratch(const nnpass_program* program,
                                                             const nnpass_tensor* scratch,
                                                             nnpass_bindings** bindings);
/** Binds an input or an output. A new size within the compiled range compiles nothing, and allocates
 *  no device memory. The first tensor for an input that has a default compiles the program again, unless the
 *  option "input" named it. */
NNPASS_API nnpass_status nnpass_bindings_set(nnpass_bindings* bindings, const char* name,
                                             const nnpass_tensor* tensor);
/** What an output has to be, for the inputs that are bound now. */
NNPASS_API nnpass_status nnpass_bindings_describe_output(nnpass_bindings* bindings, const char* name,
                                                         nnpass_tensor_desc* desc);
/** A new handle to the tensor that is bound to an output, or that the latest run made for it.
 *  The next run may write to it again. */
NNPASS_API nnpass_status nnpass_bindings_get_output(const nnpass_bindings* bindings, const char* name,
                                                    nnpass_tensor** tensor);
NNPASS_API void nnpass_bindings_release(nnpass_bindings* bindings);

/** Starts a run, and on a GPU returns without waiting for it. `completion` may be NULL. Like recording, it
 *  refuses an output that overlaps other memory of the run, unless the program can work in place there.
 *  It gives memory to the outputs that are not bound, but for textures. */
NNPASS_API nnpass_status nnpass_run(nnpass_bindings* bindings, nnpass_completion** completion);
/** Fails, and names the node, if an index was out of range. The next run is not affected, but runs of one
 *  bindings that were in flight together fail together. */
NNPASS_API nnpass_status nnpass_completion_wait(nnpass_completion* completion);
/** 1 if the run checks indices, so that only a wait tells whether its outputs are right; otherwise 0. */
NNPASS_API int32_t nnpass_completion_checks_indices(const nnpass_completion* completion);
NNPASS_API nnpass_status nnpass_completion_is_done(nnpass_completion* completion, int32_t* is_done);
/** Neither waits for the run nor cancels it. */
NNPASS_API void nnpass_completion_release(nnpass_completion* completion);
/** For runs that are recorded, captured, timed or not waited for: fails if an index was out of range in any
 *  that has ended, and no call has told of it yet. Recorded runs of these bindings must have ended. */
NNPASS_API nnpass_status nnpass_bindings_check_indices(nnpass_bindings* bindings);

/** Runs this many times back to back, waits, and gives the total by the device's own timer. */
NNPASS_API nnpass_status nnpass_time(nnpass_bindings* bindings, int32_t runs, double* seconds);
/** Runs, and gives the report of nnpass_program_explain with the time of each kernel. */
NNPASS_API nnpass_status nnpass_profile(nnpass_bindings* bindings, const nnpass_options* options,
                                        nnpass_text** report);

/** Runs two programs of one model, such as a float32 and a float16 one, a kernel at a time, and waits.
 * Reports how far each float tensor that `other` stores lies from the same tensor of `reference`. */
NNPASS_API nnpass_status nnpass_compare_tensors(nnpass_bindings* reference, nnpass_bindings* other,
                                                nnpass_text** report);

/* ---- Tuning ---- */

/** Times the two in 20 alternating pairs, and reports their difference and whether it is real. */
NNPASS_API nnpass_status nnpass_compare(nnpass_bindings* first, nnpass_bindings* second,
                                        nnpass_text** report);

/** Gets one line, often, on the thread that called nnpass. Anything but 0 ends the work with what it has. */
typedef int32_t (*nnpass_progress_function)(void* user, const char* line);

/** Searches for the fastest kernels, knobs and register caps, and adds them to the tuning file at `path`,
 *  which need not exist. It takes the compile options, and "budget" in seconds. `progress` may be NULL.
 *  If the device fails on the way, the file still gets what was found until then. */
NNPASS_API nnpass_status nnpass_tune(const nnpass_device* device, const nnpass_graph* graph,
                                     const nnpass_options* options, const char* path,
                                     nnpass_progress_function progress, void* user, nnpass_text** report);

/** Times the built-in kernels on made-up layers, and writes the device's profile to `path`, for the compile
 * option "profile". Its options are "budget" in seconds, and "timings", a file that keeps the measured times.
 * If `device` is NULL it measures nothing, and fits the profile of "target" to that file. `progress` may be
 * NULL. */
NNPASS_API nnpass_status nnpass_calibrate(const nnpass_device* device, const nnpass_options* options,
                                          const char* path, nnpass_progress_function progress, void* user,
                                          nnpass_text** report);

#ifdef __cplusplus
}
#endif

#endif
