/* Drives the native loop through a run, and does what its traps ask for. */

#define POLL_PERIOD_NS 1000000
#define NEVER_NS ((int64_t)1 << 61)

static int by_offset(const void *offset, const void *at) {
    return (int)(*(const int64_t *)offset - ((const site *)at)->offset);
}

static pliant_status failure(const pliant_session *session, const callee *function,
                             const int64_t *state, const pliant_tensor *inputs,
                             pliant_error *error) {
    if (begin_with_misfit(&session->model->inputs, inputs, error)) append(error, "; ");
    else fail(error, PLIANT_RUN_ERROR, "%s", "");
    if (state[STATUS] > 0 && state[STATUS] <= function->check_count)
        return append_check(error, function->checks[state[STATUS] - 1], state + DETAILS);
    return append(error, "%s failed with status %lld", function->description,
                  (long long)state[STATUS]);
}

static pliant_status grow_stack(const pliant_session *session, runner *r, const char *callee_name,
                                pliant_error *error) {
    int64_t *state = r->memory.state;
    if (state[DEPTH] >= MAX_CALL_DEPTH) {
        fail(error, PLIANT_RUN_ERROR, "calls of %s are nested more than ", callee_name);
        append_thousands(error, MAX_CALL_DEPTH);
        return append(error, " deep; check that the recursion ends");
    }
    int64_t words = 2 * state[STACK_WORDS] + session->level->largest_frame + LINK_WORDS;
    TRY(reserve(&r->memory, 8 * words, "the stack for calls of ", callee_name, error));
    int64_t *stack = realloc(r->stack, 8 * (size_t)words);
    if (!stack) return refused(error, 8 * words, "the stack");
    state[STACK] = WORD(r->stack = stack), state[STACK_WORDS] = words;
    return PLIANT_OK;
}

/* The built-ins of vm/builtins.py that random ops call. */
static pliant_status draw(pliant_session *session, int32_t builtin, int64_t *key,
                          pliant_error *error) {
    if (builtin == SEED && !session->is_seeded) { /* So that forked children draw different keys. */
        if (!system_random(key))
            return fail(error, PLIANT_RUN_ERROR, "the system gave no random numbers");
        *key &= INT64_MAX;
        return PLIANT_OK;
    }
    lock();
    *key = builtin == SEED ? next_key(&session->random) : session->draws[builtin]++;
    unlock();
    return PLIANT_OK;
}

static pliant_status handle(pliant_session *session, runner *r, int64_t trap,
                            const pliant_tensor *inputs, pliant_tensor *outputs, pliant_state *kept,
                            pliant_error *error) {
    const level *code = session->level;
    int64_t *state = r->memory.state, *args = state + ARGS, *words = session->words + state[AT];
    const site *at = bsearch(&state[AT], code->sites, code->site_count, sizeof *at, by_offset);
    switch (trap) {
    case OUTPUT:
        TRY(make_output(session->model, at, args, words[OPERAND_COUNT], outputs, r->places,
                        &r->memory, error));
        args[0] = WORD(r->places[at->immediate]);
        return PLIANT_OK;
    case NO_MEMORY:
        return grow_arena(&r->memory, args[0], at->note, error);
    case NO_STACK:
        return grow_stack(session, r, at->note, error);
    case FAILED:
        return failure(session, &code->callees[at->immediate], state, inputs, error);
    }
    if (at->opcode == INVOKE_OP)
        return draw(session, code->callees[at->immediate].builtin, POINTER(args[0]), error);
    group_state *own = &kept->groups[at->immediate];
    TRY(open_group(&session->model->groups[at->immediate], own, args, &r->memory, error));
    r->stack[state[FRAME] + words[HEADER_WORDS + words[OPERAND_COUNT]]] = WORD(own->after.data);
    return PLIANT_OK;
}

static pliant_status poll_caller(const pliant_run_options *options, int64_t began,
                                 pliant_error *error) {
    if (options->should_stop && options->should_stop(options->user))
        return fail(error, PLIANT_CANCELLED, "the run was cancelled");
    if (options->timeout > 0 && (double)(pliant_now() - began) >= options->timeout * 1e9)
        return fail(error, PLIANT_RUN_ERROR, "the run was stopped after its timeout of %g s",
                    options->timeout);
    return PLIANT_OK;
}

static pliant_status execute(pliant_session *session, runner *r, const pliant_tensor *inputs,
                             pliant_tensor *outputs, const pliant_run_options *options,
                             pliant_error *error) {
    const pliant_model *model = session->model;
    int64_t *state = r->memory.state, *words = r->stack;
    int64_t began = options->timeout > 0 ? pliant_now() : 0;
    state[STATUS] = state[LIVE] = 0, state[LIMIT] = session->limit;
    state[POLL_NS] = options->timeout > 0 || options->should_stop ? POLL_PERIOD_NS : NEVER_NS;
    memset(r->places, 0, model->carrier_count * sizeof *r->places);
    TRY(bind_inputs(&model->inputs, inputs, &words, &r->strings, &r->memory, error));
    if (options->state) TRY(begin_step(options->state, r->ties, words, &r->memory, error));
    TRY(poll_caller(options, began, error));
    for (int64_t trap = pliant_start(state); trap != DONE; trap = pliant_resume(state)) {
        if (trap != POLL) TRY(handle(session, r, trap, inputs, outputs, options->state, error));
        TRY(poll_caller(options, began, error));
    }
    return finish_outputs(model, outputs, r->places, &r->strings, error);
}

static pliant_status check_options(const pliant_model *model, const pliant_run_options *options,
                                   pliant_error *error) {
    const pliant_status wrong = PLIANT_INPUT_ERROR;
    if (!(options->timeout >= 0))
        return fail(error, PLIANT_ERROR, "`timeout` must be a number of seconds, or 0 for none");
    if (options->state && options->state->model != model)
        return fail(error, wrong,
                    "the state belongs to another model; pass one from pliant_state_new");
    if (!options->state && model->group_count)
        return fail(error, wrong,
                    "the model keeps state, but none was given; pass one from"
                    " pliant_state_new");
    return PLIANT_OK;
}

pliant_status pliant_run(pliant_session *session, const pliant_tensor *inputs, size_t input_count,
                         pliant_tensor *outputs, size_t output_count,
                         const pliant_run_options *options, pliant_error *error) {
    static const pliant_run_options defaults = {0};
    CLEAR(error);
    if (!session) return missing(error, "session");
    const pliant_model *model = session->model;
    options = options ? options : &defaults;
    TRY(check_model(model, error));
    TRY(check_options(model, options, error));
    runner *r = take_runner(session);
    if (!r) return refused(error, sizeof *r, "the run");
    if (!check_inputs(model, inputs, input_count, r->ties, error) &&
        !check_destinations(&model->outputs, outputs, output_count, "outputs", error) &&
        !check_apart(model, inputs, outputs, error) &&
        !(options->state && take_state(options->state, error))) {
        execute(session, r, inputs, outputs, options, error);
        if (options->state) end_step(options->state, error->status), leave_state(options->state, 0);
        end_memory(&r->memory, error->status);
    }
    return_runner(session, r);
    return error->status;
}
