import json

import pytest

from gatecall.models.local.smollm.draft import Piece
from gatecall.models.local.smollm.grounding import Basis, Evidence
from gatecall.models.local.smollm.wording import mentioned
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
