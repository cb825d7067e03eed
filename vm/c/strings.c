/* Kernels see a string as an index into a table, where equal text has one index. */

/* A run's table goes on from the model's. It only points at the inputs' texts. */
typedef struct {
    const pliant_model *model;
    const char **texts; /* Open addressing. A text's index follows from its slot. */
    size_t slots;
} strings;

static int64_t index_of(strings *table, const char *text) {
    const pliant_model *model = table->model;
    for (size_t low = 0, high = model->string_count; low < high;) {
        size_t middle = (low + high) / 2;
        int order = strcmp(text, model->strings[model->sorted_strings[middle]]);
        if (!order) return model->sorted_strings[middle];
        if (order < 0) high = middle;
        else low = middle + 1;
    }
    uint64_t hash = 0;
    for (const char *at = text; *at; at++) hash = mixed(hash, (unsigned char)*at);
    size_t slot = (size_t)(hash >> 16) % table->slots;
    while (table->texts[slot] && strcmp(table->texts[slot], text)) slot = (slot + 1) % table->slots;
    table->texts[slot] = text;
    return (int64_t)(model->string_count + slot);
}

static const char *text_of(const strings *table, int64_t index) {
    size_t own = (size_t)index - table->model->string_count;
    if ((size_t)index < table->model->string_count) return table->model->strings[index];
    return own < table->slots && table->texts[own] ? table->texts[own] : "";
}

/* The pointers, and after them the texts, so that the output stands alone. */
static pliant_status spell_out(const strings *table, const int64_t *indices, pliant_tensor *tensor,
                               const char *quoted, pliant_error *error) {
    int64_t bytes = tensor_bytes(tensor), count = bytes / 8;
    for (int64_t i = 0; i < count; i++) bytes += (int64_t)strlen(text_of(table, indices[i])) + 1;
    TRY(provide(tensor, bytes, quoted, error));
    char **pointers = tensor->data, *place = (char *)(pointers + count);
    for (int64_t i = 0; i < count; i++) {
        pointers[i] = strcpy(place, text_of(table, indices[i]));
        place += strlen(place) + 1;
    }
    return PLIANT_OK;
}
