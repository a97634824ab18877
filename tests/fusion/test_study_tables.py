"""Tables of studies as people keep them: totals, repeated labels, and columns of the same frame."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import imfuse as imf

pytestmark = pytest.mark.filterwarnings("error")
S = imf.Studies
TRIALS = imf.datasets.steroids().assign(
    time1=lambda d: d.n1 * 0.37,
    time2=lambda d: d.n2 * 0.41,
    mean1=[5.1, 4.8, 5.0, 5.6, 4.4, 5.2, 4.9],
    mean2=[5.5, 5.1, 5.4, 5.2, 5.0, 5.9, 5.3],
    r=[0.11, 0.14, 0.09, 0.12, 0.05, 0.13, 0.1],
)
BUILDERS = {
    "tables": lambda d, **o: S.from_tables(d.events1, d.n1, d.events2, d.n2, **o),
    "risks": lambda d, **o: S.from_tables(
        d.events1, d.n1, d.events2, d.n2, measure="risk_ratio", **o
    ),
    "binomial": lambda d, **o: S.from_binomial(d.events1, d.n1, **o),
    "poisson": lambda d, **o: S.from_poisson(d.events1, d.time1, **o),
    "rates": lambda d, **o: S.from_rates(d.events1, d.time1, d.events2, d.time2, **o),
    "means": lambda d, **o: S.from_means(d.mean1, 2, d.n1, d.mean2, 2, d.n2, **o),
    "correlations": lambda d, **o: S.from_correlations(d.r, d.n1, **o),
}
every_builder = pytest.mark.parametrize("build", BUILDERS.values(), ids=BUILDERS)


def total(d, label="Pooled"):
    return d.sum().to_frame(label).T


@every_builder
@pytest.mark.parametrize("label", ["Pooled", "Gesamt", "", np.nan, 7])
def test_a_total_is_refused_whatever_its_name(build, label):
    with pytest.raises(ValueError, match="is a total"):
        build(pd.concat([TRIALS, total(TRIALS, label)]))


@every_builder
def test_totals_in_any_place_and_subtotals(build):
    a, b, one, whole = TRIALS[:3], TRIALS[3:], TRIALS[:1], total(TRIALS)
    layouts = [
        [whole, TRIALS],
        [a, whole, b],
        [a, total(a)],
        [TRIALS[:2], total(TRIALS[:2])],
        [TRIALS, whole, total(TRIALS, "Random")],
        [a, total(a, "A"), b, total(b, "B")],
        [a, total(a, "A"), b, total(b, "B"), whole],
        [whole, total(a, "A"), a, total(b, "B"), b],
        [one, total(one, "A"), TRIALS[1:], total(TRIALS[1:], "B"), whole],
        [TRIALS, whole.round({"time1": 0, "time2": 0})],
        [TRIALS, whole.assign(mean1=5.0, mean2=5.4, r=0.1)],
    ]
    for layout in layouts:
        with pytest.raises(ValueError, match="is a total"):
            build(pd.concat(layout))


@every_builder
def test_totals_beside_blank_and_incomplete_rows(build):
    gaps = TRIALS.astype(float)
    gaps.loc["CoDEX", ["events1", "mean1", "r"]] = np.nan
    blank = total(TRIALS, "blank") * np.nan
    for layout in [gaps, total(gaps)], [gaps, total(gaps.dropna())], [TRIALS, blank, total(TRIALS)]:
        with pytest.raises(ValueError, match="'Pooled' is a total"):
            build(pd.concat(layout), nan_policy="omit")


@every_builder
def test_a_stale_total_is_refused(build):
    whole, older = (total(d, 7).assign(mean1=5.0, mean2=5.4, r=0.1) for d in (TRIALS, TRIALS[1:]))
    corrected = TRIALS.assign(events1=TRIALS.events1 + 1, n1=TRIALS.n1 + 2)
    for layout in [corrected, whole], [TRIALS[1:], whole], [TRIALS, older]:
        with pytest.raises(ValueError, match="7 is a total"):
            build(pd.concat(layout))


SMOKE = imf.datasets.smoke()[["odds_ratio", "lower", "upper"]]


def with_row(label, *row):
    d = pd.concat([SMOKE, pd.DataFrame([row], [label], SMOKE.columns)])
    return S.from_intervals(d.odds_ratio, d.lower, d.upper, scale="log")


@pytest.mark.parametrize(
    "label",
    [
        *["Overall", "TOTAL", " Subtotal ", "Grand total", "Total (95% CI)", "Pooled estimate"],
        *["RE Model", "RE Model for Subgroup (Q = 3.1)", "Random-effects model", "Fixed effect"],
        *["D+L Overall (I-squared = 24.2%, p = 0.095)", "M-H Subtotal", "Subtotal: cohorts"],
    ],
)
def test_a_pooled_row_is_known_by_its_name(label):
    with pytest.raises(ValueError, match="is a total: its name"):
        with_row(label, 2.0, 1.0, 4.0)
    with pytest.raises(ValueError, match="is a total: its name"):
        S.from_binomial([3, 9, 5], [40, 70, 60], names=["Oslo", label, "Lima"])


@pytest.mark.parametrize("label", ["Gesamt", np.nan, 37])
@pytest.mark.parametrize("row", [(1.20, 1.12, 1.30), (1.24, 1.13, 1.37)], ids=["EE", "REML"])
def test_a_pooled_row_is_known_by_its_numbers(label, row):
    """The rows are metafor's results for these studies."""
    with pytest.raises(ValueError, match="is a total: its estimate"):
        with_row(label, *row)
    assert len(with_row("Mega 2015", *row)) == len(with_row(label, 1.1, 1.02, 1.19)) == 38


def test_real_estimates_are_not_pooled_rows():
    for label in "ALL", "TOTAL, 2015", "Total Therapy XV", "Commons 1999", "RE-LY", "Overall 2001":
        assert len(with_row(label, 2.0, 1.0, 4.0)) == 38
    assert len(S.from_estimates([0.2, 0.3], 0.1, names=["Pooled", "New trial"])) == 2
    rng = np.random.default_rng(0)
    for _ in range(500):
        S.from_estimates(rng.normal(0, 2.5, 7), 1)


def test_totals_in_samples_and_batches():
    with pytest.raises(ValueError, match="'all' is a total"):
        S.from_samples({"a": [1, 2, 4], "b": [3, 7], "all": [1, 2, 4, 3, 7]})
    with pytest.raises(ValueError, match="is a total"):
        S.from_binomial([[1, 2, 3], [4, 1, 5]], [10, 20, 30])
    assert len(S.from_binomial([[1, 2, 3], [4, 1, 6]], [10, 20, 30])) == 3


def test_real_trials_are_not_totals():
    names = ["Oslo", "Lima", "ALL-BFM 2000"]
    n = [40, 60, 100]
    accepted = [
        S.from_tables([3, 5, 9], n, [6, 9, 12], n, names=names),
        S.from_tables([3, 5, 8], n, [6, 9, 12], n, names=["a", "b", "TOTAL (2015)"]),
        S.from_binomial([3, 5, 9], n, names=names),
        S.from_poisson([3, 5, 8], [40, 60, 110], names=names),
        S.from_means([5, 6, 5.2], 1, n, [4, 5, 4.9], 1, n, names=names),
        S.from_correlations([0.2, 0.3, 0.22], n, names=names),
        S([S.from_binomial([3, 5], n[:2]), S.from_binomial(8, 100)]),
    ]
    assert all(len(studies) == 3 for studies in accepted)
    assert len(S.from_binomial([1, 2, 3, 4], [10, 20, 30, 40])) == 4
    assert len(S.from_binomial([2] * 1000, 10)) == 1000
    assert len(S.from_binomial([2, 2], 10)) == 2
    rng = np.random.default_rng(0)
    for _ in range(200):
        n = rng.integers(5, 60, (2, rng.integers(3, 30)))
        S.from_tables(rng.binomial(n[0], 0.1), n[0], rng.binomial(n[1], 0.1), n[1])


ESTIMATES = [0.1, 0.2, 0.3, 0.2, 0.1]
REPEATS = {
    "names": lambda: S.from_estimates(ESTIMATES, 0.2, names=list("AABBC")),
    "index": lambda: S.from_estimates(pd.Series(ESTIMATES, list("AABBC")), 0.2),
    "numbers": lambda: S.from_estimates(ESTIMATES, 0.2, names=[1, 2, 3, 1, 5]),
    "spaces": lambda: S.from_estimates(ESTIMATES, 0.2, names=["A 1", "A\xa01 ", *"BCD"]),
    "capitals": lambda: S.from_estimates(ESTIMATES, 0.2, names=["CoDEX", "Codex", *"BCD"]),
    "accents": lambda: S.from_estimates(
        ESTIMATES, 0.2, names=["M\xfcller", "Mu\u0308ller", *"BCD"]
    ),
    "number as text": lambda: S.from_estimates(ESTIMATES, 0.2, names=[1999, "1999", *"BCD"]),
    "merged cells": lambda: S.from_estimates(ESTIMATES, 0.2, names=["A", None, "B", None, "C"]),
    "categories": lambda: S.from_estimates(ESTIMATES, 0.2, names=pd.Categorical(list("AABBC"))),
    "pairs": lambda: S.from_estimates(pd.Series(ESTIMATES, [list("AABBC"), [1, 1, 1, 2, 1]]), 0.2),
    "joined": lambda: S([S.from_estimates([0.1, 0.2], 0.2, names=list(n)) for n in ("AB", "BC")]),
    "listed": lambda: S([*S.from_estimates(ESTIMATES, 0.2, names=list("AABBC"))]),
    "picked twice": lambda: S.from_estimates(ESTIMATES, 0.2)[[0, 2, 2]],
    "batch": lambda: S.from_estimates([ESTIMATES] * 2, 0.2, names=list("AABBC")),
}


@pytest.mark.parametrize("make", REPEATS.values(), ids=REPEATS)
def test_repeated_labels_are_held_and_refused(make):
    studies = make()
    assert repr(studies)
    for analyze in imf.fuse, imf.pool, imf.random_effects, lambda s: imf.fuse(s, "min"):
        with pytest.raises(ValueError, match=r"More than one row.*cluster=.*names="):
            analyze(studies)
    assert np.all(imf.fuse(studies, dependence="arbitrary").k == len(studies))


def test_what_only_looks_repeated():
    a, b = S.from_estimates([0.1, 0.2, 0.3], 0.2), S.from_estimates([0.2, 0.3], 0.2)
    assert imf.fuse([*a, *b]).k == 5 and imf.fuse([a[[0, 2]], b]).k == 4
    assert imf.fuse([imf.fuse(a), imf.fuse(b)]).k == imf.fuse([imf.pool(a), imf.pool(b)]).k == 2
    one_missing = S.from_estimates([0.1, np.nan, 0.3], 0.2, names=list("AAB"), nan_policy="omit")
    assert imf.pool(one_missing).k == 2
    assert imf.fuse(REPEATS["names"](), weights=[1, 0, 1, 0, 1]).k == 3


NAMES = {
    "text": list("abcde"),
    "rows reordered": [3, 0, 4, 1, 2],
    "rows reversed": [4, 3, 2, 1, 0],
    "from one": [1, 2, 3, 4, 5],
    "years": [1999, 2004, 2001, 1987, 2010],
}
INDEXES = {
    "default": pd.RangeIndex(5),
    "shuffled": pd.Index([2, 4, 1, 0, 3]),
    "filtered": pd.Index([1, 2, 3, 5, 8]),
    "text": pd.Index(list("vwxyz"), name="key"),
    "pairs": pd.MultiIndex.from_arrays([list("ppqqr"), [1, 2, 1, 2, 1]]),
}


@pytest.mark.parametrize("index", INDEXES.values(), ids=INDEXES)
@pytest.mark.parametrize("names", NAMES.values(), ids=NAMES)
def test_columns_of_the_same_frame_find_their_studies(names, index):
    w = [1.0, 2, 3, 5, 8]
    d = pd.DataFrame({"study": names, "y": [0.1, 0.5, 0.3, 0.2, 0.4], "w": w}, index)
    studies, plain = (
        S.from_estimates(d.y, 0.3, names=d.study),
        S.from_estimates(d.y.to_numpy(), 0.3),
    )
    moved, by_name = d.iloc[[4, 2, 0, 3, 1]], d.set_index("study").w
    expected = imf.fuse(plain, weights=w)(0.0)
    for weights in d.w, moved.w, moved[["w"]], by_name, by_name.sort_index(), by_name.to_dict():
        assert imf.fuse(studies, weights=weights)(0.0) == expected
    assert np.array_equal(studies.widen(moved.w / 50)(0.0), plain.widen(np.divide(w, 50))(0.0))
    for key in moved.w > 2, (d.w > 2) & (d.y > 0), d.study[d.w > 2], d.index[d.w > 2]:
        assert list(studies[key].names) == names[2:]
    some, joined = studies[d.w > 2], S([studies[d.w > 2], studies[d.w <= 2]])
    assert imf.fuse(some, weights=moved.w)(0.0) == imf.fuse(plain[2:], weights=w[2:])(0.0)
    assert imf.fuse(joined, weights=d.w)(0.0) == pytest.approx(expected)
    from_arrays = S.from_estimates(d.y.to_numpy(), 0.3, names=d.study)
    assert imf.fuse(from_arrays, weights=moved.w)(0.0) == expected


def test_subgroups_from_the_same_frame():
    d = pd.DataFrame({"study": [2, 0, 1], "y": [0.1, 0.5, 0.3], "group": ["x", "y", "x"]})
    ax = imf.fuse(S.from_estimates(d.y, 0.3, names=d.study)).plot_forest(by=d.group[::-1])
    rows = sorted(ax.get_yticklabels(), key=lambda label: label.get_position()[1])
    assert [label.get_text() for label in rows[:4]] == ["x", "2", "1", "Subtotal"]


def test_labels_that_could_mean_either_are_refused():
    d = pd.DataFrame({"study": [2, 0, 1], "y": [0.1, 0.5, 0.3], "w": [1, 2, 3]})
    studies = S.from_estimates(d.y, 0.3, names=d.study)
    with pytest.raises(ValueError, match="names or their rows"):
        imf.fuse(studies, weights=pd.Series({2: 1, 0: 2, 1: 3}))
    with pytest.raises(ValueError, match="lacks 2"):
        imf.fuse(studies, weights=d.w[:2])
    stacked = pd.concat([d, d.assign(study=[7, 8, 9])])
    both = S.from_estimates(stacked.y, 0.3, names=stacked.study)
    assert imf.fuse(both, weights=stacked.w).k == 6
    for weights in d.w, stacked.w[::-1]:
        with pytest.raises(ValueError, match="label"):
            imf.fuse(both, weights=weights)


def test_counts_that_were_computed():
    expected = S.from_binomial([7, 29, 57], 100).summary()
    for dtype in float, np.float32:
        found = S.from_binomial(np.array([0.07, 0.29, 0.57], dtype) * 100, 1.1 * 100 - 10)
        assert found.summary().equals(expected)
    assert S.from_binomial(0.07 * 100, 7)[0].mode == 1
    assert S.from_poisson(0.3 - 0.1 - 0.2, 5)[0].mode == 0
    for count in 7.01, 6.999, 1e7 + 0.5, -1, np.inf, -np.inf:
        with pytest.raises(ValueError, match="whole number"):
            S.from_poisson(count, 100)


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ([1999], "position 1999.*names.isin"),
        (1999, "position 1999.*names.isin"),
        (np.array([0, -4]), "position -4"),
        (pd.Series([1, 0, 1]), "column == 1"),
        ([1.0, 0.0, 1.0], "column == 1"),
        (pd.Series([True, None, False]), "true or false"),
        (pd.Series([True, None, False], dtype="boolean"), "true or false"),
        ([True, False], "one entry for each"),
        (True, "one entry for each"),
        ([], "selection is empty"),
        (slice(1999, 2004), "selection is empty"),
        ("1999", "No study is named"),
        (1.5, "No study is named"),
        (None, "No study is named"),
        (slice("a", "b"), "slice|'a'"),
    ],
)
def test_bad_subscripts_get_a_message(key, message):
    studies = S.from_estimates(pd.Series([0.1, 0.2, 0.3]), 0.2, names=[1999, 2004, 2001])
    with pytest.raises((ValueError, LookupError), match=message):
        studies[key]


@pytest.mark.parametrize("kind", ["tables", "risks", "rates"])
def test_subtotals_that_stand_together(kind):
    sums, whole = TRIALS.groupby(list("aabbaab")).sum(), total(TRIALS)
    for layout in [TRIALS, sums], [TRIALS, sums, whole], [sums, TRIALS], [whole, sums, TRIALS]:
        with pytest.raises(ValueError, match=r"'a', 'b'.* is a total"):
            BUILDERS[kind](pd.concat(layout))
    assert len(BUILDERS[kind](pd.concat([TRIALS, TRIALS], ignore_index=True))) == 14


def test_labels_count_in_any_container():
    expected, x = BUILDERS["tables"](TRIALS).summary(), TRIALS.rename_axis("trial").to_xarray()
    found = S.from_tables(x.events1, x.n1, x.events2[::-1], x.n2[::-1])
    assert found.summary().equals(expected)
    assert imf.fuse(found, weights=x.n1[::-1])(1.0) == imf.fuse(found, weights=TRIALS.n1)(1.0)
    events, n = TRIALS.events1.to_dict(), TRIALS.n1.to_dict()
    views = S.from_binomial(events.values(), iter(n.values()), names=events.keys())
    assert views.summary().equals(BUILDERS["binomial"](TRIALS).summary())
    samples = {"a": [1.0, 2, 4], "b": [3.0, 7, 9]}
    assert S.from_samples(pl.DataFrame(samples)).summary().equals(S.from_samples(samples).summary())
    grid = pl.DataFrame({"theta": [-1.0, 0, 1], "contour": [0.3, 1, 0.3]})
    assert imf.Contour.from_grid(grid)(1.0) == pytest.approx(0.3)


LONG = pd.DataFrame({"study": ["a", "a", None, "b", "b"], "value": [1.0, 2, 9, 3, 5]})
BLANK_ROW = TRIALS.reset_index(names="trial").reindex(range(8))
SLIPS = {
    "names is a set": lambda: BUILDERS["tables"](TRIALS, names=set(TRIALS.index)),
    "events is a table of one column": lambda: S.from_binomial(TRIALS[["events1"]], 500),
    "one column of the groups": lambda: S.from_samples(LONG.groupby("study")),
    "row 2 has study=nan": lambda: S.from_samples(LONG.groupby("study").value),
    "row 7 has events1=nan": lambda: BUILDERS["tables"](BLANK_ROW, names=BLANK_ROW.trial),
}


@pytest.mark.parametrize("message", SLIPS)
def test_slips_are_named(message):
    with pytest.raises(ValueError, match=message):
        SLIPS[message]()


def test_values_without_a_study_can_be_skipped():
    studies = S.from_samples(LONG.groupby("study").value, nan_policy="omit")
    assert studies.summary().estimate.to_dict() == {"a": 1.5, "b": 4}


def test_stray_spaces_make_no_subgroup():
    pooled = imf.pool(S.from_estimates([0.1, 0.5, 0.3], 0.3))
    typed, clean = (pooled.plot_forest(by=by) for by in (["x", "y", "x "], ["x", "y", "x"]))
    assert str(typed.get_yticklabels()) == str(clean.get_yticklabels())
    with pytest.raises(ValueError, match="every study a subgroup"):
        pooled.plot_forest(by=["x", " ", "x"])
