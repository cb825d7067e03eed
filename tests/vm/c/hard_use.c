/* Two models in one program, with wrong arguments, threads, a fork, and every allocation failing in
 * turn. test_programs.py links it with --wrap, under the sanitizers. */
#include <assert.h>
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "pliant.h"

PLIANT_DECLARE_MODEL(decoder);
PLIANT_DECLARE_MODEL(labels);

static atomic_long until_failure = -1, mappings;

static int fails(void) { return atomic_fetch_sub(&until_failure, 1) == 0; }

#define WRAP(type, name, failure, params, args) \
    type __real_##name params;                  \
    type __wrap_##name params { return fails() ? failure : __real_##name args; }
WRAP(void *, malloc, NULL, (size_t n), (n))
WRAP(void *, calloc, NULL, (size_t n, size_t m), (n, m))
WRAP(void *, realloc, NULL, (void *p, size_t n), (p, n))
WRAP(int, posix_memalign, ENOMEM, (void **p, size_t a, size_t n), (p, a, n))
WRAP(int, pthread_create, EAGAIN, (void *t, void *a, void *f, void *x), (t, a, f, x))

void *__real_mmap(void *, size_t, int, int, int, off_t);
void *__wrap_mmap(void *at, size_t n, int access, int flags, int file, off_t offset) {
    if (fails()) return errno = ENOMEM, MAP_FAILED;
    return mappings++, __real_mmap(at, n, access, flags, file, offset);
}

int __real_munmap(void *, size_t);
int __wrap_munmap(void *at, size_t n) { return mappings--, __real_munmap(at, n); }

static const pliant_options options = {.threads = 2};
static int64_t ids[200], ones[200], positions[200];

static pliant_tensor row(int64_t *data, int64_t count) {
    return (pliant_tensor){.dtype = PLIANT_INT64, .rank = 2, .dims = {1, count}, .data = data};
}

/* A call that finds no memory must say so, and then work when it is made again. */
#define RETRIED(call)                                                                  \
    do {                                                                               \
        pliant_error error;                                                            \
        if ((call) == PLIANT_OK) break;                                                \
        assert(strstr(error.message, "refused") || strstr(error.message, "allocate")); \
        assert((call) == PLIANT_OK);                                                   \
    } while (0)

/* Gives the last logit. */
static float decode(pliant_session *session) {
    pliant_state *first;
    pliant_tensor logits = {0}, kept[2] = {{0}};
    RETRIED(pliant_state_new(pliant_get_decoder(), &first, &error));
    pliant_run_options run = {.state = first};
    for (int64_t past = 0, count = 1; past + count < 200; past += count, count *= 3) {
        pliant_tensor in[] = {row(ids + past, count), row(ones, past + count),
                              row(positions + past, count)};
        RETRIED(pliant_run(session, in, 3, &logits, 1, &run, &error));
        if (count != 3) continue;
        RETRIED(pliant_state_copy(first, &run.state, &error));
        RETRIED(pliant_state_read(first, kept, 2, &error));
        RETRIED(pliant_state_write(run.state, kept, 2, &error));
    }
    float last = ((float *)logits.data)[logits.dims[1] * logits.dims[2] - 1];
    pliant_free(&logits, 1), pliant_free(kept, 2);
    pliant_state_free(first), pliant_state_free(run.state);
    return last;
}

static void label(pliant_session *session) {
    const char *words[] = {"b", "unknown", "a"};
    pliant_tensor in[] = {{PLIANT_STRING, 1, {3}, words, 0, 0},
                          {PLIANT_STRING, 1, {1}, words + 1, 0, 0}};
    pliant_tensor out[4] = {{0}};
    RETRIED(pliant_run(session, in, 2, out, 4, NULL, &error));
    assert(((int64_t *)out[0].data)[2] == 3 && !strcmp(((char **)out[1].data)[3], "unknown"));
    pliant_free(out, 4);
}

static float use_both(void) {
    pliant_session *decoder, *labels;
    RETRIED(pliant_open(pliant_get_decoder(), &options, &decoder, &error));
    RETRIED(pliant_open(pliant_get_labels(), NULL, &labels, &error));
    float last = decode(decoder);
    label(labels);
    pliant_close(decoder), pliant_close(labels);
    return last;
}

static void misuse(pliant_session *session) {
    pliant_error error;
    pliant_session *other;
    pliant_tensor out = {0};
    pliant_run_options run = {0};
    assert(pliant_open(NULL, NULL, &other, NULL) == PLIANT_ERROR && !other);
    assert(pliant_open(pliant_get_labels(), NULL, NULL, NULL) == PLIANT_ERROR);
    assert(pliant_run(NULL, NULL, 0, NULL, 0, NULL, &error) == PLIANT_ERROR);
    assert(pliant_state_truncate(NULL, 0, NULL) == PLIANT_ERROR && !pliant_inputs(NULL, NULL));
    pliant_close(NULL), pliant_state_free(NULL), pliant_free(NULL, 1);
    assert(pliant_state_new(pliant_get_decoder(), &run.state, NULL) == PLIANT_OK);
    pliant_tensor good[] = {row(ids, 2), row(ones, 2), row(positions, 2)}, bad[10];
    for (int i = 0; i < 10; i++) bad[i] = good[0];
    bad[0].dtype = 99, bad[1].dtype = PLIANT_ABSENT, bad[2].rank = -1, bad[3].rank = 1 << 30;
    bad[4].dims[1] = -2, bad[5].dims[0] = bad[5].dims[1] = INT64_MAX, bad[6].data = NULL;
    bad[7].data = (char *)ids + 1, bad[8].capacity = 15, bad[9].dims[1] = 3;
    for (int i = 0; i < 10; i++) {
        pliant_tensor in[] = {bad[i], good[1], good[2]};
        assert(pliant_run(session, in, 3, &out, 1, &run, &error) == PLIANT_INPUT_ERROR);
        assert(error.status == PLIANT_INPUT_ERROR && strstr(error.message, "'input_ids'"));
    }
    assert(pliant_run(session, good, 2, &out, 1, &run, NULL) == PLIANT_INPUT_ERROR);
    assert(pliant_run(session, NULL, 3, &out, 1, &run, NULL) == PLIANT_INPUT_ERROR);
    assert(pliant_run(session, good, 3, NULL, 1, &run, NULL) == PLIANT_INPUT_ERROR);
    assert(pliant_run(session, good, 3, good, 1, &run, NULL) == PLIANT_INPUT_ERROR);
    assert(pliant_run(session, good, 3, &out, 1, &run, &error) == PLIANT_OK && !*error.message);
    pliant_free(&out, 1), pliant_state_free(run.state);
}

static float expected;

static void *serve(void *session) {
    for (int i = 0; i < 10; i++) assert(decode(session) == expected && use_both() == expected);
    return NULL;
}

int main(void) {
    for (int i = 0; i < 200; i++) ids[i] = i * 7 % 50, ones[i] = 1, positions[i] = i;
    expected = use_both();
    long failures = 0;
    do until_failure = failures++;
    while (assert(use_both() == expected && mappings == 0), until_failure < 0);
    until_failure = -1;

    pliant_session *session;
    pthread_t threads[4];
    assert(pliant_open(pliant_get_decoder(), &options, &session, NULL) == PLIANT_OK);
    misuse(session);
    for (int i = 0; i < 4; i++) assert(!pthread_create(&threads[i], NULL, serve, session));
    for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
    int status;
    if (!fork()) _exit(decode(session) != expected);
    assert(wait(&status) > 0 && status == 0);
    pliant_close(session);
    printf("%ld %.9g\n", failures, expected);
    return mappings != 0;
}
