"""The word-at-a-time ways of searching and hashing text, against plain ones."""

import itertools
import operator
import random

import numpy as np
import pyarrow as pa
import pytest

from mapflat.flatten import hashing, substrings, text_bits
from mapflat.parquet import arrays as arr
from mapflat.parquet import types
from tests.support.generate import seeds


@pytest.mark.parametrize("seed", seeds(8))
def test_packed_flags_behave_like_a_list_of_them(seed):
    r = random.Random(seed)
    size = r.choice([1, 63, 64, 65, 128, 700])
    density = r.choice([0.01, 0.5])
    flags = [r.random() < density for _ in range(size)]
    words = text_bits.packed(np.array(flags))
    flagged = list(itertools.compress(range(size), flags))
    assert text_bits.positions(words).tolist() == flagged
    assert text_bits.count(words) == len(flagged)
    assert text_bits.positions(text_bits.after(words)).tolist() == [at + 1 for at in flagged]
    assert text_bits.positions(text_bits.before(words)).tolist() == [at - 1 for at in flagged if at]
    odd = itertools.compress(range(size), itertools.accumulate(flags, operator.xor))
    assert [at for at in text_bits.positions(text_bits.odd_so_far(words)) if at < size] == list(odd)


@pytest.mark.parametrize(("shortest", "longest"), [(0, 3), (8, 8), (7, 9), (9, 16), (0, 300)])
def test_a_string_has_one_hash_among_few_or_many_and_within_a_text(shortest, longest):
    r = random.Random(longest)
    few = [r.randbytes(r.randint(shortest, longest)) for _ in range(50)]
    expected = [int(hashing.string_hashes(arr.string_array([text]))[0]) for text in few] * 90
    assert hashing.string_hashes(pa.array(few * 90, pa.large_binary())).tolist() == expected

    offsets, content = arr.string_parts(arr.string_array([text + b"gap" for text in few * 90]))
    text = substrings.PaddedText(content)
    leaf = substrings.in_place(text, offsets[:-1], np.diff(offsets) - len("gap"))
    assert hashing.leaf_hashes(leaf, types.STRING).tolist() == expected
