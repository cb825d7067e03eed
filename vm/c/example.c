/* Runs the model once, on tensors of ones. In this folder:
 *
 *     cc example.c -I. -L. -l$name -Wl,-rpath,. -o example && ./example [WEIGHTS]
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "pliant.h"

PLIANT_DECLARE_MODEL($name);

/* A size for each dynamic dim. The model takes any that fit together. */
static int64_t size_of(const char *dim) {
$sizes    (void)dim;
    return 1;
}

static uint64_t bits_of_one(pliant_dtype dtype) {
    switch (dtype) {
    case PLIANT_FLOAT64: return 0x3FF0000000000000;
    case PLIANT_FLOAT32: return 0x3F800000;
    case PLIANT_FLOAT16: return 0x3C00;
    case PLIANT_BFLOAT16: return 0x3F80;
    case PLIANT_STRING: return (uintptr_t)"1";
    default: return 1;
    }
}

static int make_input(pliant_tensor *tensor, const pliant_port *port) {
    const uint64_t one = bits_of_one(port->dtype);
    size_t count = 1, size = pliant_dtype_size(port->dtype);
    tensor->dtype = port->dtype;
    tensor->rank = port->rank < 0 ? 1 : port->rank;
    for (int axis = 0; axis < tensor->rank; axis++) {
        const char *name = port->rank < 0 ? "" : port->dim_names[axis];
        tensor->dims[axis] = name ? size_of(name) : port->dims[axis];
        count *= (size_t)tensor->dims[axis];
    }
    if (!(tensor->data = malloc(count * size + 1))) return 0;
    for (size_t i = 0; i < count; i++) memcpy((char *)tensor->data + i * size, &one, size);
    return 1;
}

static void print_output(const pliant_tensor *tensor, const pliant_port *port) {
    printf("%s: %s[", port->name, pliant_dtype_name(port->dtype));
    for (int axis = 0; axis < tensor->rank; axis++)
        printf("%s%lld", axis ? ", " : "", (long long)tensor->dims[axis]);
    puts("]");
}

int main(int argc, char **argv) {
    const pliant_model *model = pliant_get_$name();
    size_t input_count, output_count, state_count;
    const pliant_port *takes = pliant_inputs(model, &input_count);
    const pliant_port *gives = pliant_outputs(model, &output_count);
    pliant_state_tensors(model, &state_count);

    /* Zeroed outputs ask the library to allocate them. A zeroed optional input is left out. */
    pliant_tensor *inputs = calloc(input_count + output_count, sizeof *inputs);
    if (!inputs) return 1;
    pliant_tensor *outputs = inputs + input_count;
    int ok = 1;
    for (size_t i = 0; i < input_count; i++)
        if (!takes[i].is_optional) ok &= make_input(&inputs[i], &takes[i]);

    pliant_session *session = NULL;
    pliant_options options = {.weights = argc > 1 ? argv[1] : NULL};
    pliant_run_options run = {0};
    pliant_error error = {PLIANT_RUN_ERROR, "there is no memory for the inputs"};
    ok = ok && !pliant_open(model, &options, &session, &error);
    ok = ok && (!state_count || !pliant_state_new(model, &run.state, &error));
    ok = ok && !pliant_run(session, inputs, input_count, outputs, output_count, &run, &error);
    for (size_t i = 0; ok && i < output_count; i++) print_output(&outputs[i], &gives[i]);
    if (!ok) fprintf(stderr, "error: %s\n", error.message);

    pliant_free(outputs, output_count);
    pliant_state_free(run.state);
    pliant_close(session);
    for (size_t i = 0; i < input_count; i++) free(inputs[i].data);
    free(inputs);
    return !ok;
}
