import numpy as np
import pytest

import compare_tensors as ct
from compare_tensors import readers

TABLE = [[1.5, -2.25, 3], [0.125, 40, -0.5]]
CLEAN = "1.5,-2.25,3.0\n0.125,40.0,-0.5\n"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\r") + "\n",
        CLEAN.replace("\n", "\r\r\n"),
        "a,b,c\r\n" + CLEAN.replace("\n", ",\r\n\r\n"),
        "a,b,c\r\n" + CLEAN.replace("\n", "\r"),
        "% by MATLAB\n// or C\n" + CLEAN,
        CLEAN.replace(",", "\t").replace("\n", "\t\n"),
        CLEAN.replace(",", "    "),
        CLEAN.replace(",", "\t\t"),
        "1.5\t\t-2.25\t3.0\n0.12500000\t40.0\t-0.5\n",
        CLEAN.replace(",", ", ").replace("\n", ",\n\n,,\n"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").replace(".", ","),
        CLEAN.replace("-", "\N{MINUS SIGN}"),
        "Layer 3 output\n\na,b,c\n" + CLEAN,
        "Température,b,c\n".encode("cp1252") + CLEAN.encode(),
        "0,1,2\n" + CLEAN,
        "# 2 3\n" + CLEAN.replace("\n", " # a row, of three\n"),
        '"1.5","-2.25","3"\n"0.125","40","-0.5"\n',
        '"1,5","-2,25",3\n"0,125",40,"-0,5"\n',
        "+1.5 -2.25E0 3.\n.125 040 -.5",
    ],
)
def test_as_people_save_it(saved, content):
    assert ct.load(saved(content, "a.csv")).tolist() == TABLE


def test_words_for_what_is_not_finite(saved):
    got = ct.load(saved("nan\n-nan\nNaN\n-nan(ind)\ninf\n-Infinity\n1"))
    np.testing.assert_array_equal(got, [np.nan] * 4 + [np.inf, -np.inf, 1])


def test_mixed_line_ends_never_run_numbers_together(saved, refused):
    assert ct.load(saved("1\r2\r3\n", "a.txt")).tolist() == [1, 2, 3]
    refused(saved("1\r\n" * 10_000 + "2\r3\n", "a.txt"), "ragged")


@pytest.mark.parametrize("separator", ",; ")
@pytest.mark.parametrize("end", ["\n", "\r\n", "\n\n", " # a row\n"])
@pytest.mark.parametrize("cell", ["{}", '"{}"', "{:+}"])
def test_large_tables(saved, refused, separator, end, cell):
    values = np.arange(-15_000, 15_000).reshape(-1, 3) / 8
    rows = [separator.join(map(cell.format, row)) for row in values.tolist()]
    np.testing.assert_array_equal(ct.load(saved(end.join(rows), "a.csv")), values, strict=True)
    rows[-9], rows[-8] = rows[-9] + separator + "1", "2" + separator + "3"  # the count of values still fits
    refused(saved(end.join(rows), "a.csv"), "ragged")


def test_decimal_commas_one_a_line(saved):
    assert ct.load(saved("1,5\n-0,25\n3,05\n")).tolist() == [1.5, -0.25, 3.05]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("1.5,2.5\n3.5\n", "ragged"),
        ("2 2\n1.5 2.5 3.5 4.5\n", "ragged"),
        ("1.5,,2.5\n", "missing"),
        ('x\n1.5\n""\n2.5\n', "missing"),
        ('""\r\n1.5\r\n', "missing"),
        ("1.5\t\t2.5\t3.5\n1.5\t2.5\t\t3.5\n", "missing"),
        ("1.5,2.5\n3.5,cat\n", "line 2: 'cat'"),
        ("cat,2.5\n3.5,4.5\n", "line 1: 'cat'"),
        ("#DIV/0!,2.5\n3.5,4.5\n", "#DIV/0!"),
        ("1.5\n#N/A\n2.5\n", "#N/A"),
        ("1.#INF\n2.5\n", "1.#INF"),
        ("1,234;5,678\n", "fraction or thousands"),
        ("1.234,5;2,5\n", "both points and commas"),
        ("1,5,0,05\n2,5,1,25\n", "both to separate"),
        (",0,1\n0,1.5,2.5\n1,3.5,4.5\n", "index=False"),
        ("a,b\n", "no rows"),
        ("a,b,c\n1.5,2.5,\n3.5,4.5,\n", "no value"),
        ("1.5\n2.5\0\0\0\0", "NUL"),
    ],
)
def test_refusals(saved, refused, text, words):
    refused(saved(text, "a.csv"), words)


@pytest.mark.parametrize(
    ("text", "words"),
    [("0,1.5\n1,2.5\n2,3.5\n", "first column"), ("0\n1.5\n2.5\n3.5\n", "first row"), ("1,5\n7,5\n3,5\n", "decimals")],
)
def test_a_surplus_that_the_other_side_reveals(saved, text, words):
    with pytest.raises(ct.ReadError, match=words):
        ct.compare(np.float32([1.5, 2.5, 3.5]), saved(text, "a.csv"))


@pytest.mark.parametrize(
    ("spell", "rounding"),
    [
        ("{:.6f}".format, (None, 6)),
        ("{:.2f}".format, (None, 2)),
        ("{:g}".format, (6, None)),
        ("{:.3e}".format, (4, None)),
        (lambda value: str(round(float(value), 4)), (None, 4)),
        ("{:.18e}".format, (None, None)),
        (str, (None, None)),
        (lambda value: str(float(value)), (None, None)),
        (lambda value: str(round(value * 8) / 8), (None, None)),
    ],
)
@pytest.mark.parametrize("count", [40, 4000])
def test_evident_rounding(saved, spell, rounding, count):
    values = np.random.default_rng(0).standard_normal(count, "f4")
    origin = readers.open_side(saved("\n".join(map(spell, values)))).origin
    assert (origin.significant, origin.decimals) == rounding


@pytest.mark.parametrize(
    "text", ["[0.5]", "[0.1, 0.2, 0.3]", "[1.0, 2.0]", "[0.25, 0.125]", str([k / 10 for k in range(99)])]
)
def test_typed_values_are_not_taken_for_rounded(saved, text):
    origin = readers.open_side(saved(text)).origin
    assert (origin.significant, origin.decimals) == (None, None)


@pytest.mark.parametrize("name", ["a.txt", "a"])
def test_rows_longer_than_any_sample(saved, name):
    row = " ".join(["-1.250000000000000000e+00"] * 800)
    for padding in [*range(26), 5000 if name == "a.txt" else 0]:
        assert ct.load(saved(f"{' ' * padding}{row}\n{row}\n", name)).tolist() == [[-1.25] * 800] * 2


def test_one_column_with_commas(saved, refused):
    refused(saved("0,512345\n1,25\n3,141593\n"), "one number or two")
    assert ct.load(saved("1,5E-05\n2,25\n")).tolist() == [1.5e-5, 2.25]
    assert ct.load(saved("id,token\n0,30522\n7,101\n")).tolist() == [[0, 30522], [7, 101]]


@pytest.mark.parametrize("word", ["N/A", "None", "0x1p-1"])
def test_a_bad_first_value_is_no_title(saved, refused, word):
    refused(saved(f"{word}\n1.5\n2.5\n", "a.txt"), f"line 1: '{word}'")


def test_a_slice_of_nothing_but_comments(tmp_path):
    (tmp_path / "a.txt").write_text("4e-3\n" * 2000 + "# a remark\n" * 40_000 + "2.5\n")
    assert ct.load(tmp_path / "a.txt").tolist() == [0.004] * 2000 + [2.5]
