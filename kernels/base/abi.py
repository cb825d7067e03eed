"""The whole interface between stored machine code and the runtime. Files depend on it for ever.

    int32 packed_function(int64 *args, Context *context)

`args` holds one word for each argument (an address or a size), then one for each size that the
function returns. The result is 0, or the number (from 1) of the check that failed.

    struct Context {
        void (*parallel_for)(Context *, Body, int64 *args, int64 tasks, int64 grain);
        int64 threads;     // An upper bound on `thread` below, fixed for a whole run.
        int64 status;      // The number of a failed check. Any thread may set it.
        int64 details[4];  // The values that the check's message quotes.
    };
    typedef void (*Body)(int64 *args, Context *, int64 begin, int64 end, int64 thread);

`parallel_for` covers [0, tasks) with calls of the body, `grain` tasks at a time. Calls that overlap
in time have different values of `thread`.
"""

PARALLEL_FOR, THREADS, STATUS, DETAILS = range(4)
MAX_DETAILS = 4
CONTEXT_WORDS = DETAILS + MAX_DETAILS

# In bytes, for all storage that the runtime hands out and for every constant. Inputs and outputs
# are only aligned to their element size.
ALIGNMENT = 64
