import json
import unicodedata

from hypothesis import given
from hypothesis import strategies as st

from edrid.cli.terminal import as_json, line, prose

TEXT = st.text(st.characters() | st.characters(categories=["Cc", "Cf", "Zs", "Zl"]))
OVERRIDES = {"LRE", "RLE", "PDF", "LRO", "RLO", "LRI", "RLI", "FSI", "PDI"}


@given(TEXT)
def test_prose_has_no_control_and_no_override(text):
    for character in prose(text).replace("\n", "").replace("\t", ""):
        assert unicodedata.category(character) not in ("Cc", "Cs")
        assert unicodedata.bidirectional(character) not in OVERRIDES


@given(TEXT)
def test_a_line_is_one_visible_line(text):
    assert line(text).isprintable()


@given(st.dictionaries(TEXT, TEXT))
def test_json_is_visible_and_means_the_same(value):
    assert as_json(value).isprintable() and json.loads(as_json(value, 2)) == value


def test_ordinary_writing_is_left_alone():
    text = "Žluťoučký\n\t日本語 שלום 👩\u200d🚀"
    assert prose(text) == text


def test_what_draws_nothing_is_escaped_in_arguments():
    assert as_json("a\u3164\ufe0f\u00a0") == r'"a\u3164\ufe0f\u00a0"'
