"""The Python reference is current, and leaves out no public name, parameter or field."""

import re
import runpy
from types import SimpleNamespace

import pytest

import deep2live

from helpers import ROOT

tool = SimpleNamespace(**runpy.run_path(str(ROOT / "tools/write_reference.py")))
LISTED = {path: names for section in tool.SECTIONS.values() for path, names in section.items()}


@pytest.fixture(scope="module")
def package():
    return tool.load_package()


@pytest.fixture(scope="module")
def things(package):
    """The listed functions and classes, and their listed methods and properties."""
    members = [tool.find(package, path)[name] for path in LISTED for name in LISTED[path].split()]
    return [tool.find(package, path) for path in LISTED] + members


def undescribed(thing):
    described = {
        entry.name
        for kind in ("parameters", "attributes")
        for entry in tool.entries_of(thing, kind)
    }
    names = [parameter.name for parameter in tool.parameters_of(thing)]
    if thing.is_class:  # the fields of a data class, and the members of an enumeration
        fields = [each for each in thing.attributes.values() if "property" not in each.labels]
        own_init = "__init__" in thing.members and thing["__init__"].lineno
        names += [] if own_init else [field.name for field in fields if field.is_public]
    return [name for name in names if name not in described] if thing.docstring else ["docstring"]


def test_every_public_name_is_in_the_reference():
    assert set(deep2live.__all__) <= set(LISTED)


def test_every_docstring_opens_with_a_sentence_of_its_own(things):
    openings = {thing.path: thing.docstring.value.partition("\n\n")[0] for thing in things}
    sentence = r"[A-Z]\S*( \S+){3,}\."
    assert [path for path, text in openings.items() if not re.fullmatch(sentence, text)] == []


def test_every_parameter_and_field_is_described(things):
    assert {thing.path: gaps for thing in things if (gaps := undescribed(thing))} == {}


def test_the_page_is_what_the_docstrings_give(package):
    is_current = tool.PAGE.read_text("utf-8") == tool.page(package)
    assert is_current, "Run `python tools/write_reference.py`."
