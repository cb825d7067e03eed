/* Tensors that outlive a run. Each group lies in one buffer, whose first axis counts them. */

/* The tensors fill the corner that has `dims`. The rest of `shape` is room to grow. */
typedef struct {
    char *data; /* NULL until the group's shape is known. */
    size_t capacity;
    int64_t shape[PLIANT_MAX_RANK + 1], dims[PLIANT_MAX_RANK + 1];
} held;

typedef struct {
    held now;
    /* For the run in progress: what it starts from and leaves, and what it has overwritten. */
    held before, after, saved;
    int64_t saved_axis, saved_start;
    held spare; /* A group that is replaced in every run takes turns with this. */
} group_state;

struct pliant_state {
    const pliant_model *model;
    atomic_flag is_in_use;
    group_state groups[];
};

static int64_t held_bytes(const state_group *group, const held *h) {
    return bytes_of(pliant_dtype_size(group->dtype), h->shape, group->rank + 1);
}

/* Gives memory to one that has its shape. */
static pliant_status fill_in(const state_group *group, held *h, system_advice pages,
                             pliant_error *error) {
    int64_t bytes = held_bytes(group, h);
    h->data = bytes < 0 ? NULL : allocate(h->capacity = (size_t)bytes, pages);
    return h->data ? PLIANT_OK : refused(error, MAX(bytes, 0), "the state");
}

static void drop(held *h) {
    release(h->data, h->capacity);
    h->data = NULL;
}

/* The address of position `start` along `axis`. */
static char *place_in(const state_group *group, const held *h, int64_t axis, int64_t start) {
    size_t element = pliant_dtype_size(group->dtype);
    return h->data + start * bytes_of(element, h->shape + axis + 1, group->rank - axis);
}

static void copy_box(char *to, const int64_t *to_shape, const char *from, const int64_t *from_shape,
                     const int64_t *dims, int64_t rank, size_t element) {
    if (!bytes_of(element, dims, rank)) return;
    size_t inner = rank ? (size_t)(rank - 1) * sizeof *dims : 0;
    if (!inner ||
        !(memcmp(dims + 1, to_shape + 1, inner) || memcmp(dims + 1, from_shape + 1, inner))) {
        memcpy(to, from, (size_t)bytes_of(element, dims, rank));
        return;
    }
    int64_t to_step = bytes_of(element, to_shape + 1, rank - 1);
    int64_t from_step = bytes_of(element, from_shape + 1, rank - 1);
    for (int64_t i = 0; i < dims[0]; i++)
        copy_box(to + i * to_step, to_shape + 1, from + i * from_step, from_shape + 1, dims + 1,
                 rank - 1, element);
}

static void copy_held(const state_group *group, held *to, const held *from) {
    copy_box(to->data, to->shape, from->data, from->shape, from->dims, group->rank + 1,
             pliant_dtype_size(group->dtype));
}

static pliant_status take_state(pliant_state *state, pliant_error *error) {
    if (!state) return missing(error, "state");
    TRY(check_model(state->model, error));
    if (!atomic_flag_test_and_set(&state->is_in_use)) return PLIANT_OK;
    return fail(error, PLIANT_ERROR,
                "the state is in use by another run; give each its own, or a copy");
}

static pliant_status leave_state(pliant_state *state, pliant_status status) {
    atomic_flag_clear(&state->is_in_use);
    return status;
}

pliant_status pliant_state_new(const pliant_model *model, pliant_state **state,
                               pliant_error *error) {
    CLEAR(error);
    if (!state) return missing(error, "state");
    *state = NULL;
    TRY(check_model(model, error));
    if (!model->group_count)
        return fail(error, PLIANT_ERROR, "the model keeps no state; compile it with `state=`");
    size_t bytes = sizeof **state + model->group_count * sizeof(group_state);
    if (!(*state = calloc(1, bytes))) return refused(error, (int64_t)bytes, "the state");
    (*state)->model = model;
    return leave_state(*state, PLIANT_OK);
}

void pliant_state_free(pliant_state *state) {
    for (size_t g = 0; state && g < state->model->group_count; g++)
        drop(&state->groups[g].now), drop(&state->groups[g].spare);
    free(state);
}

pliant_status pliant_state_copy(pliant_state *state, pliant_state **copy, pliant_error *error) {
    CLEAR(error);
    if (!copy) return missing(error, "copy");
    *copy = NULL;
    TRY(take_state(state, error));
    pliant_state_new(state->model, copy, error);
    for (size_t g = 0; !error->status && g < state->model->group_count; g++) {
        const state_group *group = &state->model->groups[g];
        held *own = &state->groups[g].now, *other = &(*copy)->groups[g].now;
        *other = *own;
        if (own->data && !fill_in(group, other, SMALL_PAGES, error)) copy_held(group, other, own);
    }
    if (error->status) pliant_state_free(*copy), *copy = NULL;
    return leave_state(state, error->status);
}

/* That of a group along the axis on which it grows, or -1. */
static int64_t length_of(const pliant_state *state, size_t g) {
    int32_t axis = state->model->groups[g].axis;
    return axis >= 0 && state->groups[g].now.data ? state->groups[g].now.dims[1 + axis] : -1;
}

int64_t pliant_state_length(const pliant_state *state) {
    int64_t longest = 0;
    for (size_t g = 0; state && g < state->model->group_count; g++)
        longest = MAX(longest, length_of(state, g));
    return longest;
}

pliant_status pliant_state_truncate(pliant_state *state, int64_t length, pliant_error *error) {
    CLEAR(error);
    TRY(take_state(state, error));
    const pliant_model *model = state->model;
    int64_t longest = pliant_state_length(state);
    if (length < 0 || length > longest)
        fail(error, PLIANT_ERROR, "the state cannot be cut to %lld, since it holds %lld",
             (long long)length, (long long)longest);
    for (size_t g = model->group_count; g--;)
        if (!model->groups[g].is_history)
            fail(error, PLIANT_ERROR,
                 "state %s is rewritten, so it cannot be cut back; keep a copy"
                 " of the state instead",
                 model->state.carriages[model->groups[g].first_port].quoted);
        else if (length_of(state, g) >= 0 && length_of(state, g) != longest)
            fail(error, PLIANT_ERROR, "the state's caches differ in length, so no one cut fits");
    for (size_t g = 0; !error->status && g < model->group_count; g++)
        if (length_of(state, g) >= 0) state->groups[g].now.dims[1 + model->groups[g].axis] = length;
    return leave_state(state, error->status);
}

static pliant_status read_group(const pliant_model *model, const state_group *group, const held *h,
                                pliant_tensor *tensors, pliant_error *error) {
    for (int32_t i = 0; i < group->count; i++) {
        pliant_tensor *tensor = &tensors[group->first_port + i];
        set_shape(tensor, group->dtype, h->data ? h->dims + 1 : group->first, group->rank);
        for (int axis = 0; axis < group->rank; axis++)
            if (tensor->dims[axis] < 0) tensor->dims[axis] = 1; /* No run has said yet. */
        const char *quoted = model->state.carriages[group->first_port + i].quoted;
        TRY(provide(tensor, tensor_bytes(tensor), quoted, error));
        if (!h->data) memset(tensor->data, 0, (size_t)tensor_bytes(tensor));
        else
            copy_box(tensor->data, tensor->dims, place_in(group, h, 0, i), h->shape + 1,
                     tensor->dims, group->rank, pliant_dtype_size(group->dtype));
    }
    return PLIANT_OK;
}

pliant_status pliant_state_read(pliant_state *state, pliant_tensor *tensors, size_t count,
                                pliant_error *error) {
    CLEAR(error);
    TRY(take_state(state, error));
    const pliant_model *model = state->model;
    check_destinations(&model->state, tensors, count, "tensors of state", error);
    for (size_t g = 0; !error->status && g < model->group_count; g++)
        read_group(model, &model->groups[g], &state->groups[g].now, tensors, error);
    return leave_state(state, error->status);
}

static pliant_status write_group(const border *side, const state_group *group, held *h,
                                 const pliant_tensor *tensors, pliant_error *error) {
    const pliant_tensor *first = &tensors[group->first_port];
    size_t size = (size_t)group->rank * sizeof *h->dims;
    for (int32_t i = group->first_port; i < group->first_port + group->count; i++) {
        TRY(check_tensor(&tensors[i], &side->ports[i], &side->carriages[i], "state", error));
        if (!memcmp(tensors[i].dims, first->dims, size)) continue;
        fail(error, PLIANT_INPUT_ERROR, "state %s is ", side->carriages[i].quoted);
        append_dims(error, tensors[i].dims, group->rank);
        append(error, ", but %s is ", side->carriages[group->first_port].quoted);
        append_dims(error, first->dims, group->rank);
        return append(error, "; set them alike");
    }
    h->shape[0] = h->dims[0] = group->count;
    memcpy(h->shape + 1, first->dims, size), memcpy(h->dims + 1, first->dims, size);
    TRY(fill_in(group, h, SMALL_PAGES, error));
    for (int32_t i = 0; i < group->count && h->capacity; i++)
        memcpy(place_in(group, h, 0, i), first[i].data, (size_t)tensor_bytes(first));
    return PLIANT_OK;
}

pliant_status pliant_state_write(pliant_state *state, const pliant_tensor *tensors, size_t count,
                                 pliant_error *error) {
    CLEAR(error);
    TRY(take_state(state, error));
    const pliant_model *model = state->model;
    check_count(&model->state, tensors, count, "tensors of state", error);
    for (size_t g = 0; !error->status && g < model->group_count; g++)
        write_group(&model->state, &model->groups[g], &state->groups[g].after, tensors, error);
    for (size_t g = 0; g < model->group_count; g++) {
        group_state *own = &state->groups[g];
        drop(error->status ? &own->after : &own->now);
        if (!error->status) own->now = own->after, own->after.data = NULL;
    }
    return leave_state(state, error->status);
}
