"""The examples in the docstrings of the digit tools, the metrics and `column_stats` are true."""

import doctest
import inspect

import pytest

import fastanom as fa

PUBLIC = [getattr(module, name) for module in (fa.digits, fa.metrics) for name in module.__all__]
SHOWN = [*filter(inspect.isfunction, PUBLIC), fa.digits.Benford, fa.RandomForestClassifier]


@pytest.mark.parametrize("shown", [*SHOWN, fa.column_stats], ids=lambda shown: shown.__name__)
def test_the_example_is_true(shown, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = vars(inspect.getmodule(shown)).copy()
    example = doctest.DocTestParser().get_doctest(shown.__doc__, names, shown.__name__, None, 0)
    failed, tried = doctest.DocTestRunner().run(example)
    assert tried
    assert not failed
