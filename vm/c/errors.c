/* Messages. They are worded as the Python VM's, and a test compares the two. */

#define TRY(call)                                 \
    do {                                          \
        pliant_status status_ = (call);           \
        if (status_ != PLIANT_OK) return status_; \
    } while (0)

/* At the top of a public function, since its `error` may be NULL. */
#define CLEAR(error)                   \
    pliant_error unwanted;             \
    error = error ? error : &unwanted; \
    error->status = PLIANT_OK, error->message[0] = 0

static void append_list(pliant_error *error, const char *format, va_list values) {
    size_t used = strlen(error->message);
    vsnprintf(error->message + used, sizeof error->message - used, format, values);
}

__attribute__((format(printf, 2, 3))) static pliant_status append(pliant_error *error,
                                                                  const char *format, ...) {
    va_list values;
    va_start(values, format);
    append_list(error, format, values);
    va_end(values);
    return error->status;
}

__attribute__((format(printf, 3, 4))) static pliant_status
fail(pliant_error *error, pliant_status status, const char *format, ...) {
    va_list values;
    va_start(values, format);
    error->status = status, error->message[0] = 0;
    append_list(error, format, values);
    va_end(values);
    return status;
}

static pliant_status append_dims(pliant_error *error, const int64_t *dims, int64_t rank) {
    append(error, "[");
    for (int64_t axis = 0; axis < rank; axis++)
        append(error, "%s%lld", axis ? ", " : "", (long long)dims[axis]);
    return append(error, "]");
}

static void append_thousands(pliant_error *error, long long number) {
    if (number >= 1000) append_thousands(error, number / 1000);
    append(error, number >= 1000 ? ",%03lld" : "%lld", number % 1000);
}

static pliant_status append_amount(pliant_error *error, int64_t bytes) {
    const char *unit = "TGM";
    for (int64_t scale = 1000000000000; *unit; scale /= 1000, unit++)
        if (bytes >= scale) {
            long long tenths = (bytes / (scale / 20) + 1) / 2;
            append_thousands(error, tenths / 10);
            return append(error, ".%lld %cB", tenths % 10, *unit);
        }
    append_thousands(error, bytes);
    return append(error, " bytes");
}

/* A check's message, where {0} to {3} stand for its details, and a doubled brace for one. */
static pliant_status append_check(pliant_error *error, const char *text, const int64_t *details) {
    while (*text) {
        int length = (int)strcspn(text, "{}");
        append(error, "%.*s", length, text);
        text += length;
        if (*text && text[1] == *text) {
            append(error, "%c", *text);
            text += 2;
        } else if (*text) {
            append(error, "%lld", (long long)details[text[1] - '0']);
            text += 3;
        }
    }
    return error->status;
}

static pliant_status refused(pliant_error *error, int64_t bytes, const char *what) {
    fail(error, PLIANT_RUN_ERROR, "the system refused ");
    append_amount(error, bytes);
    return append(error, " for %s", what);
}

static pliant_status missing(pliant_error *error, const char *argument) {
    return fail(error, PLIANT_ERROR, "`%s` is NULL", argument);
}

static pliant_status check_model(const pliant_model *model, pliant_error *error) {
    if (!model) return missing(error, "model");
    if (model->runtime == RUNTIME) return PLIANT_OK;
    return fail(error, PLIANT_TARGET_ERROR,
                "this process has models that were exported by different releases of Pliant;"
                " export them with one");
}
