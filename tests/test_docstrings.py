"""Every example in a docstring is true, and every public function and class has one."""

import doctest
import inspect
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from matplotlib import pyplot

import fastanom as fa

ROOT = Path(fa.__file__).parent
MODULES = [
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts)
    for path in sorted(ROOT.rglob("*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]


@pytest.mark.parametrize("name", MODULES)
def test_the_examples_are_true(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner, module = doctest.DocTestRunner(verbose=False), import_module(name)
    for example in doctest.DocTestFinder().find(module, extraglobs={"fa": fa, "np": np}):
        runner.run(example)
    pyplot.close("all")
    assert runner.tries
    assert not runner.failures


@pytest.mark.parametrize("module", [fa, fa.digits, fa.metrics, fa.plot], ids=lambda m: m.__name__)
def test_every_public_name_has_an_example(module):
    def needs_one(public):
        if inspect.isclass(public):  # Errors and results are not made by the user.
            return module is fa and not issubclass(public, Exception)
        return not inspect.ismodule(public)

    public = {name: getattr(module, name) for name in module.__all__}
    assert not [n for n, found in public.items() if needs_one(found) and ">>>" not in found.__doc__]
