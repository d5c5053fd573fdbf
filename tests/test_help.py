"""`help()` gives every option of the three main names with its default."""

import inspect
import re
from dataclasses import asdict

import hier_zoo
from hier_zoo.models import registry


def stated_default(documented, option):
    entry = re.search(rf"(?ms)^    {option}: (.*?)(?=^ {{0,4}}\S|\Z)", inspect.getdoc(documented))
    assert entry, f"{option} is not documented"
    return " ".join(entry[1].split()).partition("Default: ")[2].replace('"', "'")


def test_recipe():
    for name, default in asdict(hier_zoo.Recipe()).items():
        assert stated_default(hier_zoo.Recipe, name) == f"{default!r}."


def test_train():
    for name, parameter in inspect.signature(hier_zoo.train).parameters.items():
        stated = stated_default(hier_zoo.train, name)
        assert parameter.default is parameter.empty or stated.startswith(repr(parameter.default))


def test_build():
    for model in hier_zoo.list_models():
        for name, default in registry.entry(model).defaults.items():
            stated = stated_default(hier_zoo.build, name)
            assert repr(default) in stated or (name == "backbone" and "its own" in stated), (model, name)
