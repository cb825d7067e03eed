/* From the tensors that the entry function fills to those that the caller gets. */

static int overlap(const void *a, size_t a_bytes, const void *b, size_t b_bytes) {
    uintptr_t x = (uintptr_t)a, y = (uintptr_t)b;
    return a && b && a_bytes && b_bytes && (x < y ? y - x < a_bytes : x - y < b_bytes);
}

static pliant_status check_destinations(const border *side, const pliant_tensor *outputs,
                                        size_t count, const char *what, pliant_error *error) {
    TRY(check_count(side, outputs, count, what, error));
    for (size_t i = 0; i < count; i++) {
        const char *quoted = side->carriages[i].quoted;
        if ((uintptr_t)outputs[i].data % pliant_dtype_size(side->ports[i].dtype))
            return fail(error, PLIANT_INPUT_ERROR, "out[%s] is not aligned to its elements",
                        quoted);
        for (size_t j = 0; j < i; j++)
            if (overlap(outputs[i].data, outputs[i].capacity, outputs[j].data, outputs[j].capacity))
                return fail(error, PLIANT_INPUT_ERROR,
                            "out[%s] overlaps out[%s]; give it memory of its own", quoted,
                            side->carriages[j].quoted);
    }
    return PLIANT_OK;
}

static pliant_status check_apart(const pliant_model *model, const pliant_tensor *inputs,
                                 const pliant_tensor *outputs, pliant_error *error) {
    for (size_t j = 0; j < model->inputs.count; j++) {
        if (!is_given(&model->inputs, inputs, j)) continue;
        size_t bytes = (size_t)tensor_bytes(&inputs[j]);
        const char *const *texts = inputs[j].dtype == PLIANT_STRING ? inputs[j].data : NULL;
        for (size_t i = 0; i < model->outputs.count; i++) {
            const pliant_tensor *out = &outputs[i];
            int is_shared =
                out == &inputs[j] || overlap(out->data, out->capacity, inputs[j].data, bytes);
            for (size_t k = 0; texts && k < bytes / 8; k++)
                is_shared |= overlap(out->data, out->capacity, texts[k], 1);
            if (is_shared)
                return fail(error, PLIANT_INPUT_ERROR,
                            "out[%s] overlaps an input; give it memory of its own",
                            model->outputs.carriages[i].quoted);
        }
    }
    return PLIANT_OK;
}

/* Carries out `alloc_output`. `places` has the address of each carrier that has one so far. */
static pliant_status make_output(const pliant_model *model, const site *at, const int64_t *dims,
                                 int64_t rank, pliant_tensor *outputs, void **places, memory *m,
                                 pliant_error *error) {
    carrier which = model->carriers[at->immediate];
    pliant_tensor *tensor = &outputs[which.port];
    pliant_dtype dtype = model->outputs.ports[which.port].dtype;
    const char *quoted = model->outputs.carriages[which.port].quoted;
    int64_t bytes = bytes_of(which.role == CONTENT ? pliant_dtype_size(dtype) : 8, dims, rank);
    if (places[at->immediate])
        return fail(error, PLIANT_RUN_ERROR, "the bytecode allocates output %s twice", quoted);
    if (bytes < 0) {
        fail(error, PLIANT_RUN_ERROR, "output %s cannot have the shape ", at->note);
        return append_dims(error, dims, rank);
    }
    if (which.role == CONTENT) set_shape(tensor, dtype, dims, rank);
    int is_direct = which.role == CONTENT && dtype != PLIANT_STRING;
    if (!is_direct || !is_callers(tensor)) TRY(hold(m, bytes, "output ", at->note, error));
    if (is_direct) TRY(provide(tensor, bytes, quoted, error));
    places[at->immediate] = is_direct ? tensor->data : borrow(m, bytes, error);
    return error->status;
}

static pliant_status finish_outputs(const pliant_model *model, pliant_tensor *outputs,
                                    void *const *places, const strings *table,
                                    pliant_error *error) {
    int is_there = 1;
    for (size_t i = 0; i < model->carrier_count; i++) {
        carrier which = model->carriers[i];
        pliant_tensor *tensor = &outputs[which.port];
        const char *quoted = model->outputs.carriages[which.port].quoted;
        const int64_t *words = places[i];
        if (!words)
            return fail(error, PLIANT_RUN_ERROR, "the bytecode never fills output %s", quoted);
        if (which.role == FLAG) is_there = *(const char *)words;
        else if (model->outputs.ports[which.port].is_optional && !is_there)
            set_shape(tensor, PLIANT_ABSENT, NULL, 0);
        else if (which.role == RANKS) set_shape(tensor, tensor->dtype, words + 1, words[0]);
        else if (tensor->dtype == PLIANT_STRING)
            TRY(spell_out(table, words, tensor, quoted, error));
    }
    return PLIANT_OK;
}
