/* Makes a model ready to run in this process: its level, its weights and its addresses. */

/* The state of one run at a time. */
typedef struct runner {
    struct runner *next_idle;
    memory memory;
    strings strings;
    int64_t *stack;
    tie *ties;
    void **places;
} runner;

struct pliant_session {
    const pliant_model *model;
    const level *level;
    mapping weights, packed;
    int64_t *words, threads, limit;
    int limit_is_users, is_seeded, flushes;
    /* The rest needs the lock. */
    runner *idle;
    twister random;
    int64_t draws[]; /* From each stream of keys. */
};

static long open_sessions;
static atomic_long lock_holder;

/* One lock serves all sessions, since it is held for nanoseconds. It holds its process's id, so a
 * forked child can take it over. A fork handler might outlive a library that is unloaded. */
static void lock(void) {
    static long pool_owner;
    long self = system_process(), seen;
    while ((seen = lock_holder) == self || !atomic_compare_exchange_weak(&lock_holder, &seen, self))
        system_give_way();
    if (pool_owner != self) pliant_forget_workers(), pool_owner = self;
}

static void unlock(void) { lock_holder = 0; }

static const struct {
    const char *name;
    uint32_t features;
} cpu_levels[] = {CPU_LEVELS, {NULL, 0}};

static pliant_status choose_level(pliant_session *session, pliant_error *error) {
    static const char *const feature_names[] = {FEATURE_NAMES};
    const pliant_model *model = session->model;
    const char *wanted = getenv("PLIANT_CPU");
    uint32_t features = system_cpu_features();
    int own = 0;
    while (cpu_levels[own].features & ~features) own++;
    if (wanted && *wanted) {
        while (cpu_levels[own].name && strcmp(cpu_levels[own].name, wanted)) own++;
        if (!cpu_levels[own].name || cpu_levels[own].features & ~features)
            return fail(error, PLIANT_TARGET_ERROR,
                        "PLIANT_CPU is '%s', which is no level of this CPU", wanted);
        features = cpu_levels[own].features;
    }
    for (size_t i = 0; i < model->level_count; i++) {
        session->level = &model->levels[i];
        if (!(session->level->features & ~features)) return PLIANT_OK;
    }
    fail(error, PLIANT_TARGET_ERROR, "the model's code for %s uses ", session->level->target);
    for (uint32_t lacking = session->level->features & ~features; lacking; lacking &= lacking - 1)
        append(error, "%s, ", feature_names[__builtin_ctz(lacking)]);
    return append(error, "which this CPU lacks; compile the model again with target=\"cpu:%s\"",
                  cpu_levels[own].name);
}

/* Fills in the address of each constant, and makes those that the file has for another level. */
static pliant_status place_constants(pliant_session *session, int64_t *addresses,
                                     pliant_error *error) {
    const level *code = session->level;
    pliant_context context = {.parallel_for = pliant_parallel_for, .threads = session->threads};
    size_t total = 0, used = 0;
    for (size_t i = 0; i < code->constant_count; i++)
        total += ROUNDED((size_t)code->constants[i].packed_bytes, ALIGNMENT);
    if (total && !(session->packed.start = allocate(session->packed.bytes = total, HUGE_PAGES)))
        return refused(error, (int64_t)total, "the model's weights");
    for (size_t i = 0; i < code->constant_count; i++) {
        const constant *c = &code->constants[i];
        addresses[i] = WORD(session->weights.start + c->offset);
        if (!c->packer) continue;
        int64_t args[] = {addresses[i], WORD(session->packed.start + used)};
        pliant_call(c->packer, args, &context);
        system_advise(POINTER(addresses[i]), (size_t)c->bytes, UNNEEDED);
        addresses[i] = args[1], used += ROUNDED((size_t)c->packed_bytes, ALIGNMENT);
    }
    if (total) system_advise(session->weights.start, session->weights.bytes, UNNEEDED);
    return PLIANT_OK;
}

static pliant_status link_code(pliant_session *session, const pliant_options *options,
                               const int64_t *addresses, pliant_error *error) {
    const level *code = session->level;
    memcpy(session->words, code->words, code->word_count * sizeof *code->words);
    for (const site *at = code->sites; at < code->sites + code->site_count; at++) {
        int64_t *words = session->words + at->offset;
        if (at->opcode == LOAD_CONST) words[IMMEDIATE] = addresses[at->immediate];
        if (words[OPCODE] != INVOKE_OP) continue;
        pliant_packed function = code->callees[at->immediate].code;
        const char *name = code->functions[at->immediate].symbol;
        for (size_t i = 0; !function && options->externals && i < options->external_count; i++)
            if (options->externals[i].name && !strcmp(options->externals[i].name, name))
                function = options->externals[i].function;
        if (!function)
            return fail(error, PLIANT_ERROR,
                        "the model calls %s, which was not supplied;"
                        " list it in `externals`",
                        code->callees[at->immediate].description);
        words[IMMEDIATE] = WORD(function);
    }
    return PLIANT_OK;
}

static pliant_status prepare(pliant_session *session, const pliant_options *options,
                             pliant_error *error) {
    if (options->threads < 0 || options->threads > MAX_THREADS)
        return fail(error, PLIANT_ERROR, "`threads` must be from 0 to %d, not %d", (int)MAX_THREADS,
                    options->threads);
    if (options->memory_limit < 0)
        return fail(error, PLIANT_ERROR, "`memory_limit` must not be negative");
    int64_t installed = system_usable_bytes();
    session->threads = options->threads ? options->threads : system_usable_cores();
    session->threads = MIN(session->threads, MAX_THREADS);
    session->limit_is_users = options->memory_limit && options->memory_limit <= installed;
    session->limit = session->limit_is_users ? options->memory_limit : installed;
    session->flushes = options->flush_denormals != 0;
    if ((session->is_seeded = options->seed != NULL))
        seed_twister(&session->random, *options->seed);
    TRY(choose_level(session, error));
    TRY(map_weights(session->model, options, &session->weights, error));
    size_t words = session->level->word_count, bytes = 8 * (words + session->level->constant_count);
    if (!(session->words = malloc(bytes))) return refused(error, (int64_t)bytes, "the session");
    TRY(place_constants(session, session->words + words, error));
    return link_code(session, options, session->words + words, error);
}

pliant_status pliant_open(const pliant_model *model, const pliant_options *options,
                          pliant_session **session, pliant_error *error) {
    static const pliant_options defaults = {0};
    CLEAR(error);
    if (!session) return missing(error, "session");
    *session = NULL;
    TRY(check_model(model, error));
    size_t bytes = sizeof **session + model->stream_count * sizeof(int64_t);
    pliant_session *made = calloc(1, bytes);
    if (!made) return refused(error, (int64_t)bytes, "the session");
    made->model = model;
    lock();
    open_sessions++;
    unlock();
    if (prepare(made, options ? options : &defaults, error)) pliant_close(made);
    else *session = made;
    return error->status;
}

static void free_runner(runner *r) {
    if (r->memory.state) release_chunks(&r->memory), system_release(r->memory.state);
    free(r->stack), free(r->ties), free(r->places), free(r);
}

void pliant_close(pliant_session *session) {
    if (!session) return;
    for (runner *r = session->idle, *next; r; r = next) next = r->next_idle, free_runner(r);
    if (session->weights.start) system_unmap_file(session->weights.start, session->weights.bytes);
    release(session->packed.start, session->packed.bytes);
    lock();
    int is_last = --open_sessions == 0;
    unlock();
    if (is_last) pliant_dismiss_workers();
    free(session->words), free(session);
}

const char *pliant_target(const pliant_session *session) {
    return session ? session->level->target : "";
}

const pliant_function *pliant_functions(const pliant_session *session, size_t *count) {
    if (count) *count = session ? session->level->function_count : 0;
    return session ? session->level->functions : NULL;
}

/* An idle one or a new one, or NULL. */
static runner *take_runner(pliant_session *session) {
    lock();
    runner *r = session->idle;
    if (r) session->idle = r->next_idle;
    unlock();
    if (r || !(r = calloc(1, sizeof *r))) return r;
    size_t bytes = 8 * (size_t)(ARGS + session->level->most_arguments + 1);
    int64_t *state = r->memory.state = system_allocate(bytes, ALIGNMENT);
    if (state) memset(state, 0, bytes);
    r->stack = calloc((size_t)session->level->largest_frame + 1, 8);
    r->ties = calloc(session->model->tie_count + 1, sizeof *r->ties);
    r->places = calloc(session->model->carrier_count + 1, sizeof *r->places);
    if (!state || !r->stack || !r->ties || !r->places) return free_runner(r), NULL;
    r->memory.limit = session->limit, r->memory.limit_is_users = session->limit_is_users;
    r->strings.model = session->model;
    state[PARALLEL_FOR] = WORD(pliant_parallel_for), state[THREADS] = session->threads;
    state[FLUSHES] = session->flushes;
    state[CODE] = WORD(session->words), state[STACK] = WORD(r->stack);
    state[STACK_WORDS] = session->level->largest_frame + 1;
    return r;
}

static void return_runner(pliant_session *session, runner *r) {
    lock();
    r->next_idle = session->idle, session->idle = r;
    unlock();
}
