from collections import Counter

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from fastanom.features.categories import LevelCounts
from fastanom.features.codes import level_codes

LEVELS = ["unused", "b", "NA", "a", " a", None, "c"]


@given(st.lists(st.sampled_from([None, *range(1, len(LEVELS))]), max_size=40))
def test_a_dictionary_is_counted_like_its_rows(places):
    coded = pa.DictionaryArray.from_arrays(pa.array(places, pa.int8()), LEVELS)
    expected = Counter(text.strip() for text in coded.to_pylist() if text not in (None, "NA"))
    for texts in (coded, coded.dictionary_decode()):
        found = LevelCounts.of(level_codes(texts), texts)
        names = (found.names[code].strip() for code in found.table.codes.tolist())
        assert dict(zip(names, found.counts.tolist(), strict=True)) == expected
        assert found.rows == expected.total()
