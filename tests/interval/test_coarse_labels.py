"""Bracket labels and heaped answers."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import imfuse as imf

inf = np.inf
quick = settings(max_examples=150, deadline=None, derandomize=True, database=None)

READABLE = {
    (10_000, 14_999): [
        "$10,000 - $14,999", "10000 to 14999", "$10000 TO 14999", "$10 000 TO 14 999",
        " 10,000–14,999 ", "£10,000 — £14,999 per year", "10'000-14'999 CHF", "10000€-14999€",
        "05. $10,000-$14,999", "(05) $10,000-$14,999", "[5] 10000-14999", "E: 10,000 ~ 14,999",
        "USD 10,000 to USD 14,999", "US$10,000−US$14,999", "Between $10,000 and $14,999",
        "10\u202f000\xa0-\xa014\u202f999", "[10,000, 14,999]", "(1e+04,14999]", "10000to14999",
        "$ 10,000 through $ 14,999.", "10k-14,999", "10000 - 14999 EURO", "$10,000-$14,999/yr",
    ],
    (150_000, 190_000): ["$150-190k", "150K - 190K", "$150 to $190 thousand", "150-190 k€"],
    (500, 1000): ["$500-1k", "500 bis unter 1000 Euro", "At least 500 but less than 1,000",
                  "500 and under 1000", "$500 to < $1,000", "Over 500, up to 1000",
                  "500 or more but less than 1000", "]500; 1000]", "(500,1000] kg"],
    (500_000, 1_100_000): ["$500k-$1.1M", "$500,000 to $1.1 million", "0.5M-1.1M",
                           "Rs. 5,00,000 - 11,00,000"],
    (-inf, 20): ["under 20", "Lt $20", "<20", "≤ 20", "<= 20", "20 or less", "Up to 20 hours",
                 "20 years and younger", "no more than 20", "UNTER 20 EURO", "(-inf, 20.0]",
                 "bis unter 20", "fewer than 20 employees", "1. Less than 20%"],
    (65, inf): ["65 or more", "$65 +", "65+ years", "65 years and over", "Age 65 or older", ">65",
                "65 plus", "From 65", "65 & up", "at least 65", "UEBER 65 JAHRE",
                "65 JAHRE UND AELTER", "[65,Inf)", "not less than 65"],
    (-10, -5): ["-10 to -5", "-10--5", "−10 – −5", "-$10 - -$5", "$-10 to $-5", "(-10, -5]"],
    (-10, 5): ["-10-5", "-10 - 5"],
    (18.5, 24.9): ["18.5-24.9 kg/m²", "18.5% - 24.9%", "18.5..24.9", "18.5-24.9 km"],
    (0, 2999): ["None or less than $2,999"],
    (1, 2): ["one or two", "1-2 times a week", "1 - 2 min"],
    (3, 3): ["3", 3, 3.0, "$3", "3 children", "Three", "3 years old"],
}  # fmt: skip

UNREADABLE = [
    "Refused", "None", "J - 1st decile", "3rd quintile", "99 Refused", "-9. Refused", "10-20-30",
    "about 50", "50 or so", "20s", "1,5", "12,34-56", "1/2", "10-", "- 20", "Oct-20", "10-Oct",
    "2-5 lakh", "10-20 (in thousands)", "10 to under $20,000", "750-1.5M", "5-10 m", "65 o más",
    "1.000 - 1.499", "1.125 - 1.249 EURO", "under 5 or over 10", "6 months to 1 year", "65<",
    "(10,100,200]", "not 10-20", "20-10", "5k-10", "2010-11", "(10, 0]", "5ft2-5ft6", "Wave 3",
    -9, "-1 to minus 5", "1 to twenty five", "over 1 or 2",
    "1 2", "--5", "(0, 10] million", "1½", "9am-11am", True, inf, pd.Timestamp("2020-10-20"),
]  # fmt: skip


@pytest.mark.parametrize("ends", READABLE)
def test_spellings(ends):
    for label in READABLE[ends]:
        assert tuple(imf.brackets([label]).iloc[0]) == ends, label


@pytest.mark.parametrize("label", UNREADABLE, ids=str)
def test_doubtful_labels_are_listed(label):
    with pytest.raises(ValueError, match="These labels") as error:
        imf.brackets(["1-2", label])
    assert repr(label) in str(error.value) and "'1-2'" not in str(error.value)


@quick
@given(
    ends=st.lists(st.integers(-(10**9), 10**9), min_size=2, max_size=2).map(sorted),
    cents=st.booleans(),
    marks=st.sampled_from([(",", "."), (".", ","), (" ", ","), ("'", "."), ("", ".")]),
    money=st.sampled_from(["{}", "${}", "€ {}", "{} €", "{} EUR", "£{}"]),
    form=st.sampled_from(
        ["{a}-{b}", "{a} – {b}", "{a} to {b}", "{a} to less than {b}", "between {a} and {b}"]
        + ["({a}; {b}]", "under {b}", "{b} or less", "{a}+", "{a} and over", "07. {a}—{b} a year"]
    ),
    case=st.sampled_from([str.lower, str.upper, str.title]),
)
def test_round_trip(ends, cents, marks, money, form, case):
    ends = [end / 100 for end in ends] if cents else ends
    # A label like 10-14,999 may be shorthand, and is refused.
    assume(not (1 < ends[0] < 1000 and 1000 * ends[0] < ends[1]))
    table = str.maketrans({",": marks[0], ".": marks[1]})
    a, b = (money.format(f"{end:,.{2 * cents}f}".translate(table)) for end in ends)
    found = imf.brackets([case(form.format(a=a, b=b))], thousands=marks[0], decimal=marks[1])
    expected = ends[0] if "{a}" in form else -inf, ends[1] if "{b}" in form else inf
    assert tuple(found.iloc[0]) == expected


@quick
@given(st.text("0123456789.,-+$kKm <>()[]toande", max_size=12))
def test_any_text_gives_ordered_ends_or_a_listing(text):
    try:
        lo, hi = imf.brackets([text]).iloc[0]
    except ValueError as error:
        assert str(error).startswith("These labels")
    else:
        assert lo <= hi or not text.strip()


@pytest.mark.parametrize("as_text", [False, True])
def test_categories_of_cut(as_text):
    values = pd.Series(np.random.default_rng(0).normal(0, 5, 50), index=np.arange(50)[::-1])
    for cut in [pd.qcut(values, 6), pd.cut(values, [-inf, -1.5, 0, 2, inf])]:
        found = imf.brackets(cut.astype(str) if as_text else cut)
        assert found.index.equals(values.index)
        assert found.values.tolist() == [[part.left, part.right] for part in cut]


def test_stata_value_labels(tmp_path):
    names = {
        1: "UNTER 200 EURO",
        2: "1.000 - 1.124 EURO",
        3: "7.500 EURO UND MEHR",
        -7: "VERWEIGERT",
    }
    pd.DataFrame({"inc": [2, -7, 3, 1, -9]}).to_stata(
        tmp_path / "a.dta", value_labels={"inc": names}
    )
    found = imf.brackets(
        pd.read_stata(tmp_path / "a.dta").inc, na_values=["Verweigert", -9], decimal=","
    )
    expected = [[1000, 1124], [np.nan] * 2, [7500, inf], [-inf, 200], [np.nan] * 2]
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_missing_answers(dtype):
    labels = pd.Series(["1-2", None, " ", "-8. Don’t know", "-9. Refused", "-1.0"], dtype=dtype)
    found = imf.brackets(labels, na_values=["don't know", -9, -1])
    assert found.isna().sum().tolist() == [5, 5] and found.hi[0] == 2
    assert imf.brackets(["Refused"], na_values="Refused").isna().all(axis=None)


def test_naming_a_coded_label_does_not_hide_the_number_of_its_code():
    found = imf.brackets(["9", "9. Refused"], na_values=["9. Refused"])
    np.testing.assert_array_equal(found.lo, [9, np.nan])
    assert imf.brackets(["1. 10-20", "0"], na_values=[0]).hi[0] == 20


def test_edges_of_input():
    assert imf.brackets([-9, "-20 to 0", "from 0 to 5"]).hi.tolist() == [-9, 0, 5]
    assert imf.brackets([]).shape == (0, 2)
    assert imf.brackets(pd.Categorical(["1-2"], ["1-2", "unused"])).hi[0] == 2
    assert imf.brackets(["1.000-1.500"], thousands="").hi[0] == 1.5
    assert imf.brackets(["1 acre", "2-5 acres"]).hi.tolist() == [1, 5]
    with pytest.raises(ValueError, match="one column"):
        imf.brackets(pd.DataFrame({"a": ["1-2"]}))


@quick
@given(st.integers(1, 10**7), st.sampled_from([1, 100, 1000]), st.sampled_from([1, -1]))
def test_heaping_covers_whatever_was_rounded(value, unit, sign):
    reported = sign * unit * round(value / unit)
    lo, hi = imf.heaping([reported], {100: 50, 1000: 500}).iloc[0]
    assert lo <= sign * value <= hi or reported == lo == hi == 0
    assert hi - lo == (reported != 0) * (
        1000 if reported % 1000 == 0 else 100 * (reported % 100 == 0)
    )


@pytest.mark.parametrize("dtype", ["float32", "float64", "Float64", "string", "category"])
def test_heaping_of_fractions(dtype):
    values = pd.Series([0.3, 0.35, None, 1.7], index=list("dcba")).astype(dtype)
    found = imf.heaping(values, {0.1: 0.05})
    np.testing.assert_allclose(found.hi - found.lo, [0.1, 0, np.nan, 0.1])
    assert list(found.index) == list("dcba")


def test_heaping_keeps_brackets():
    found = imf.heaping(imf.brackets(["2000", "1000-3000", "5000+"]), {1000: 500})
    assert found.values.tolist() == [[1500, 2500], [1000, 3000], [5000, inf]]


@pytest.mark.parametrize(
    ("values", "widths", "cause"),
    [([1], {0: 1}, "positive"), ([1], {5: -1}, "at least 0"), ([1], [5], "map each"),
     ([inf], {5: 1}, "finite"), (["1,000"], {5: 1}, "numbers"), ([[1, 2]], {5: 1}, "one column")],
)  # fmt: skip
def test_heaping_errors(values, widths, cause):
    with pytest.raises(ValueError, match=cause):
        imf.heaping(values, widths)


@pytest.mark.parametrize(
    "label", ["$10-14,999", "$15-$19,999", "20-24,999", "$10-15,000", "-999", "-9999"]
)
def test_shorthand_and_long_codes_are_listed(label):
    with pytest.raises(ValueError, match=label[-4:]):
        imf.brackets(["0-9", label])


def test_missing_values_may_be_a_set():
    assert imf.brackets(["1-2", "Refused"], na_values={"Refused"}).lo.isna().tolist() == [0, 1]


@pytest.mark.parametrize(
    "labels",
    [
        ["<$10,000", "$30-$74,999"], ["$1-$5k"], ["$500K - $999K", "$1-5MM"], ["$1-$999 loss"],
        ["500-999 zł", "1-2 tys. zł"], ["1-2 tys. zł", "3-4 tys. zł"], ["1-12 hours", "1-2 days"],
        ["unter 1.250", "1.250 bis 1.749"], ["$1-$999 loss", "$1,000-$4,999"], ["($500)"],
        ["$0", "$1-5k", "$5-10k"], ["Under $1,000", "$1-$1,999"], ["Under 20", "20-30k"],
        ["10-20", "20-30", "30+ thousand"], ["1-2 times a week", "3-4 times a month"],
        ["$10-$20", "€20-€30"], ["1-2 hours a day", "3-4 days"], ["Up to 10", "Up to 20"],
        ["50-99 cents", "$100-$200"], ["1-2 hundred", "3-4 hundred"], ["(500) to 0"],
        ["$1,000-$1,999 a month", "$30,000+ a year"], ["1-5 ft", "6-11 in"], ["-500 to 1k"],
        ["1-9 hectares", "10-20 acres"], ["20s", "30s"], ["1-2 Millionen", "500-999 Mrd"],
        ["Loss ($1-$999)"], ["18-24", "25-34", "99 Refused"], ["10-20 k€", "20-30 TEUR"],
        ["Under $5,000 (in 2010)"], ["5-10 years ago", "11-20 years"], ["1-2 mil", "3-4 mil"],
        ["Lost (1-5 kg)", "Gained (1-5 kg)"], ["$1-$999 loss", "$1,000-$4,999 loss"], ["(1-5)"],
        ["Less than a dozen", "12-20"], ["Under 10", "10-20,000", "Up to 10,000"],
        ["Less than 6 months", "6-11 months", "1-2 years"], ["$1-$149 ($1-$7,799)"],
    ],
    ids=str,
)  # fmt: skip
def test_sets_that_could_be_misread_are_refused(labels):
    with pytest.raises(ValueError, match="(?s)These labels.*ends="):
        imf.brackets(labels)


@pytest.mark.parametrize(
    "read",
    [
        {"$1 to $1 million": (1, 1e6)},
        {"$15,000--17,499": (15_000, 17_499), "$17,500--19,999": (17_500, 19_999)},
        {"Less than $10,000": (-inf, 1e4),
         "Less than $15,000 ($10,000 to less than $15,000)": (1e4, 15e3)},
        {"Under $1k": (-inf, 1000), "$1-5k": (1000, 5000)},
        {"$250k-$500k": (25e4, 5e5), "$.5-1.1m": (5e5, 11e5)},
        {"-10--5": (-10, 5), "5--10": (5, 10)},
        {"0": (0, 0), "1-4 drinks": (1, 4), "5+ drinks": (5, inf)},
        {"2-5 lakh": (2e5, 5e5), "1 crore or more": (1e7, inf)},
        {"Less than 1 year": (-inf, 1), "1-4 yrs": (1, 4), "5 years of age or older": (5, inf)},
        {"$0-$9 per hour": (0, 9), "$10-$19/hr": (10, 19), "20 dollars or more": (20, inf)},
        {"1-9": (1, 9), "10-49 (employees)": (10, 49)},
        {"0-1 Jahre": (0, 1), "ab 2 Jahren": (2, inf)},
        {"500-999 zł": (500, 999), "1 000-1 999 zł": (1000, 1999)},
        {"(1.234, 2.345]": (1.234, 2.345), "(2, 5000]": (2, 5000)},
        {"2-3 Millionen Euro": (2e6, 3e6)},
        {"<$30,000": (-inf, 3e4), "$30-$74,999": (3e4, 74_999)},
        {"0-10,000": (0, 1e4), "10-20,000": (1e4, 2e4), "20 to under 30,000": (2e4, 3e4)},
        {"1939 or earlier": (-inf, 1939), "1940 to 1949": (1940, 1949), "After 2015": (2015, inf)},
        {"0 days": (0, 0), "1 or 2 days": (1, 2), "All 30 days": (30, 30)},
        {"Less than 600 square feet": (-inf, 600), "600 or more square feet": (600, inf)},
        {"Less than 1 cigarette per day": (-inf, 1), "2 to 5 cigarettes per day": (2, 5)},
        {"<200 mg/dL": (-inf, 200), "200-239 mg/dL": (200, 239)},
        {"[0-10)": (0, 10), "(10-20]": (10, 20)},
        {"Less than a year": (-inf, 1), "1-2 years": (1, 2)},
    ],
    ids=lambda read: next(iter(read)),
)  # fmt: skip
def test_sets_that_are_read(read):
    assert imf.brackets(list(read)).apply(tuple, axis=1).tolist() == list(read.values())


def printed_set(rng):
    """Labels for some of a question's brackets in a random style, and their true ends."""
    steps = np.outer(10 ** np.arange(8), [1, 1.25, 1.5, 2, 2.5, 3, 5, 7.5]).ravel()
    steps = steps[steps % 1 == 0][rng.integers(40) :][:30]
    edges = np.sort(rng.choice(steps, rng.integers(2, 7), replace=False))
    marks = rng.choice([",.", ",.", ".,", " ,", "'."])
    money, first = rng.choice(["{}", "${}", "{} €", "{} zł", "£{} a year"]), rng.random() < 0.6
    words = [["k", "M"], ["K", "MM"], [" thousand", " million"], [" tys.", " mln"], None, None]
    words, short, gap = words[rng.integers(6)], rng.random() < 0.4, int(rng.integers(2))

    def power(value):
        return int(value >= 1e3) + int(value >= 1e6) if words and value % 50 == 0 else 0

    def number(value, drop=0):
        digits = f"{value / 1000 ** (drop or power(value)):,.10g}"
        scale = words[power(value) - 1] if power(value) and not drop else ""
        return digits.translate(str.maketrans(",.", marks)) + scale

    def between(lo, hi):
        drop = power(hi) if words else int(lo >= 1000)
        a = number(lo, drop * (short and lo >= 1000**drop))
        return (money.format(a) if first else a) + dash + money.format(number(hi))

    dash = rng.choice(["-", " - ", " – ", "--", " to ", " to under ", " bis "])
    low, high = rng.choice(["Under {}", "<{}", "{} or less"]), rng.choice(["{}+", "Over {}"])
    read = {low.format(money.format(number(edges[0]))): (-inf, edges[0])}
    read |= {between(a, b - gap): (a, b - gap) for a, b in zip(edges, edges[1:], strict=False)}
    read[high.format(money.format(number(edges[-1])))] = edges[-1], inf
    options = {"thousands": marks[0], "decimal": marks[1]}
    return read, options if marks != ".," or rng.random() < 0.7 else {}


def test_printed_sets_are_read_back_or_refused():
    rng, accepted = np.random.default_rng(0), 0
    for _ in range(600):
        read, options = printed_set(rng)
        try:
            found = imf.brackets(list(read), **options)
        except ValueError as error:
            assert str(error).startswith("These labels")
            continue
        accepted += 1
        assert found.to_numpy().tolist() == [list(pair) for pair in read.values()], read
    assert accepted > 300


BOOK = {1: (0, 20_000), 2: (20_000, 50_000), 3: (50_000, None)}


@pytest.mark.parametrize(
    ("codes", "ends", "lacking"),
    [
        ([1, 2, 3, 4], BOOK, "4"),
        (np.array([1.0, np.nan, -9, 98]), BOOK, "-9.0"),
        (pd.Series([1, None, 4], dtype="Int64"), BOOK, "4"),
        (pd.Categorical(["1", "4", "Refused"]), BOOK, "'4'"),
        (range(1, 8), BOOK, "4, 5, 6, 7"),
        ([10, 20, 30], {10: (0, 5), 20: (5, 9), 99: None}, "30"),
    ],
)
def test_a_code_book_must_have_every_code(codes, ends, lacking):
    with pytest.raises(ValueError, match=f"code book, but lacks {lacking}\\. "):
        imf.brackets(codes, ends=ends, na_values=["Refused", 98])


@pytest.mark.parametrize(
    ("values", "ends", "expected"),
    [
        ([2, 4], BOOK | {4: 4}, [[20_000, 50_000], [4, 4]]),
        ([30, 89], {0: (0, 1), 89: (89, None)}, [[30, 30], [89, inf]]),
        ([30, 999], {999: (0, 5)}, [[30, 30], [0, 5]]),
        ([8, 9, 40, 96], {96: (0, 1), 97: (80, None)}, [[8, 8], [9, 9], [40, 40], [0, 1]]),
        ([7, "few"], BOOK | {"few": (1, 3)}, [[7, 7], [1, 3]]),
    ],
)
def test_exact_amounts_may_stand_beside_special_values(values, ends, expected):
    assert imf.brackets(values, ends=ends).to_numpy().tolist() == expected


def test_any_label_can_be_given_its_ends():
    labels = pd.Series(["keine", "Over 20", "10-30", "7. viel", None, "10-30", "n/a"], name="q")
    ends = {"Keine": 0, "over 20": (20, None), 7: [100, inf], "n/a": None}
    read = imf.brackets(labels, ends=ends, summary=True)
    assert list(read.index) == ["keine", "10-30", "Over 20", "7. viel", "n/a"]
    expected = [[0, 0, 1], [10, 30, 2], [20, inf, 1], [100, inf, 1], [np.nan, np.nan, 1]]
    np.testing.assert_array_equal(read, expected)
    assert imf.brackets([], summary=True).shape == (0, 3)
    with pytest.raises(ValueError, match="pair"):
        imf.brackets(labels, ends={"keine": (2, 1)})
