from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.utils import murmurhash3_32

import pliant
from pliant.compiler.ir.builder import Graph
from pliant.compiler.library.patterns import automaton
from pliant.vm import builtins, patterns
from tests.compiler.frontends.onnx.ops.several import agree, ml, refuses, results, texts

TEXTS = texts(
    ["The café's 2 cats; a_b,\tc", ""],
    ["abab aab\nAB\vab\n", "Straße \u212a x{,2} [1-2]"],
)
PATTERNS = [
    r"[a-zA-Z0-9_]+",
    r"\b\w\w+\b",
    r"a|ab|aba",
    r"a+?b??",
    r"(ab){2}|a{2,}|[0-9]{1,2}",
    r"x{,2}|\Q[1\E|[]-]",
    r"\S+\s",
    r"\Bb|^.|.$",
    r"(?m)^.|b$",
    r"(?s)b.(?-s:.+)",
    r"[[:upper:][:digit:]]+[[:^alpha:]]",
    r"\p{Lu}\pL+|[^\PN]",
    r"(?i)k|ab|\x{1e9e}",
    r"(?i:[^a-k\W])\141?",
    r"(?P<name>a*)*b",
]


def tokenizer(x="x", **attributes):
    options = {"mark": 0, "mincharnum": 1, "pad_value": "#"} | attributes
    return ml("Tokenizer", x, domain="com.microsoft", **options)


def full_match(pattern):
    return ml("RegexFullMatch", "x", domain="", pattern=pattern)


def test_patterns_mean_what_they_do_in_re2():
    nodes = [tokenizer(tokenexp=pattern) for pattern in PATTERNS]
    nodes += [full_match(f"(?s:.*)(?:{pattern})") for pattern in PATTERNS]
    agree(nodes, {"x": TEXTS})


def test_tokenizer_options():
    nodes = [
        tokenizer(tokenexp=r"\w+", mincharnum=3, mark=1, pad_value=""),
        tokenizer(tokenexp="."),
        tokenizer("v", separators=[""], mark=1),
        tokenizer(separators=[" ", "[;,]+", "^a"], mincharnum=2),
        tokenizer("v", separators=[r"\b"], tokenexp="ignored"),
        tokenizer("v", separators=[" *"], mark=1),
    ]
    agree(nodes, {"x": TEXTS, "v": TEXTS[0]}, {"x": texts([" "]), "v": texts("")})


def test_no_texts_give_no_tokens():
    (tokens,) = results([tokenizer(tokenexp="a", mark=1)], x=TEXTS[:0])
    assert tokens.shape == (0, 2, 0)


def test_a_pattern_with_very_many_states(monkeypatch):
    monkeypatch.setattr(patterns, "_MOST_STATES", 5)
    letters = np.random.default_rng(0).choice(list("ab"), (20, 60))
    agree([full_match(".*a.{30}"), full_match("(.*)*c")], {"x": texts(*map("".join, letters))})


def test_a_search_that_outlasts_one_call_of_the_scanner():
    (tokens,) = results([tokenizer(tokenexp="a*b|c")], x=texts("a" * 7000 + "caab"))
    assert tokens.tolist() == [["c", "aab"]]


def test_texts_that_hold_what_separates_them_or_are_no_unicode():
    odd = texts("a\0b", "\0", "", "\udc80a\U0010ffff")
    tokens, whole = results([tokenizer(tokenexp="[^a]+"), full_match("a.b|.?")], x=odd)
    assert tokens.tolist() == [["\0b", "#"], ["\0", "#"], ["#", "#"], ["\udc80", "\U0010ffff"]]
    assert whole.tolist() == [True, True, True, False]


def test_threads_can_share_a_pattern():
    description = automaton(Graph("g"), ".*a.{12}", for_search=False)
    rows = np.random.default_rng(0).choice(list("ab"), (4, 300, 40))

    def matching(letters):
        return patterns.full_matches(description, patterns.Pieces.of(list(map("".join, letters))))

    with ThreadPoolExecutor(4) as pool:
        for letters, found in zip(rows, pool.map(matching, rows)):
            assert found.tolist() == np.flatnonzero(letters[:, -13] == "a").tolist()


def test_a_character_of_unknown_category_fails_the_run():
    with pytest.raises(pliant.Error, match=r"properties of U\+50000"):
        results([full_match(r"\pL")], x=texts("\U00050000"))


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        (r"\p{Greek}", "only Unicode's general categories"),
        (r"\C", "unknown escape"),
        (r"(a)\1", "unknown escape"),
        (r"a*\B", "between the bytes"),
        (r"(?u)\w", r"starts with \(\?u"),
        (r"[[:vowel:]]", "unknown class"),
        (r"a*+", "nothing for"),
        (r"a{2,1}", "impossible count"),
        (r"(a{999}){999}", "more than 20000 steps"),
        (r"[b-a]", "backward range"),
        (r"[a", "bracket open"),
        (r"(a", "group open"),
        (r"a)", "did not open"),
        pytest.param("(" * 999, "nests more than", id="deep"),
    ],
)
def test_patterns_that_are_refused(pattern, message):
    refuses(tokenizer(tokenexp=pattern), message, x=TEXTS)


def test_bad_attributes():
    refuses(tokenizer(), "needs separators or tokenexp", x=TEXTS)
    refuses(tokenizer(tokenexp=".", mincharnum=2), "cannot be 2 for characters", x=TEXTS)


@pytest.mark.parametrize("seed", [0, -5])
def test_the_hash_of_strings(seed):
    words = texts(*("aé\0cdefgh"[:length] for length in range(10)))
    hashes = np.zeros(len(words), np.uint32)
    builtins.BUILTINS["pliant.murmur3"](None, words, hashes, seed=seed)
    assert hashes.tolist() == [murmurhash3_32(word, seed % 2**32, True) for word in words]


def test_n_grams_with_skips_and_shared_columns():
    pool = {
        "pool_int64s": [1, 2, 10**12, 1, 2, 2, 2, 3, 1, 1, 2, 3, 0, 0, 0],
        "ngram_counts": [0, 3, 9],
        "ngram_indexes": [3, 1, 0, 9, 2, 2, 5, 6],
        "weights": [0.5, 2.0, 3.0, 5.0, 7.0, 11.0, 13.0, 17.0],
    }
    names = "mode", "min_gram_length", "max_gram_length", "max_skip_count"
    nodes = [
        ml("TfIdfVectorizer", "x", domain="", **pool, **dict(zip(names, options)))
        for options in (("TFIDF", 1, 3, 2), ("IDF", 2, 3, 99), ("TF", 2, 2, 0))
    ]
    x = np.random.default_rng(0).choice([0, 1, 2, 3, 4, 10**12], (4, 30))
    agree(nodes, {"x": x}, {"x": x[:1, :1]}, {"x": x[:, :0]})
