/* The C host of the native runtime. It is one unit, so that it has no names but the public ones. */
#define _GNU_SOURCE
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model.h"

/* The core, from vm/native/. */
int64_t pliant_start(int64_t *state);
int64_t pliant_resume(int64_t *state);
int64_t pliant_now(void);
void pliant_call(pliant_packed function, int64_t *args, pliant_context *context);
void pliant_donate(int64_t *state, int64_t address, int64_t bytes);
void pliant_parallel_for(pliant_context *, pliant_body, int64_t *, int64_t, int64_t);
void pliant_forget_workers(void);
void pliant_dismiss_workers(void);

#define WORD(pointer) ((int64_t)(intptr_t)(pointer))
#define POINTER(word) ((void *)(intptr_t)(word))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define ROUNDED(size, unit) (((size) + (unit)-1) / (unit) * (unit))

/* Each uses only those above it. */
#include "system.c"
#include "errors.c"
#include "tensors.c"
#include "memory.c"
#include "weights.c"
#include "random.c"
#include "strings.c"
#include "inputs.c"
#include "outputs.c"
#include "state.c"
#include "step.c"
#include "session.c"
#include "run.c"
