/* Forks beside a thread that is running a model, and again once its library has been unloaded. */
#include <assert.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

#include "pliant.h"

#define FIND(name) ((__typeof__(&name))dlsym(library, #name))

static void *library;
static __typeof__(&pliant_run) run;
static pliant_session *session;
static atomic_int has_ended;

static int negates(int64_t count) {
    static float x[1 << 20] = {3};
    static float large[1 << 20];
    float small, *y = count > 1 ? large : &small;
    pliant_tensor in = {PLIANT_FLOAT32, 1, {count}, x, 0, 0},
                  out = {.data = y, .capacity = 4 * count};
    return !run(session, &in, 1, &out, 1, NULL, NULL) && y[0] == -3;
}

static void *keep_running(void *unused) {
    while (!has_ended) assert(negates(1));
    return unused;
}

static void in_a_child(int runs) {
    int status;
    if (!fork()) alarm(20), _exit(runs && !negates(1 << 20));
    assert(wait(&status) > 0 && status == 0);
}

int main(int argc, char **argv) {
    pthread_t thread;
    pliant_options options = {.threads = 2};
    assert(argc == 2 && (library = dlopen(argv[1], RTLD_NOW)));
    run = FIND(pliant_run);
    assert(!FIND(pliant_open)(FIND(pliant_get_model)(), &options, &session, NULL));
    assert(negates(1 << 20) && !pthread_create(&thread, NULL, keep_running, NULL));
    for (int i = 0; i < 300; i++) in_a_child(1);
    has_ended = 1;
    pthread_join(thread, NULL);
    assert(negates(1 << 20));
    FIND(pliant_close)(session);
    assert(!dlclose(library) && !dlopen(argv[1], RTLD_NOW | RTLD_NOLOAD));
    usleep(20000); /* A worker that was still spinning would now crash. */
    in_a_child(0);
    return 0;
}
