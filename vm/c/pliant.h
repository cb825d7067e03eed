/* The C interface to models from `pliant export`. It is the same for every model, and later
 * releases only add to it.
 *
 * A function that can fail returns its status. It also fills `error`, unless that is NULL.
 * Nothing here prints, exits or aborts. Text is UTF-8. */
#ifndef PLIANT_H
#define PLIANT_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#define PLIANT_EXTERN extern "C"
#else
#define PLIANT_EXTERN extern
#endif

#ifndef PLIANT_API
#define PLIANT_API
#endif

/* ---- Errors ---- */

typedef enum pliant_status {
    PLIANT_OK = 0,
    PLIANT_ERROR = 1,        /* An option or a call is wrong. */
    PLIANT_INPUT_ERROR = 2,  /* A tensor has the wrong type, shape or memory. */
    PLIANT_RUN_ERROR = 3,    /* A bad index, sizes that do not fit, a limit, or no memory. */
    PLIANT_FILE_ERROR = 4,   /* The weights are missing, damaged or another model's. */
    PLIANT_TARGET_ERROR = 5, /* This CPU cannot run the library's code. */
    PLIANT_CANCELLED = 6     /* By `should_stop`. */
} pliant_status;

typedef struct pliant_error {
    pliant_status status;
    char message[2044];
} pliant_error;

/* ---- Tensors ---- */

/* ONNX's numbers. A type of under 8 bits takes a byte for each element, in its low bits. */
typedef enum pliant_dtype {
    PLIANT_ABSENT = 0, /* An optional input that is left out, or an output that is. */
    PLIANT_FLOAT32 = 1,
    PLIANT_UINT8 = 2,
    PLIANT_INT8 = 3,
    PLIANT_UINT16 = 4,
    PLIANT_INT16 = 5,
    PLIANT_INT32 = 6,
    PLIANT_INT64 = 7,
    PLIANT_STRING = 8, /* Each element is a `const char *`. */
    PLIANT_BOOL = 9,   /* A byte that is 0 or 1. */
    PLIANT_FLOAT16 = 10,
    PLIANT_FLOAT64 = 11,
    PLIANT_UINT32 = 12,
    PLIANT_UINT64 = 13,
    PLIANT_BFLOAT16 = 16,
    PLIANT_FLOAT8_E4M3FN = 17,
    PLIANT_FLOAT8_E4M3FNUZ = 18,
    PLIANT_FLOAT8_E5M2 = 19,
    PLIANT_FLOAT8_E5M2FNUZ = 20,
    PLIANT_UINT4 = 21,
    PLIANT_INT4 = 22,
    PLIANT_FLOAT4_E2M1FN = 23,
    PLIANT_FLOAT8_E8M0FNU = 24,
    PLIANT_UINT2 = 25,
    PLIANT_INT2 = 26,
    PLIANT_FLOAT6_E2M3FN = 27,
    PLIANT_FLOAT6_E3M2FN = 28
} pliant_dtype;

#define PLIANT_MAX_RANK 32

/* Elements are dense, in row-major order, and aligned to their size.
 *
 * For an input, set `dtype`, `rank`, `dims` and `data`. If `capacity` is not 0, it is checked too.
 *
 * For an output, the run sets `dtype`, `rank` and `dims`. Give it one of these:
 * - A zeroed tensor. The library allocates `data` and sets `is_owned`. Pass it to later runs to
 *   use that memory again, and in the end to `pliant_free`. It may outlive its session.
 * - Your own `data` and its `capacity`. If that is too small, the run fails with
 *   PLIANT_INPUT_ERROR. The message gives the bytes, and that output has its dims, but later ones
 *   may not. Strings need room for their text too. */
typedef struct pliant_tensor {
    pliant_dtype dtype;
    int32_t rank;
    int64_t dims[PLIANT_MAX_RANK];
    void *data;
    size_t capacity; /* In bytes. */
    int32_t is_owned;
} pliant_tensor;

/* Such as "float32", and its bytes. An unknown type gives "unknown" and 0. */
PLIANT_API const char *pliant_dtype_name(pliant_dtype dtype);
PLIANT_API size_t pliant_dtype_size(pliant_dtype dtype);

/* Frees what the library owns of these tensors, and zeroes those. The others are left alone. */
PLIANT_API void pliant_free(pliant_tensor *tensors, size_t count);

/* ---- Models ---- */

typedef struct pliant_model pliant_model;

/* A library that was exported with `--name NAME` has `pliant_get_NAME`. Declare that with this.
 * All that a model points to lasts as long as its library is loaded. */
#define PLIANT_DECLARE_MODEL(name) \
    PLIANT_EXTERN PLIANT_API const pliant_model *pliant_get_##name(void)
PLIANT_DECLARE_MODEL(model);

/* An input, an output or a tensor of the state. */
typedef struct pliant_port {
    const char *name;
    pliant_dtype dtype;
    int32_t rank;                 /* -1 if it varies. Then there are no dims. */
    const int64_t *dims;          /* -1 where the size is dynamic. */
    const char *const *dim_names; /* NULL where it is fixed. */
    int32_t is_optional;
} pliant_port;

/* Each gives an array and its length. Tensors are passed in this order. */
PLIANT_API const pliant_port *pliant_inputs(const pliant_model *model, size_t *count);
PLIANT_API const pliant_port *pliant_outputs(const pliant_model *model, size_t *count);
PLIANT_API const pliant_port *pliant_state_tensors(const pliant_model *model, size_t *count);

/* ---- External functions ---- */

typedef struct pliant_context pliant_context;
typedef void (*pliant_body)(int64_t *args, pliant_context *, int64_t begin, int64_t end,
                            int64_t thread);

struct pliant_context {
    /* Covers [0, tasks) with calls of the body on the session's threads, `grain` at a time. */
    void (*parallel_for)(pliant_context *, pliant_body, int64_t *args, int64_t tasks,
                         int64_t grain);
    int64_t threads;
    int64_t status;
    int64_t details[4];
};

/* `args` has the address of each input and output, and then their dims. 0 means success. */
typedef int32_t (*pliant_packed)(int64_t *args, pliant_context *context);

typedef struct pliant_external {
    const char *name;
    pliant_packed function;
} pliant_external;

/* ---- Sessions ---- */

typedef struct pliant_session pliant_session;

/* Zero it first. 0 or NULL asks for the default. */
typedef struct pliant_options {
    const char *weights;   /* Their path. By default NAME.weights, beside the library or program. */
    int32_t threads;       /* By default, every core that the process is allowed. */
    int32_t skip_checksum; /* Then the weights are read only as runs need them. */
    int64_t memory_limit;  /* The bytes of one run's intermediate tensors, outputs and state. */
    const uint64_t *seed;  /* Makes random ops repeatable, with the numbers that Python gives. */
    const pliant_external *externals;
    size_t external_count;
    int64_t flush_denormals; /* Then kernels take denormals to be 0. */
    int64_t reserved[7];
} pliant_options;

/* `options` may be NULL. Several threads may use one session at once. */
PLIANT_API pliant_status pliant_open(const pliant_model *model, const pliant_options *options,
                                     pliant_session **session, pliant_error *error);
/* No run of it may be in progress. NULL is ignored. The last session ends the worker threads. */
PLIANT_API void pliant_close(pliant_session *session);

/* The level of CPU whose code it runs, such as "cpu:x86-64-v3". */
PLIANT_API const char *pliant_target(const pliant_session *session);

/* A row of the packed-function table. The lists end with NULL. */
typedef struct pliant_function {
    const char *name;
    const char *kind;   /* "kernel", "shape_func" or "external" */
    const char *symbol; /* For an external, the name under which it is supplied. */
    const char *schedule;
    const char *const *op_types;
    const char *const *nodes;
    int32_t num_args;
    int32_t shape_func; /* The row that computes its sizes, or -1. */
} pliant_function;

PLIANT_API const pliant_function *pliant_functions(const pliant_session *session, size_t *count);

/* ---- Runs ---- */

typedef struct pliant_state pliant_state;

/* Zero it first. A run stops only between kernels. */
typedef struct pliant_run_options {
    pliant_state *state; /* For a model that keeps one. A run that fails leaves it as it was. */
    double timeout;      /* In seconds. */
    /* Called on the run's own thread, at its start and every few ms. Not 0 cancels the run. */
    int (*should_stop)(void *user);
    void *user;
    int64_t reserved[8];
} pliant_run_options;

/* `options` may be NULL. After a failure the outputs hold nothing of meaning, but may own memory.
 */
PLIANT_API pliant_status pliant_run(pliant_session *session, const pliant_tensor *inputs,
                                    size_t input_count, pliant_tensor *outputs, size_t output_count,
                                    const pliant_run_options *options, pliant_error *error);

/* ---- State ---- */

/* It is empty where an axis grows, and otherwise zeros. Its first run sets its batch.
 * It serves any session of the model, but only one call at a time. */
PLIANT_API pliant_status pliant_state_new(const pliant_model *model, pliant_state **state,
                                          pliant_error *error);
PLIANT_API pliant_status pliant_state_copy(pliant_state *state, pliant_state **copy,
                                           pliant_error *error);
PLIANT_API void pliant_state_free(pliant_state *state);

/* How many positions its cache holds, and forgetting all but the first `length` of them. */
PLIANT_API int64_t pliant_state_length(const pliant_state *state);
PLIANT_API pliant_status pliant_state_truncate(pliant_state *state, int64_t length,
                                               pliant_error *error);

/* These copy all its tensors out, as a run does its outputs, or in. */
PLIANT_API pliant_status pliant_state_read(pliant_state *state, pliant_tensor *tensors,
                                           size_t count, pliant_error *error);
PLIANT_API pliant_status pliant_state_write(pliant_state *state, const pliant_tensor *tensors,
                                            size_t count, pliant_error *error);

#ifdef __cplusplus
}
#endif
#endif
