/* The file of weights: a header that is the magic and the checksum, and then raw arrays. */

#define CHECKED_AT_ONCE (16 << 20)

/* XXH64, over a whole number of 32-byte stripes. */
static const uint64_t primes[] = {0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9,
                                  0x85EBCA77C2B2AE63};

static uint64_t rotated(uint64_t word, int left) { return word << left | word >> (64 - left); }

static uint64_t mixed(uint64_t lane, uint64_t word) {
    return rotated(lane + word * primes[1], 31) * primes[0];
}

/* Pages are let go on the way, so that the process holds only those that runs read. */
static uint64_t checksum(const char *file, size_t bytes) {
    uint64_t a = primes[0] + primes[1], b = primes[1], c = 0, d = 0 - primes[0];
    for (size_t start = 0; start < bytes; start += CHECKED_AT_ONCE) {
        size_t end = MIN(start + CHECKED_AT_ONCE, bytes);
        for (size_t at = MAX(start, WEIGHTS_HEADER); at < end; at += 32) {
            const uint64_t *words = (const uint64_t *)(file + at);
            a = mixed(a, words[0]), b = mixed(b, words[1]);
            c = mixed(c, words[2]), d = mixed(d, words[3]);
        }
        if (bytes > CHECKED_AT_ONCE) system_advise((char *)file + start, end - start, UNNEEDED);
    }
    uint64_t lanes[] = {a, b, c, d};
    uint64_t sum = rotated(a, 1) + rotated(b, 7) + rotated(c, 12) + rotated(d, 18);
    for (int i = 0; i < 4; i++) sum = (sum ^ mixed(0, lanes[i])) * primes[0] + primes[3];
    sum += bytes - WEIGHTS_HEADER;
    sum = (sum ^ sum >> 33) * primes[1];
    sum = (sum ^ sum >> 29) * primes[2];
    return sum ^ sum >> 32;
}

typedef struct {
    char *start;
    size_t bytes;
} mapping;

static pliant_status map_weights(const pliant_model *model, const pliant_options *options,
                                 mapping *file, pliant_error *error) {
    const pliant_status bad = PLIANT_FILE_ERROR;
    char beside[4096], reason[256];
    const char *path = options->weights;
    if (!path) {
        size_t used = system_folder_of(model, beside, sizeof beside);
        snprintf(beside + used, sizeof beside - used, "%s", model->weights_name);
        path = beside;
    }
    if (!system_map_file(path, &file->start, &file->bytes, reason, sizeof reason))
        return fail(error, bad, "cannot read '%s': %s%s", path, reason,
                    options->weights ? "" : "; put the weights there, or give their path");
    const uint64_t *header = (const uint64_t *)file->start;
    if (file->bytes >= WEIGHTS_HEADER && header[0] != WEIGHTS_MAGIC)
        return fail(error, bad, "'%s' is not a file of weights; use the %s from `pliant export`",
                    path, model->weights_name);
    if (file->bytes >= WEIGHTS_HEADER && header[1] != model->weights_checksum)
        return fail(error, bad,
                    "'%s' has another model's weights; use those that were exported"
                    " with this library",
                    path);
    if (file->bytes != model->weights_bytes) {
        fail(error, bad, "'%s' is %s: it has ", path,
             file->bytes < model->weights_bytes ? "truncated" : "damaged");
        append_thousands(error, (long long)file->bytes);
        append(error, " bytes, not ");
        append_thousands(error, (long long)model->weights_bytes);
        return append(error, "; copy or export it again");
    }
    system_advise(file->start, file->bytes, HUGE_PAGES);
    if (!options->skip_checksum && checksum(file->start, file->bytes) != model->weights_checksum)
        return fail(error, bad,
                    "'%s' is damaged: its weights fail their checksum;"
                    " copy or export it again",
                    path);
    for (const int64_t *table = model->tables; table[1]; table += 2)
        system_advise(file->start + table[0], (size_t)table[1], SMALL_PAGES);
    return PLIANT_OK;
}
