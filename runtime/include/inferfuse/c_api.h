/* The C interface. docs/c.md explains it.
 *
 * A function that can fail returns a status, and writes its reason to `error` unless that is null. Nothing is kept per
 * thread, so a handle may move between threads. A model is thread-safe; a context serves one call at a time. */
#ifndef INFERFUSE_C_API_H
#define INFERFUSE_C_API_H

/* NOLINTBEGIN(modernize-*) */

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum inferfuse_status {
  INFERFUSE_OK = 0,
  INFERFUSE_FAILED = 1,      /* Something went wrong while running. */
  INFERFUSE_INVALID = 2,     /* A bad argument or a bad file. */
  INFERFUSE_UNSUPPORTED = 3, /* A valid model uses something that inferfuse lacks. */
  INFERFUSE_OUT_OF_HOST_MEMORY = 4,
  INFERFUSE_DEVICE_LOST = 5 /* This process cannot use the GPU any more, with any model. Only a new process can. */
} inferfuse_status;

typedef struct inferfuse_error {
  /* Always terminated; a longer reason is cut. */
  char message[1024];
} inferfuse_error;

enum inferfuse_type {
  INFERFUSE_BOOL = 0,
  INFERFUSE_INT8 = 1,
  INFERFUSE_INT16 = 2,
  INFERFUSE_INT32 = 3,
  INFERFUSE_INT64 = 4,
  INFERFUSE_UINT8 = 5,
  INFERFUSE_UINT16 = 6,
  INFERFUSE_UINT32 = 7,
  INFERFUSE_UINT64 = 8,
  INFERFUSE_FLOAT16 = 9,
  INFERFUSE_BFLOAT16 = 10,
  INFERFUSE_FLOAT32 = 11,
  INFERFUSE_FLOAT64 = 12
};

enum inferfuse_location { INFERFUSE_HOST = 0, INFERFUSE_DEVICE = 1 };

enum inferfuse_log_level { INFERFUSE_LOG_DEBUG = 0, INFERFUSE_LOG_INFO = 1, INFERFUSE_LOG_WARNING = 2 };

enum { INFERFUSE_MAX_RANK = 32 };

/* A dense row-major array. */
typedef struct inferfuse_tensor {
  void* data;
  int32_t type;     /* An inferfuse_type. */
  int32_t location; /* An inferfuse_location. */
  int32_t rank;
  int64_t shape[INFERFUSE_MAX_RANK];
} inferfuse_tensor;

/* The sizes from `least` to `most`, `step` apart. */
typedef struct inferfuse_size_range {
  int64_t least;
  int64_t most;
  int64_t step;
} inferfuse_size_range;

typedef struct inferfuse_shape_range {
  int32_t rank;
  inferfuse_size_range sizes[INFERFUSE_MAX_RANK];
} inferfuse_shape_range;

typedef struct inferfuse_options inferfuse_options;
typedef struct inferfuse_model inferfuse_model;
typedef struct inferfuse_context inferfuse_context;

/* Called from any thread. `message` lasts for the call. */
typedef void (*inferfuse_log_sink)(void* user, int32_t level, const char* message);

/* The release, such as "0.1.0". */
const char* inferfuse_version(void);

inferfuse_status inferfuse_options_create(inferfuse_options** options, inferfuse_error* error);
/* Each destroy function accepts null. */
void inferfuse_options_destroy(inferfuse_options* options);
/* The names: device (auto, cpu, cuda, cuda:N), precision (fp32, tf32, fp16, bf16), kernels (auto, own, portable,
 * libraries), threads, memory_limit, workspace_limit, seed, and fuse, tune and fallback (true, false). Each use of
 * disabled_rules or keep_fp32 adds to a list. */
inferfuse_status inferfuse_options_set(inferfuse_options* options, const char* name, const char* value,
                                       inferfuse_error* error);
inferfuse_status inferfuse_options_set_log(inferfuse_options* options, inferfuse_log_sink sink, void* user,
                                           inferfuse_error* error);

/* Both take an ONNX model or an engine. `options` may be null, and neither it nor `contents` is needed afterwards. */
inferfuse_status inferfuse_model_load(const char* file, const inferfuse_options* options, inferfuse_model** model,
                                      inferfuse_error* error);
inferfuse_status inferfuse_model_from_memory(const void* contents, size_t bytes, const inferfuse_options* options,
                                             inferfuse_model** model, inferfuse_error* error);
/* Its contexts stay usable. */
void inferfuse_model_destroy(inferfuse_model* model);
inferfuse_status inferfuse_model_save_engine(const inferfuse_model* model, const char* file, inferfuse_error* error);

/* Given null, these four return "" or 0. Strings last as long as the model. */
const char* inferfuse_model_device_name(const inferfuse_model* model);
size_t inferfuse_model_input_count(const inferfuse_model* model);
size_t inferfuse_model_optional_input_count(const inferfuse_model* model);
size_t inferfuse_model_output_count(const inferfuse_model* model);
/* A declared input or output. A free dimension is -1, and so is an undeclared rank. `name` may be null. */
inferfuse_status inferfuse_model_input(const inferfuse_model* model, size_t index, const char** name,
                                       inferfuse_tensor* declared, inferfuse_error* error);
/* An input that has a default in the model. */
inferfuse_status inferfuse_model_optional_input(const inferfuse_model* model, size_t index, const char** name,
                                                inferfuse_tensor* declared, inferfuse_error* error);
inferfuse_status inferfuse_model_output(const inferfuse_model* model, size_t index, const char** name,
                                        inferfuse_tensor* declared, inferfuse_error* error);

inferfuse_status inferfuse_context_create(const inferfuse_model* model, inferfuse_context** context,
                                          inferfuse_error* error);
/* A context that keeps output `outputs[i]` on the device as the next run's input `inputs[i]`. Its runs neither take nor
 * give those tensors, and always wait for their work. */
inferfuse_status inferfuse_context_create_carrying(const inferfuse_model* model, const char* const* inputs,
                                                   const char* const* outputs, size_t count,
                                                   inferfuse_context** context, inferfuse_error* error);
void inferfuse_context_destroy(inferfuse_context* context);

/* Starts a new sequence. Each carried tensor will be zeros, with the next run's batch and any other free size 0. */
inferfuse_status inferfuse_reset(inferfuse_context* context, inferfuse_error* error);
/* Copies a carried tensor to the host. The data belongs to the context, and lasts until the next such call. */
inferfuse_status inferfuse_carried(inferfuse_context* context, const char* input, inferfuse_tensor* tensor,
                                   inferfuse_error* error);
/* Copies one from the host. */
inferfuse_status inferfuse_set_carried(inferfuse_context* context, const char* input, const inferfuse_tensor* tensor,
                                       inferfuse_error* error);
/* Row `i` of each carried tensor's batch becomes what row `rows[i]` was. */
inferfuse_status inferfuse_reorder(inferfuse_context* context, const int64_t* rows, size_t count,
                                   inferfuse_error* error);

/* From here on, `inputs` and `outputs` are in the model's order, less any that are carried. The optional inputs may
 * follow the others, as far as the last one that is fed; a tensor that is all zeros leaves its input at the default. */

/* Runs on inputs in host memory, and fills in `outputs`. Their data belongs to the context, and lasts until its next
 * inferfuse_run has returned. */
inferfuse_status inferfuse_run(inferfuse_context* context, const inferfuse_tensor* inputs, size_t input_count,
                               inferfuse_tensor* outputs, size_t output_count, inferfuse_error* error);
/* Runs into the caller's memory, on the host or on the device. */
inferfuse_status inferfuse_run_into(inferfuse_context* context, const inferfuse_tensor* inputs, size_t input_count,
                                    const inferfuse_tensor* outputs, size_t output_count, inferfuse_error* error);
/* Likewise on a cudaStream_t, without waiting. */
inferfuse_status inferfuse_enqueue(inferfuse_context* context, const inferfuse_tensor* inputs, size_t input_count,
                                   const inferfuse_tensor* outputs, size_t output_count, void* stream,
                                   inferfuse_error* error);
inferfuse_status inferfuse_wait(inferfuse_context* context, inferfuse_error* error);
/* Compiles, tunes and allocates for the shapes of `inputs`, and sets the types and shapes of `outputs`. It touches no
 * tensor's data or location, but for seeing whether an optional input is all zeros. */
inferfuse_status inferfuse_warm_up(inferfuse_context* context, const inferfuse_tensor* inputs, size_t input_count,
                                   inferfuse_tensor* outputs, size_t output_count, inferfuse_error* error);
/* The same by running on `inputs`, in host memory, for a model whose branches or later shapes depend on values. */
inferfuse_status inferfuse_warm_up_on(inferfuse_context* context, const inferfuse_tensor* inputs, size_t input_count,
                                      inferfuse_tensor* outputs, size_t output_count, inferfuse_error* error);
/* Compiles, tunes and allocates for all shapes within the range of each input that is not optional. Sets the
 * types and shapes of `outputs` to those for the largest inputs. */
inferfuse_status inferfuse_warm_up_range(inferfuse_context* context, const inferfuse_shape_range* ranges,
                                         size_t input_count, inferfuse_tensor* outputs, size_t output_count,
                                         inferfuse_error* error);

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*) */

#endif
