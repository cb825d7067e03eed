/* Element types, and the memory of tensors that cross the border. */

#define MAPPED_BYTES                                                            \
    (32 << 10) /* From here on memory is mapped, so that freeing gives it back. \
                */
#define LARGEST_BYTES ((int64_t)1 << 62)

static const struct {
    pliant_dtype dtype;
    const char *name;
    size_t size;
} dtypes[] = {DTYPES, {PLIANT_ABSENT, "unknown", 0}};

static size_t dtype_row(pliant_dtype dtype) {
    size_t row = 0;
    while (dtypes[row].size && dtypes[row].dtype != dtype) row++;
    return row;
}

const char *pliant_dtype_name(pliant_dtype dtype) { return dtypes[dtype_row(dtype)].name; }
size_t pliant_dtype_size(pliant_dtype dtype) { return dtypes[dtype_row(dtype)].size; }

/* -1 if a dim is negative, or if those that are not 0 overflow. */
static int64_t bytes_of(size_t element, const int64_t *dims, int64_t rank) {
    int64_t bytes = (int64_t)element, is_empty = 0;
    for (int64_t axis = 0; axis < rank; axis++) {
        is_empty |= !dims[axis];
        if (dims[axis] < 0 || __builtin_mul_overflow(bytes, MAX(dims[axis], 1), &bytes)) return -1;
    }
    return bytes > LARGEST_BYTES ? -1 : is_empty ? 0 : bytes;
}

static int64_t tensor_bytes(const pliant_tensor *tensor) {
    return bytes_of(pliant_dtype_size(tensor->dtype), tensor->dims, tensor->rank);
}

/* Aligned to ALIGNMENT. With small pages, room to spare takes up no memory. */
static void *allocate(size_t bytes, system_advice pages) {
    return bytes < MAPPED_BYTES ? system_allocate(MAX(bytes, 1), ALIGNMENT)
                                : system_map(bytes, pages);
}

static void release(void *memory, size_t bytes) {
    if (memory && bytes < MAPPED_BYTES) system_release(memory);
    else if (memory) system_unmap(memory, bytes);
}

void pliant_free(pliant_tensor *tensors, size_t count) {
    for (size_t i = 0; tensors && i < count; i++)
        if (tensors[i].is_owned) {
            release(tensors[i].data, tensors[i].capacity);
            memset(&tensors[i], 0, sizeof tensors[i]);
        }
}

static int is_callers(const pliant_tensor *tensor) { return tensor->data && !tensor->is_owned; }

static void set_shape(pliant_tensor *tensor, pliant_dtype dtype, const int64_t *dims,
                      int64_t rank) {
    tensor->dtype = dtype, tensor->rank = (int32_t)rank;
    for (int64_t axis = 0; axis < rank; axis++) tensor->dims[axis] = dims[axis];
}

/* Gives room to a tensor that is to be filled. */
static pliant_status provide(pliant_tensor *tensor, int64_t bytes, const char *quoted,
                             pliant_error *error) {
    if (tensor->data && (size_t)bytes <= tensor->capacity) return PLIANT_OK;
    if (is_callers(tensor))
        return fail(error, PLIANT_INPUT_ERROR, "out[%s] has %llu bytes, but that output needs %lld",
                    quoted, (unsigned long long)tensor->capacity, (long long)bytes);
    /* One that has grown once, as a KV cache does, is likely to grow again. */
    size_t capacity = (size_t)(tensor->data ? bytes + bytes / 2 : bytes);
    release(tensor->data, tensor->capacity);
    tensor->data = allocate(capacity, HUGE_PAGES);
    tensor->is_owned = tensor->data != NULL, tensor->capacity = tensor->data ? capacity : 0;
    if (tensor->data) return PLIANT_OK;
    refused(error, bytes, "output ");
    return append(error, "%s", quoted);
}

/* All that can be said of a tensor that is to be read, without its dims' names. */
static pliant_status check_tensor(const pliant_tensor *tensor, const pliant_port *port,
                                  const carriage *how, const char *what, pliant_error *error) {
    const pliant_status wrong = PLIANT_INPUT_ERROR;
    if (tensor->dtype != port->dtype)
        return fail(error, wrong, "%s %s is %s, but the model takes %s", what, how->quoted,
                    pliant_dtype_name(tensor->dtype), pliant_dtype_name(port->dtype));
    if (tensor->rank < 0 || tensor->rank > PLIANT_MAX_RANK)
        return fail(error, wrong, "%s %s cannot have rank %d", what, how->quoted, tensor->rank);
    int axis = 0;
    if (tensor->rank == port->rank)
        while (axis < port->rank &&
               (how->rules[axis] < 0 || how->rules[axis] == tensor->dims[axis]))
            axis++;
    int64_t bytes = tensor_bytes(tensor);
    if (bytes < 0 || (port->rank >= 0 && (tensor->rank != port->rank || axis < port->rank))) {
        fail(error, wrong, "%s %s has shape ", what, how->quoted);
        append_dims(error, tensor->dims, tensor->rank);
        if (bytes < 0) return append(error, ", which no array can have");
        append(error, ", but the model takes %s; ", how->takes);
        if (tensor->rank != port->rank)
            return append(error, "pass an array of rank %d, not %d", port->rank, tensor->rank);
        return append(error, "axis %d must be %lld, not %lld", axis, (long long)how->rules[axis],
                      (long long)tensor->dims[axis]);
    }
    if (bytes && !tensor->data) return fail(error, wrong, "%s %s has no data", what, how->quoted);
    if (bytes && (uintptr_t)tensor->data % pliant_dtype_size(port->dtype))
        return fail(error, wrong, "%s %s is not aligned to its elements", what, how->quoted);
    if (tensor->capacity && tensor->capacity < (size_t)bytes)
        return fail(error, wrong, "%s %s has %llu bytes, but its shape needs %lld", what,
                    how->quoted, (unsigned long long)tensor->capacity, (long long)bytes);
    return PLIANT_OK;
}

static pliant_status check_count(const border *side, const void *tensors, size_t count,
                                 const char *what, pliant_error *error) {
    if (count == side->count && (tensors || !count)) return PLIANT_OK;
    return fail(error, PLIANT_INPUT_ERROR, "%llu tensors were passed for the model's %llu %s",
                tensors ? (unsigned long long)count : 0, (unsigned long long)side->count, what);
}

static const pliant_port *listed(const pliant_model *model, size_t member, size_t *count) {
    static const border none = {0};
    int is_known = model && model->runtime == RUNTIME;
    const border *side = is_known ? (const border *)((const char *)model + member) : &none;
    if (count) *count = side->count;
    return side->ports;
}

const pliant_port *pliant_inputs(const pliant_model *model, size_t *count) {
    return listed(model, offsetof(pliant_model, inputs), count);
}

const pliant_port *pliant_outputs(const pliant_model *model, size_t *count) {
    return listed(model, offsetof(pliant_model, outputs), count);
}

const pliant_port *pliant_state_tensors(const pliant_model *model, size_t *count) {
    return listed(model, offsetof(pliant_model, state), count);
}
