"""The keywords of the Python API are the settings, each named and documented."""

import inspect
import re
from dataclasses import fields

import pytest
from helpers import small

import itemlens
from itemlens.settings import DataSettings, FitSettings, Settings


@pytest.mark.parametrize(
    ("function", "settings"),
    [(itemlens.analyze, Settings), (itemlens.check, DataSettings), (itemlens.fit, FitSettings)],
)
def test_each_setting_is_a_documented_parameter(function, settings):
    parameters = inspect.signature(function).parameters
    named = {name: own.default for name, own in parameters.items() if own.kind != own.VAR_KEYWORD and name != "data"}
    assert named == dict.fromkeys(["config", "progress", *(field.name for field in fields(settings))])
    assert re.findall(r"^    \**(\w+): \S", inspect.getdoc(function), re.MULTILINE) == list(parameters)


@pytest.mark.parametrize("function", [itemlens.analyze, itemlens.check, itemlens.fit])
def test_an_unknown_keyword_gets_a_suggestion(function):
    with pytest.raises(itemlens.InputError, match=r'no option "wieght"\. Did you mean "weight"'):
        function(small().data, group="group", wieght="w")
