from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Literal, TypedDict

import pytest
from pydantic import AliasChoices, BaseModel, Field, HttpUrl, SecretStr

from gatecall import tool
from gatecall.testing import call
from tests.scripts import agent_for, play, statuses

RULES = """
[[rule]]
tool = "refund"
when.amount = { exclusiveMaximum = 50 }
action = "allow"

[[rule]]
tool = "refund"
when.amount = { minimum = 1000 }
action = "deny"
reason = "Over the desk's limit."

[[rule]]
tool = "read"
action = "allow"

[[rule]]
glob = "read_*"
action = "deny"
"""


@dataclass
class Card:
    country: str | None = None


@tool(effect="irreversible")
def refund(amount: Decimal | None = Decimal(100), card: Card | None = None): ...
def read(): ...
def read_and_delete(): ...


TOOLS = [refund, read, read_and_delete]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "policy.toml"


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ({"amount": 49.99}, "ok"),
        ({"amount": "49.99"}, "ok"),
        ({"amount": 50}, "waiting"),
        ({"amount": "900"}, "waiting"),
        ({}, "waiting"),
        ({"amount": "1e3"}, "denied"),
        ({"amount": None}, "denied"),
    ],
)
def test_the_first_matching_rule_decides_on_validated_arguments(path, arguments, status):
    path.write_text(RULES)
    assert statuses(play(TOOLS, call("refund", **arguments), policy=path)) == [status]


def test_a_nested_condition_of_an_allow_needs_the_value_to_be_there(path):
    path.write_text(
        '[[rule]]\ntool = "refund"\naction = "allow"\nwhen.card.properties.country.pattern = "^IN$"'
    )
    cards = [{"country": "IN"}, {"country": "FR"}, {}, None]
    outcomes = [play(TOOLS, call("refund", card=card), policy=path).status for card in cards]
    assert outcomes == ["done", "waiting", "waiting", "waiting"]


def test_a_tool_that_is_always_denied_is_hidden_and_still_denied(path):
    path.write_bytes(b"\xef\xbb\xbf" + RULES.replace("\n", "\r\n").encode())
    agent = agent_for(
        TOOLS, [call("read_and_delete"), call("read_and_delet"), call("read")], policy=str(path)
    )
    run = agent.run("go")
    assert [spec.name for spec in agent.model.request.tools.specs] == ["refund", "read"]
    assert statuses(run) == ["denied", "invalid", "ok"]
    assert "read_and_delete" not in run.calls[1].result


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('action = "deny"', 'action = "block"', "rule 2.*'block'"),
        ("reason =", "reasn =", "rule 2.*reasn"),
        ("exclusiveMaximum", "exclusivMaximum", "rule 1.*Did you mean 'exclusiveMaximum'"),
        ("minimum = 1000", 'minimum = "1000"', "rule 2.*when.amount"),
        ("{ minimum = 1000 }", "{}", "rule 2.*empty condition"),
        ("when.amount = { min", "when.amuont = { min", "rule 2.*'amuont'"),
        ("when.amount = { minimum = 1000 }", "when.card.properties.land.const = 1", "2.*'land'"),
        ('tool = "read"', 'tool = "reed"', "rule 3.*Did you mean 'read'"),
        ('tool = "read"', "", "rule 3.*either tool"),
        ("glob =", "tool =", "rule 4.*write glob"),
        ("[[rule]]", "[[rules]]", "unknown key 'rules'"),
        ('"allow"', "allow", "line 5"),
        (RULES, "", "no list of rules"),
    ],
)
def test_a_slip_in_the_file_is_an_error_that_says_where(path, old, new, message):
    path.write_text(RULES.replace(old, new, 1))
    with pytest.raises(ValueError, match=f"policy.toml.*{message}"):
        agent_for(TOOLS, policy=path)


@pytest.mark.parametrize(
    ("amount", "status"),
    [
        ("3.33333333333333333333333", "ok"),
        ("49.99999999999999999999", "ok"),
        ("50.00000000000000000001", "waiting"),
        ("999.9999999999999999999", "waiting"),
        ("1e400", "denied"),
    ],
)
def test_an_amount_with_more_digits_than_a_float_is_compared_exactly(path, amount, status):
    path.write_text(RULES)
    assert statuses(play(TOOLS, call("refund", amount=amount), policy=path)) == [status]


@pytest.mark.parametrize(
    ("action", "statuses_for"),
    [("deny", ["waiting", "denied", "denied"]), ("allow", ["waiting", "ok", "waiting"])],
)
def test_doubt_leans_the_safe_way_under_not(path, action, statuses_for):
    path.write_text(f'[[rule]]\ntool = "refund"\naction = "{action}"\nwhen.amount.not.maximum = 50')
    made = [play(TOOLS, call("refund", amount=a), policy=path).calls[0] for a in (5, 500, None)]
    assert [each.status for each in made] == statuses_for


def test_a_condition_names_an_argument_as_the_model_does(path):
    class Payee(BaseModel):
        country_code: str = Field(validation_alias=AliasChoices("countryCode", "cc"))

    def pay(to: Annotated[Payee | None, Field(alias="payee")]): ...

    path.write_text(
        '[[rule]]\ntool = "pay"\naction = "deny"\nwhen.payee.required = ["countryCode"]\n'
        'when.payee.type = "object"\nwhen.payee.properties.countryCode.const = "XX"'
    )
    calls = [call("pay", payee={"countryCode": code}) for code in ("IN", "XX")]
    assert statuses(play([pay], calls, policy=path)) == ["ok", "denied"]


def test_each_member_of_a_union_has_its_own_names(path):
    class Domestic(BaseModel):
        account: str

    class Foreign(BaseModel):
        account: str = Field(alias="iban")

    def pay(to: Domestic | Foreign): ...

    path.write_text('[[rule]]\ntool = "pay"\naction = "deny"\nwhen.to.required = ["iban"]')
    calls = [call("pay", to={key: "1"}) for key in ("account", "iban")]
    assert statuses(play([pay], calls, policy=path)) == ["ok", "denied"]


def test_typed_dicts_in_a_union_are_told_apart_by_their_tags_or_not_run(path):
    class Euros(TypedDict):
        kind: Literal["sepa", "any"]
        amount: Annotated[int, Field(alias="eur")]

    class Dollars(TypedDict):
        kind: Literal["wire", "any"]
        amount: Annotated[int, Field(alias="usd")]

    def pay(order: Euros | Dollars): ...

    path.write_text('[[rule]]\ntool = "pay"\naction = "deny"\nwhen.order.required = ["usd"]')
    orders = [{"kind": "sepa", "eur": 5}, {"kind": "wire", "usd": 5}, {"kind": "any", "usd": 5}]
    run = play([pay], [call("pay", order=order) for order in orders], policy=path)
    assert statuses(run) == ["ok", "denied", "invalid"]
    assert "a Literal field in each" in run.calls[2].error


@pytest.mark.parametrize(
    ("condition", "fix"),
    [
        ('amount.const = "19.99"', "with no quotes"),
        ("order.not.enum = [1001]", "the type is string"),
        ('site.const = "https://a.example"', '"https://a.example/"'),
        ('pin.const = "1"', "policy function"),
        ("order.const = 2030-01-02", "in quotes"),
    ],
)
def test_a_value_that_could_never_match_is_an_error(path, condition, fix):
    def pay(amount: Decimal, order: str, site: HttpUrl, pin: SecretStr): ...

    path.write_text(f'[[rule]]\ntool = "pay"\naction = "deny"\nwhen.{condition}')
    with pytest.raises(ValueError, match=f"rule 1: .*{fix}"):
        agent_for([pay], policy=path)
