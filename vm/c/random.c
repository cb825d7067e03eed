/* Keys for random ops. This is Python's generator, the Mersenne Twister, so that a seed gives the
 * same results from both hosts. */

enum { TWISTER_WORDS = 624, TWISTER_STEP = 397 };

typedef struct {
    uint32_t words[TWISTER_WORDS];
    int next;
} twister;

static void seed_twister(twister *t, uint64_t seed) {
    uint32_t *w = t->words, key[] = {(uint32_t)seed, (uint32_t)(seed >> 32)};
    w[0] = 19650218;
    for (uint32_t i = 1; i < TWISTER_WORDS; i++)
        w[i] = 1812433253 * (w[i - 1] ^ w[i - 1] >> 30) + i;
    for (uint32_t step = 0, i = 1; step < 2 * TWISTER_WORDS - 1; step++) {
        uint32_t last = w[i - 1] ^ w[i - 1] >> 30, j = key[1] ? step % 2 : 0;
        w[i] = step < TWISTER_WORDS ? (w[i] ^ last * 1664525) + key[j] + j
                                    : (w[i] ^ last * 1566083941) - i;
        if (++i == TWISTER_WORDS) w[0] = w[i - 1], i = 1;
    }
    w[0] = 0x80000000, t->next = 0;
}

static uint32_t next_word(twister *t) {
    uint32_t *w = t->words;
    int i = t->next;
    t->next = (i + 1) % TWISTER_WORDS;
    uint32_t y = (w[i] & 0x80000000) | (w[t->next] & 0x7FFFFFFF);
    y = w[i] = w[(i + TWISTER_STEP) % TWISTER_WORDS] ^ y >> 1 ^ (y & 1 ? 0x9908B0DF : 0);
    y ^= y >> 11;
    y ^= y << 7 & 0x9D2C5680;
    y ^= y << 15 & 0xEFC60000;
    return y ^ y >> 18;
}

static int64_t next_key(twister *t) {
    int64_t low = next_word(t);
    return low | (int64_t)(next_word(t) >> 1) << 32;
}
