/* What one run does to a state, as in vm/state/step.py. None of it shows unless the run succeeds.
 */

/* Zeros, in the shape that the first run's inputs give. */
static pliant_status first_held(const state_group *group, const tie *ties, held *h, memory *m,
                                pliant_error *error) {
    if (group->unsized) return fail(error, PLIANT_INPUT_ERROR, "%s", group->unsized);
    h->shape[0] = group->count;
    for (int axis = 0; axis < group->rank; axis++) {
        int64_t rule = group->first[axis];
        const tie *met = rule < 0 ? &ties[~rule] : NULL;
        h->shape[axis + 1] = !met ? rule : met->tensor ? met->tensor->dims[met->axis] : 0;
    }
    memcpy(h->dims, h->shape, sizeof h->dims);
    TRY(reserve(m, held_bytes(group, h), "the state", "", error));
    TRY(fill_in(group, h, SMALL_PAGES, error));
    memset(h->data, 0, h->capacity);
    return PLIANT_OK;
}

/* Writes the rest of the entry function's arguments. */
static pliant_status begin_step(pliant_state *state, const tie *ties, int64_t *words, memory *m,
                                pliant_error *error) {
    int64_t total = 0;
    for (size_t g = 0; g < state->model->group_count; g++) {
        const state_group *group = &state->model->groups[g];
        held *before = &state->groups[g].before;
        *before = state->groups[g].now;
        if (!before->data) TRY(first_held(group, ties, before, m, error));
        state->groups[g].after = *before;
        total += held_bytes(group, before);
        *words++ = WORD(before->data);
        for (int axis = 0; axis <= group->rank; axis++) *words++ = before->shape[axis];
        *words++ = 0, *words++ = 0;
        for (int axis = 1; axis <= group->rank; axis++) *words++ = before->dims[axis];
    }
    return hold(m, total, "the state", "", error);
}

/* Keeps the thinnest slab that covers what the run is about to overwrite, if anything. */
static pliant_status save_overwritten(const state_group *group, group_state *own,
                                      const int64_t *start, const int64_t *stop,
                                      pliant_error *error) {
    const held *old = &own->before;
    int64_t best = 0, count = old->dims[0];
    for (int64_t axis = 1; axis <= group->rank; axis++) {
        int64_t overwritten = MIN(stop[axis - 1], old->dims[axis]) - start[axis - 1];
        if (overwritten <= 0) return PLIANT_OK;
        if (overwritten * old->dims[best] < count * old->dims[axis])
            best = axis, count = overwritten;
    }
    held *saved = &own->saved;
    own->saved_axis = best, own->saved_start = best ? start[best - 1] : 0;
    memcpy(saved->dims, old->dims, sizeof old->dims);
    saved->dims[best] = count;
    memcpy(saved->shape, saved->dims, sizeof old->dims);
    TRY(fill_in(group, saved, SMALL_PAGES, error));
    copy_box(saved->data, saved->shape, place_in(group, old, best, own->saved_start), old->shape,
             saved->dims, group->rank + 1, pliant_dtype_size(group->dtype));
    return PLIANT_OK;
}

/* Carries out `alloc_state`. The buffer is then `own->after`. */
static pliant_status open_group(const state_group *group, group_state *own, const int64_t *words,
                                memory *m, pliant_error *error) {
    int64_t rank = group->rank, keeps = words[4 * rank];
    size_t size = (size_t)rank * sizeof *words;
    held *after = &own->after;
    memcpy(after->dims + 1, words + rank, size);
    if (keeps && !memcmp(after->shape + 1, words, size))
        return save_overwritten(group, own, words + 2 * rank, words + 3 * rank, error);
    after->data = NULL;
    memcpy(after->shape + 1, words, size);
    int64_t bytes = held_bytes(group, after);
    TRY(hold(m, bytes, "the state", "", error));
    if (!keeps && own->spare.data && own->spare.capacity >= (size_t)bytes) {
        after->data = own->spare.data, after->capacity = own->spare.capacity;
        own->spare.data = NULL;
        return PLIANT_OK;
    }
    int is_full = !memcmp(words, words + rank, size);
    TRY(fill_in(group, after, is_full ? HUGE_PAGES : SMALL_PAGES, error));
    if (keeps) copy_held(group, after, &own->before);
    return PLIANT_OK;
}

static void end_step(pliant_state *state, int has_failed) {
    for (size_t g = 0; g < state->model->group_count; g++) {
        const state_group *group = &state->model->groups[g];
        group_state *own = &state->groups[g];
        int is_replaced = own->after.data != own->before.data;
        if (has_failed && own->saved.data)
            copy_box(place_in(group, &own->before, own->saved_axis, own->saved_start),
                     own->before.shape, own->saved.data, own->saved.shape, own->saved.dims,
                     group->rank + 1, pliant_dtype_size(group->dtype));
        drop(&own->saved);
        if (has_failed) {
            if (is_replaced) drop(&own->after);
            if (own->before.data != own->now.data) drop(&own->before);
        } else {
            own->now = own->after;
            if (is_replaced) drop(&own->spare), own->spare = own->before;
            if (own->spare.data && own->spare.capacity < own->now.capacity) drop(&own->spare);
        }
        own->before.data = own->after.data = NULL;
    }
}
