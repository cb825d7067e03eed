/* A model as constant data, which `compiler/export/tables.py` writes. Users never see inside it. */
#include "layout.h" /* Written at export, from the numbers that Python has. */
#include "system.h"

#define PLIANT_API SYSTEM_EXPORT
#include "pliant.h"

/* How an input or output is carried. `Port` in vm/program/program.py describes the forms. */
typedef enum { DENSE, UNRANKED, SHAPES, KEYS } form;

typedef struct {
    form form;
    int has_flag;       /* A bool comes before it, which says whether it is there. */
    const char *quoted; /* Its name as messages have it. */
    const char *takes;  /* Its shape, likewise. */
    /* For each of an input's dims, a size, or the complement of a number that equal dims share.
     * For one of varying rank, the highest rank, or -1. */
    const int64_t *rules;
} carriage;

typedef struct {
    size_t count;
    const pliant_port *ports;
    const carriage *carriages;
} border;

/* What the bytecode knows as an output tensor. */
typedef struct {
    enum { CONTENT, FLAG, RANKS } role;
    int32_t port;
} carrier;

typedef struct {
    pliant_dtype dtype;
    int32_t first_port, count, rank;
    int32_t axis; /* The one that grows, or -1. */
    int32_t is_history;
    const int64_t *first; /* The dims in a new state, as rules. */
    const char *unsized;  /* The error, if the inputs do not give all of those. */
} state_group;

/* An encoded instruction that has an address to fill in, or that may trap. */
typedef struct {
    int32_t offset, opcode, immediate;
    const char *note;
} site;

enum { NOT_BUILTIN = -2, SEED = -1 }; /* From 0 up, the number of a stream of random keys. */

typedef struct {
    pliant_packed code;
    int32_t builtin, check_count;
    const char *const *checks;
    const char *description; /* For a failure that has no message of its own. */
} callee;

typedef struct {
    int64_t offset, bytes;
    pliant_packed packer;
    int64_t packed_bytes;
} constant;

typedef struct {
    const char *target;
    uint32_t features;
    size_t word_count, site_count, function_count, constant_count;
    const int64_t *words;
    const site *sites;
    const pliant_function *functions;
    const callee *callees;
    const constant *constants;
    int64_t largest_frame, most_arguments;
} level;

struct pliant_model {
    /* Libraries in one process may share the functions of `pliant.h`, if this is the same. */
    uint64_t runtime;
    const char *weights_name;
    uint64_t weights_bytes, weights_checksum;
    const int64_t *tables; /* The offset and bytes of each embedding table, and then zeros. */
    border inputs, outputs, state;
    const char *signature;
    size_t tie_count, carrier_count, group_count, string_count, stream_count, level_count;
    const carrier *carriers;
    const state_group *groups;
    const char *const *strings;
    const int64_t *sorted_strings; /* Their indices, in the order of `strcmp`. */
    const level *levels;           /* The best first. */
};
