import pytest

from gatecall.toolkit import calculator


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("25 * 4", 100),
        (" (2 + 3)\n* 4.5 ", 22.5),
        ("0.1 + 0.2", 0.3),
        ("-2 ** 2", -4),
        ("2 ^ 3 * 2", 16),
        ("7 // 2 + 7 % 2", 4),
        ("2 ** -2", 0.25),
        ("144 ** 0.5", 12),
        ("2 ** 100", 2**100),
        ("1.0001 ** 100000", pytest.approx(1.0001**100000)),
        ("1 ** 9 ** 99", 1),
        ("+".join("1" * 500), 500),
    ],
)
def test_arithmetic(expression, value):
    assert calculator(expression) == value


@pytest.mark.parametrize(
    "expression",
    [
        "9**9**9**9", "2.5**9999", "9**999*9**999*9**999*9**999", "1e999", "'a' * 9", "x", "e",
        "True + 1", "...", "()", "2(3)", "1j", "(-1) ** 0.5", "1 << 9", "1,000", "", "2 +",
        "__import__('os')", "(" * 500 + "1" + ")" * 500, "-" * 1500 + "1", "1+" * 50_000 + "1",
    ],
    ids=lambda expression: expression[:20],
)  # fmt: skip
def test_everything_else_is_refused(expression):
    with pytest.raises(ValueError, match=r"[Uu]se only|too|real number|longer"):
        calculator(expression)


@pytest.mark.parametrize("expression", ["1 / 0", "1 % 0", "0 ** -1"])
def test_division_by_zero_is_called_that(expression):
    with pytest.raises(ZeroDivisionError, match=r"^division by zero$"):
        calculator(expression)
