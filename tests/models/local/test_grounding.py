import json

import pytest

from gatecall.models.local.smollm.draft import Piece
from gatecall.models.local.smollm.grounding import Basis, Evidence
from gatecall.models.local.smollm.wording import answers_with_an_action, mentioned
from gatecall.state.values import ToolSpec

TOOL = ToolSpec("book_berth", "Book a berth.", {})


def basis(said, returned="", **arguments):
    text = json.dumps(arguments)
    unsure = Piece(text, [0.1] * len(text), False, "")
    return min(Evidence(said, returned, [TOOL]).judge(TOOL, arguments, unsure).values())


@pytest.mark.parametrize(
    ("said", "value"),
    [
        ("on March 5, 2031", "2031-03-05"),
        ("at 3 pm", "15:00"),
        ("at 4.5%", 0.045),
        ("for 1,200 tonnes", 1200),
        ("for 2 million", 2_000_000),
        ("for three nights", 3),
    ],
)
def test_a_value_in_another_spelling_is_still_the_users(said, value):
    assert basis(said, value=value) is Basis.QUOTED


def test_a_value_that_nobody_gave_is_invented():
    assert basis("Book a berth", port="Bergen") is Basis.INVENTED


def test_an_identifier_must_have_been_given_whole():
    assert basis("Book Ada", "B-17", boat_id="B-17") is Basis.QUOTED
    assert basis("Book Ada", "B-17", boat_id="B-1") is Basis.INVENTED
    assert basis("Book Ada", "B-17", boat_id="Ada") is Basis.DOUBTFUL


def test_a_switch_or_choice_that_the_question_names_is_not_left_out():
    properties = {
        "shore_power": {"type": "boolean"},
        "water": {"type": "boolean"},
        "side": {"enum": ["inner", "outer"]},
    }
    question = "An outer berth with shore power"
    assert mentioned({"properties": properties}, question) == ["shore_power", "side"]


def test_a_switch_is_named_without_its_verb_and_a_choice_may_be_in_a_description():
    properties = {
        "include_tides": {"type": "boolean"},
        "include_wind": {"type": "boolean"},
        "extras": {"type": "boolean", "description": "If true, add depth, width and fees."},
        "unit": {"type": "string", "description": "Either 'feet' or 'metres'."},
        "rig": {"type": "string", "description": "Such as 'sloop'."},
    }
    question = "Include the tides, and the depth and width in feet, with fees"
    assert mentioned({"properties": properties}, question) == ["include_tides", "extras", "unit"]


@pytest.mark.parametrize(
    ("port", "expected"), [("New Haven", Basis.QUOTED), ("the news port", Basis.DOUBTFUL)]
)
def test_a_proper_name_is_not_taken_for_what_a_lookup_would_find(port, expected):
    text = json.dumps({"port": port})
    evidence = Evidence(f"Book {port}", "", [TOOL, ToolSpec("get_news", "", {})])
    judged = evidence.judge(TOOL, {"port": port}, Piece(text, [1] * len(text), False, ""))
    assert judged == {"port": expected}


@pytest.mark.parametrize(
    ("question", "is_off"),
    [
        ("Who founded Bergen?", True),
        ("What about a berth in Bergen?", False),
        ("Where is Bergen? Get me a place there.", False),
        ("I need a place in Bergen", False),
    ],
)
def test_a_question_of_fact_is_no_call_for_an_unrelated_action(question, is_off):
    assert answers_with_an_action(TOOL, question) is is_off
