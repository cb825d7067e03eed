"""Real English, as token ids."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from benchmarks.engines import Feed

PARAGRAPHS = (
    (
        "The ferry left the harbour a little after six, when the fog was still lying on the water "
        "and the gulls had not yet found the fishing boats. Most of the passengers were commuters "
        "who knew one another by sight. They drank coffee from paper cups, complained about the "
        "new timetable, and paid no attention to the lighthouse, which the few tourists "
        "photographed from every possible angle until the rain drove them inside."
    ),
    (
        "A compiler translates a program from one language into another, usually so that a "
        "machine can run it quickly. It first checks that the program makes sense, then rewrites "
        "it many times, removing work that is not needed and arranging the rest to suit the "
        "processor. When the size of the data is not known in advance, some of these decisions "
        "have to wait until the program runs, and the cost of making them late must be kept "
        "small."
    ),
    (
        "To make the soup, soften two onions and a carrot in olive oil for about ten minutes. Add "
        "the garlic, a spoonful of cumin and 250 grams of red lentils, then cover everything with "
        "stock and let it simmer until the lentils fall apart. Season it well, squeeze in half a "
        "lemon, and serve it with warm bread. It keeps for three days and tastes better on the "
        "second."
    ),
    (
        "The city council voted on Tuesday to rebuild the old railway bridge, ending an argument "
        "that had lasted nearly twelve years. Engineers expect the work to cost 48 million "
        "dollars and to close the river path for two summers. Shop owners on the east bank "
        "welcomed the decision, although several asked whether the promised buses would really "
        "run at weekends, and who would pay if the project went over its budget."
    ),
    (
        "Honeybees tell each other where to find flowers by dancing on the wall of the hive. The "
        "angle of the dance gives the direction relative to the sun, and its length gives the "
        "distance. Remarkably, a bee that has been kept indoors for an hour corrects for the "
        "movement of the sun in the meantime, which suggests that she carries both a clock and a "
        "rough map of the sky."
    ),
    (
        "Dear Maria, thank you for the parcel, which arrived on Friday with only one jar broken. "
        "The children have already eaten the biscuits and are now arguing about the puzzle. We "
        "hope to visit in April if the car can be repaired by then; otherwise we will take the "
        "night train and arrive in time for breakfast. Please give our love to your father."
    ),
)


def text(start: int) -> str:
    """All the paragraphs (about 500 tokens), beginning with number `start`."""
    return " ".join(PARAGRAPHS[start:] + PARAGRAPHS[:start])


def load_tokenizer(repo: str) -> Tokenizer:
    """The repository's tokenizer, without any padding or truncation it was saved with."""
    tokenizer = Tokenizer.from_file(hf_hub_download(repo, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def tokens(tokenizer: Tokenizer, lengths: Sequence[int], pad_id: int = 0) -> Feed:
    """One row of real text per entry of `lengths`, padded on the right to the longest."""
    ids = np.full((len(lengths), max(lengths)), pad_id, np.int64)
    mask = np.zeros_like(ids)
    for row, length in enumerate(lengths):
        tokenizer.enable_truncation(length)
        ids[row, :length] = tokenizer.encode(text(row)).ids
        mask[row, :length] = 1
    tokenizer.no_truncation()
    return {"input_ids": ids, "attention_mask": mask}
