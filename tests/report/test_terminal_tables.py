import pytest

from deployval.report import console

COLUMNS = ("Class", "Labels", "AP")


def printed(capsys, table):
    console.say(table)
    return [line.rstrip() for line in capsys.readouterr().out.splitlines()]


def test_a_table_sets_names_left_and_figures_right(capsys):
    table = console.table(COLUMNS, [("[bold]{0}", 3, 0.5), ("cat", 1200, -1.0)])

    assert printed(capsys, table) == [
        "",
        " Class       Labels       AP",
        " ───────────────────────────",
        " [bold]{0}        3   0.5000",
        " cat           1200      n/a",
        "",
    ]


def test_wide_letters_keep_the_columns_straight(capsys):
    table = console.table(COLUMNS, [("猫と犬", 3, 0.5), ("cat", 1200, 0.25)])

    assert printed(capsys, table)[3:5] == [" 猫と犬        3   0.5000", " cat        1200   0.2500"]


@pytest.mark.parametrize("length", range(136, 146))
def test_a_row_that_is_too_long_is_folded_and_loses_nothing(capsys, length):
    lines = printed(capsys, console.table(COLUMNS, [("x" * length, 3, 0.5)]))

    assert max(map(len, lines)) <= 160
    assert "".join(lines).count("x") == length
    assert "0.5000" in "".join(lines)
