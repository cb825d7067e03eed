/* From the caller's tensors to the words that the entry function takes. */

/* Where a named dim was first met. */
typedef struct {
    const pliant_tensor *tensor;
    int axis;
} tie;

static pliant_status unequal(const border *side, const pliant_tensor *tensors, tie here, tie first,
                             pliant_error *error) {
    size_t i = (size_t)(here.tensor - tensors), j = (size_t)(first.tensor - tensors);
    return fail(error, PLIANT_INPUT_ERROR,
                "input %s has %lld on axis %d, but '%s' is %lld on axis %d of input %s",
                side->carriages[i].quoted, (long long)here.tensor->dims[here.axis], here.axis,
                side->ports[i].dim_names[here.axis], (long long)first.tensor->dims[first.axis],
                first.axis, side->carriages[j].quoted);
}

/* Kernels take it on trust that a sequence's table fits its elements. */
static int fits_elements(const pliant_tensor *table, const pliant_tensor *elements) {
    int64_t left = elements->dims[0], columns = table->dims[1];
    for (int64_t item = 0; item < table->dims[0]; item++) {
        const int64_t *row = (const int64_t *)table->data + item * columns;
        if (!columns || row[0] < 0 || row[0] >= columns) return 0;
        for (int64_t axis = row[0] + 1; axis < columns; axis++)
            if (row[axis] != 1) return 0;
        int64_t count = bytes_of(1, row + 1, row[0]);
        if (count < 0 || (left -= count) < 0) return 0;
    }
    return left == 0 && columns > 0;
}

static int are_in_order(const pliant_tensor *keys) {
    const int64_t *numbers = keys->data;
    const char *const *texts = keys->data;
    for (int64_t i = 1; i < keys->dims[0]; i++)
        if (keys->dtype == PLIANT_STRING ? strcmp(texts[i - 1], texts[i]) >= 0
                                         : numbers[i - 1] >= numbers[i])
            return 0;
    return 1;
}

static pliant_status check_form(const pliant_tensor *tensor, const carriage *how,
                                pliant_error *error) {
    const pliant_status wrong = PLIANT_INPUT_ERROR;
    for (int64_t i = 0; tensor->dtype == PLIANT_STRING && i < tensor_bytes(tensor) / 8; i++)
        if (!((const char *const *)tensor->data)[i])
            return fail(error, wrong, "input %s must hold strings, but holds NULL", how->quoted);
    if (how->form == UNRANKED && how->rules[0] >= 0 && tensor->rank > how->rules[0])
        return fail(error, wrong, "input %s holds an array of rank %d, but the model takes %lld",
                    how->quoted, tensor->rank, (long long)how->rules[0]);
    if (how->form == SHAPES && !fits_elements(tensor, tensor - 1))
        return fail(error, wrong,
                    "input %s does not fit the sequence's elements; give each item"
                    " its rank and then its dims, padded with 1",
                    how->quoted);
    if (how->form == KEYS && (tensor->dims[0] != tensor[-1].dims[0] || !are_in_order(tensor)))
        return fail(error, wrong, "input %s must have a key for each value, in rising order",
                    how->quoted);
    return PLIANT_OK;
}

/* The second tensor of a sequence or a map goes with the first. */
static int is_given(const border *side, const pliant_tensor *tensors, size_t i) {
    form kind = side->carriages[i].form;
    return !side->ports[i].is_optional || tensors[i - (kind == SHAPES || kind == KEYS)].dtype;
}

static pliant_status check_inputs(const pliant_model *model, const pliant_tensor *tensors,
                                  size_t count, tie *ties, pliant_error *error) {
    const border *side = &model->inputs;
    if (check_count(side, tensors, count, "inputs", error))
        return append(error, "; it takes %s", model->signature);
    memset(ties, 0, model->tie_count * sizeof *ties);
    for (size_t i = 0; i < count; i++) {
        const carriage *how = &side->carriages[i];
        if (!is_given(side, tensors, i)) continue;
        if (tensors[i].dtype == PLIANT_ABSENT)
            return fail(error, PLIANT_INPUT_ERROR, "missing input %s; the model takes %s",
                        how->quoted, model->signature);
        TRY(check_tensor(&tensors[i], &side->ports[i], how, "input", error));
        TRY(check_form(&tensors[i], how, error));
        for (int axis = 0; axis < side->ports[i].rank; axis++) {
            if (how->rules[axis] >= 0) continue;
            tie here = {&tensors[i], axis}, *first = &ties[~how->rules[axis]];
            if (!first->tensor) *first = here;
            if (first->tensor->dims[first->axis] == tensors[i].dims[axis]) continue;
            unequal(side, tensors, here, *first, error);
            return append(error, "; make them equal, or if they may differ, rename one with"
                                 " `shapes=` when compiling");
        }
    }
    return PLIANT_OK;
}

/* Dims of one name need not be equal. If they are not, that is the likeliest cause of a failure. */
static int begin_with_misfit(const border *side, const pliant_tensor *tensors,
                             pliant_error *error) {
    for (size_t i = 0; i < side->count; i++)
        for (size_t j = 0; j <= i; j++) {
            const pliant_port *own = &side->ports[i], *other = &side->ports[j];
            if (!is_given(side, tensors, i) || !is_given(side, tensors, j)) continue;
            if (!tensor_bytes(&tensors[i]) || !tensor_bytes(&tensors[j])) continue;
            for (int a = 0; a < own->rank; a++)
                for (int b = 0; b < (i == j ? a : other->rank); b++)
                    if (own->dim_names[a] && other->dim_names[b] &&
                        tensors[i].dims[a] != tensors[j].dims[b] &&
                        !strcmp(own->dim_names[a], other->dim_names[b]))
                        return unequal(side, tensors, (tie){&tensors[i], a}, (tie){&tensors[j], b},
                                       error);
        }
    return 0;
}

static pliant_status make_string_table(const border *side, const pliant_tensor *tensors,
                                       strings *table, memory *m, pliant_error *error) {
    table->slots = 0;
    for (size_t i = 0; i < side->count; i++)
        if (side->ports[i].dtype == PLIANT_STRING && is_given(side, tensors, i))
            table->slots += (size_t)tensor_bytes(&tensors[i]) / 4;
    if (table->slots) table->texts = borrow(m, (int64_t)table->slots * 8, error);
    return error->status;
}

/* Writes from `*words` on, and leaves that after the last. */
static pliant_status bind_inputs(const border *side, const pliant_tensor *tensors, int64_t **words,
                                 strings *table, memory *m, pliant_error *error) {
    static const int64_t flags[] = {0, 1};
    int64_t *next = *words;
    TRY(make_string_table(side, tensors, table, m, error));
    for (size_t i = 0; i < side->count; i++) {
        const carriage *how = &side->carriages[i];
        const pliant_port *port = &side->ports[i];
        const pliant_tensor *tensor = &tensors[i];
        pliant_tensor zeros;
        int given = is_given(side, tensors, i);
        if (how->has_flag) *next++ = WORD(&flags[given]);
        if (!given) {
            zeros = (pliant_tensor){.dtype = port->dtype, .rank = port->rank < 0 ? 1 : port->rank};
            for (int axis = 0; axis < port->rank; axis++)
                zeros.dims[axis] = MAX(how->rules[axis], 0);
            if (!(zeros.data = borrow(m, tensor_bytes(&zeros), error))) return error->status;
            tensor = &zeros;
        }
        int64_t count = bytes_of(1, tensor->dims, tensor->rank), *indices;
        *next = WORD(count ? tensor->data : flags);
        if (given && port->dtype == PLIANT_STRING) {
            if (!(indices = borrow(m, 8 * count, error))) return error->status;
            for (int64_t k = 0; k < count; k++)
                indices[k] = index_of(table, ((const char *const *)tensor->data)[k]);
            *next = WORD(indices);
        }
        next++;
        if (how->form != UNRANKED) {
            for (int axis = 0; axis < tensor->rank; axis++) *next++ = tensor->dims[axis];
            continue;
        }
        int64_t room = how->rules[0] < 0 ? tensor->rank : how->rules[0];
        int64_t *row = borrow(m, 8 * (room + 1), error);
        if (!row) return error->status;
        row[0] = MIN(tensor->rank, room);
        for (int axis = 0; axis < room; axis++)
            row[axis + 1] = axis < row[0] ? tensor->dims[axis] : 1;
        *next++ = count, *next++ = WORD(row), *next++ = 1, *next++ = room + 1;
    }
    *words = next;
    return PLIANT_OK;
}
