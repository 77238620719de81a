import numpy as np

from fastanom.stats.sample import Sample


def test_thinning_keeps_the_lowest_priorities_and_a_value_of_each_column():
    values = np.column_stack([np.arange(100.0), np.full(100, np.nan)])
    values[70, 1] = 1
    sample = Sample(values, np.arange(100), np.arange(100) / 100, has_blanks=True)
    assert sample.thinned(3).positions.tolist() == [0, 1, 2, 70]
