/* A run's memory: its limit, the chunks of its arena, and what lasts only until it ends.
 * The policy is that of vm/memory/. */

#define SMALLEST_CHUNK (256 << 10)
#define MOST_CHUNKS 64 /* Each is at least as large as all before it, unless memory is short. */

typedef struct temporary {
    struct temporary *next;
    int64_t words[];
} temporary;

typedef struct {
    int64_t *state; /* The core's. */
    int64_t limit;
    int limit_is_users, chunk_count;
    struct {
        char *start;
        size_t bytes;
    } chunks[MOST_CHUNKS];
    temporary *temporaries;
} memory;

/* Whether the run may have so many bytes more. `what` and `name` together say what for. */
static pliant_status reserve(memory *m, int64_t bytes, const char *what, const char *name,
                             pliant_error *error) {
    int64_t room = m->state[LIMIT] - m->state[LIVE];
    if (bytes < 0)
        return fail(error, PLIANT_RUN_ERROR, "%s%s has a negative or overflowing size (%lld bytes)",
                    what, name, (long long)bytes);
    if (bytes <= room) return PLIANT_OK;
    fail(error, PLIANT_RUN_ERROR, "%s%s needs ", what, name);
    append_amount(error, bytes);
    if (room < m->limit) {
        append(error, " on top of the ");
        append_amount(error, m->limit - room);
        append(error, " in use");
    }
    append(error, m->limit_is_users ? ", but memory_limit is " : ", but this machine has ");
    append_amount(error, m->limit);
    return append(error, m->limit_is_users ? "; raise it or pass smaller inputs"
                                           : "; check the inputs' sizes and values");
}

/* The same for what outlives the run, and so counts until its end. */
static pliant_status hold(memory *m, int64_t bytes, const char *what, const char *name,
                          pliant_error *error) {
    TRY(reserve(m, bytes, what, name, error));
    m->state[LIMIT] -= bytes;
    return PLIANT_OK;
}

/* Zeros that last until the run ends, or NULL with an error. */
static void *borrow(memory *m, int64_t bytes, pliant_error *error) {
    temporary *block = bytes < 0 ? NULL : calloc(1, sizeof *block + (size_t)bytes + 8);
    if (!block) return refused(error, MAX(bytes, 0), "the run"), NULL;
    block->next = m->temporaries, m->temporaries = block;
    return block->words;
}

static size_t chunk_total(const memory *m) {
    size_t total = 0;
    for (int i = 0; i < m->chunk_count; i++) total += m->chunks[i].bytes;
    return total;
}

static void release_chunks(memory *m) {
    while (m->chunk_count) {
        m->chunk_count--;
        release(m->chunks[m->chunk_count].start, m->chunks[m->chunk_count].bytes);
    }
    m->state[CHUNK] = m->state[FREE] = 0;
}

static char *add_chunk(memory *m, size_t bytes) {
    bytes = ROUNDED(bytes, ALIGNMENT);
    char *start = m->chunk_count < MOST_CHUNKS ? allocate(bytes, HUGE_PAGES) : NULL;
    if (!start) return NULL;
    if (!m->chunk_count) m->state[CHUNK] = WORD(start), m->state[CHUNK_BYTES] = (int64_t)bytes;
    m->chunks[m->chunk_count].start = start, m->chunks[m->chunk_count++].bytes = bytes;
    return start;
}

/* Makes room for one more storage, after the core has found none. */
static pliant_status grow_arena(memory *m, int64_t bytes, const char *note, pliant_error *error) {
    note = *note ? note : "intermediate tensors";
    TRY(reserve(m, bytes, "the storage for ", note, error));
    /* What is free has proved too small. Its pages should not stay beside the new chunk's. */
    size_t free_bytes = 0;
    for (int64_t *block = POINTER(m->state[FREE]); block; block = POINTER(block[BLOCK_NEXT])) {
        free_bytes += (size_t)block[BLOCK_SIZE];
        system_advise((char *)block + BLOCK_HEADER, (size_t)block[BLOCK_SIZE] - BLOCK_HEADER,
                      UNNEEDED);
    }
    if (free_bytes == chunk_total(m)) release_chunks(m);
    size_t needed = ROUNDED((size_t)bytes, ALIGNMENT) + BLOCK_HEADER, total = chunk_total(m);
    char *start = add_chunk(m, MAX(needed + needed / 2, MAX(total, SMALLEST_CHUNK)));
    if (!start && !(start = add_chunk(m, needed))) {
        refused(error, bytes, "the storage for ");
        return append(error, "%s", note);
    }
    pliant_donate(m->state, WORD(start), (int64_t)m->chunks[m->chunk_count - 1].bytes);
    return PLIANT_OK;
}

/* Between runs, all the chunks are exchanged for one. A run that fails gives its own back. */
static void end_memory(memory *m, int has_failed) {
    for (temporary *next; m->temporaries; m->temporaries = next) {
        next = m->temporaries->next;
        free(m->temporaries);
    }
    if (has_failed || m->chunk_count > 1) {
        size_t total = chunk_total(m);
        release_chunks(m);
        if (!has_failed) add_chunk(m, total);
    }
}
