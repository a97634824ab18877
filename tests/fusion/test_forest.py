"""Forest plots and their tables: the numbers that they show, and that all text can be read."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from conftest import assert_legible, texts_of
from scipy import stats

import imfuse as imf

pytestmark = pytest.mark.filterwarnings("ignore::imfuse.ConflictWarning")
S, BCG = imf.Studies, imf.datasets.bcg()
COUNTS = BCG.events1, BCG.n1, BCG.events2, BCG.n2
RISKS = S.from_tables(*COUNTS, measure="risk_ratio")


def column(result, name):
    return imf.table(result).frame[name]


def weights(result):
    return column(result, "Weight").str.rstrip("%").replace("", "0").astype(float).to_numpy()[:-1]


def costs(k):
    """Simulated trials of costs in the thousands, with long names and subgroups."""
    rng = np.random.default_rng(k)
    tail = " and the WOMAN Collaborative Working Group on Outcomes, 2019 ($5-$10)"
    names = [f"Müller-Lüdenscheidt {i}{tail[: rng.integers(len(tail) + 1)]}" for i in range(k)]
    n, sd = rng.integers(20, 2000, (2, k)), rng.uniform(5e3, 2e4, (2, k)).round(1)
    means = rng.normal([[52_000], [16_800]], sd / n**0.5).round(1)
    studies = S.from_means(means[0], sd[0], n[0], means[1], sd[1], n[1], names=names)
    groups = np.resize(["Hospitals in high-income countries" + tail, "Clinics"], k)
    return imf.pool(studies), {
        "by": groups,
        "columns": {"Year of the last visit": 1990 + n[0] % 30},
    }


@pytest.mark.parametrize("k", [2, 13, pytest.param(130, marks=pytest.mark.slow)])
def test_no_text_overlaps_or_is_cut_off(k):
    pooled, options = costs(k)
    arms = ["Early surgery, and aftercare at home", "Usual care, with a visit from a nurse"]
    ax = pooled.plot_forest(arms=arms, favors=arms, **options)
    assert_legible(ax.figure, least=8)
    assert sum("Müller" in text for text in texts_of(ax.figure)) == k


def test_studies_that_the_axes_cannot_name_are_still_drawn():
    _, ax = plt.subplots(figsize=(7, 6))
    imf.pool(S.from_estimates(np.sin(np.arange(200)), 1)).plot_forest(ax)
    assert_legible(ax.figure, least=6)
    assert len(ax.collections[0].get_segments()) == 200
    assert "too many to name" in texts_of(ax.figure)[-1]


@pytest.mark.parametrize(
    ("size", "panels", "layout"),
    [
        ((3.4, 3.4), 1, None),
        ((3.4, 3.4), 1, "constrained"),
        ((7, 4), 1, "tight"),
        ((11, 4), 2, None),
    ],
)
def test_it_fits_the_axes_that_it_is_given(size, panels, layout):
    figure, grid = plt.subplots(1, panels, figsize=size, layout=layout, squeeze=False, dpi=200)
    for ax in grid.flat:
        assert imf.pool(RISKS).plot_forest(ax, favors=["BCG", "control"]) is ax
    assert_legible(figure, least=6)
    assert ("88,391" in texts_of(figure)) == (size[0] / panels > 6)


def test_weights_and_heterogeneity_agree_with_metafor():
    mantel = [0.66, 1.85, 0.72, 16.19, 2.78, 24.35, 1.02, 31.71, 2.90, 4.19, 11.64, 0.20, 1.79]
    np.testing.assert_allclose(weights(imf.pool(RISKS)), mantel, atol=0.056)
    assert "I² = 92%, Q = 152.2 on 12 df" in imf.table(imf.pool(RISKS)).notes[1]
    a, n1, c, n2 = COUNTS
    normal = S.from_estimates(np.log(a / n1 * n2 / c), (1 / a - 1 / n1 + 1 / c - 1 / n2) ** 0.5)
    reml = [5.06, 6.36, 4.44, 9.70, 8.87, 10.10, 6.03, 10.19, 8.74, 8.37, 9.93, 3.82, 8.40]
    average = imf.random_effects(normal)
    np.testing.assert_allclose(weights(average)[:13], reml, atol=0.056)
    assert "τ = 0.56, I² = 92%" in imf.table(average).notes[1]
    precision = 1 / (1 / a - 1 / n1 + 1 / c - 1 / n2)
    for same in imf.pool(normal), imf.fuse(normal, "stouffer", weights="design"):
        np.testing.assert_allclose(weights(same), 100 * precision / precision.sum(), atol=0.051)


def test_the_marks_are_the_numbers():
    pooled = imf.pool(RISKS)
    ax, table = pooled.plot_forest(level=0.9), RISKS.summary(0.9)
    lines, _, squares, diamond = ax.collections[:4]
    np.testing.assert_allclose(np.array(lines.get_segments())[..., 0], table[["lower", "upper"]])
    np.testing.assert_allclose(squares.get_offsets()[:, 0], table.estimate)
    large = weights(pooled) > 10
    area = squares.get_sizes()[large] / weights(pooled)[large]
    np.testing.assert_allclose(area, area[0], rtol=0.01)
    x = diamond.get_paths()[0].vertices[:, 0]
    np.testing.assert_allclose([[x.min(), x.max()]], pooled.region(0.9).intervals)
    ax.set_xlim(0.2, 1.2)
    clipped = (table.lower < 0.2).sum(), (table.upper > 1.2).sum()
    assert tuple(len(arrows.get_xdata()) for arrows in ax.lines[:2]) == clipped


def test_the_figure_says_what_the_table_and_the_result_say():
    average = imf.random_effects(RISKS)
    table, shown = imf.table(average, digits=3), texts_of(average.plot_forest(digits=3).figure)
    assert {*table.frame.index, *table.frame.to_numpy().ravel()} - {""} <= {*shown}
    for row, region in (
        ("Overall", average.region()),
        ("Prediction interval", average.prediction_interval()),
    ):
        assert table.frame.loc[row, "95% CI"] == f"{region.lower:.3f} to {region.upper:.3f}"
    assert f"no effect: p = {average(1.0):.3f}" in shown[-1]
    assert table.frame.loc["Overall", "Arm 2: Events"] == f"{BCG.events2.sum():,}"


def test_each_subgroup_is_its_own_analysis():
    far = BCG.latitude > 35
    shown = texts_of(imf.pool(RISKS).plot_forest(by=far[::-1], digits=3).figure)
    for keep in far, ~far:
        region = imf.pool(RISKS[keep]).region()
        assert f"{region.lower:.3f} to {region.upper:.3f}" in shown


def test_extra_columns_are_matched_by_label():
    ax = imf.pool(RISKS).plot_forest(
        columns=BCG[["latitude"]].sample(frac=1, random_state=0) + 2000
    )
    found = sorted(
        (text.xy[1], text.get_text()) for text in ax.texts if text.get_text()[:2] == "20"
    )
    assert [int(text) for _, text in found] == (BCG.latitude + 2000).tolist()


def test_every_row_has_the_same_decimals():
    trials = imf.datasets.catheters()
    pooled = imf.pool(S.from_tables(trials.events1, trials.n1, trials.events2, trials.n2))
    limits = column(pooled, "95% CI")
    assert limits.str.fullmatch(r"(\d+\.\d\d|0\.00+[1-9]) to \d+\.\d\d|left out").all()


def test_only_zero_is_printed_as_zero():
    ratios = S.from_intervals([0.003, 1.0], [0.0004, 0.9], [0.02, 1.1], scale="log")
    row = imf.table(imf.pool(ratios)).frame.iloc[0]
    assert [row["Estimate"], row["95% CI"]] == ["0.003", "0.0004 to 0.02"]
    row = imf.table(imf.pool(S.from_tables([0, 9], 20, [5, 8], 20))).frame.iloc[0]
    assert row["Odds ratio"] == "0.00" and row["95% CI"].startswith("0.00 to")


def test_numbers_as_subgroups_and_years_as_columns():
    d = pd.DataFrame({"dose": [20, 5, 20], "year": [1999, np.nan, 2004]})
    pooled = imf.pool(S.from_estimates([0.1, 0.5, 0.3], 0.3))
    shown = texts_of(pooled.plot_forest(by=d.dose, columns=d[["year"]]).figure)
    assert [text for text in shown if "dose" in text] == ["dose: 5", "dose: 20"]
    assert {"1999", "2004"} <= {*shown}


def subgroup_test(y, se, by, **options):
    average = imf.random_effects(S.from_estimates(y, se), draws=2000, **options)
    return texts_of(average.plot_forest(by=by).figure)[-1]


def test_a_lone_study_differs_from_the_rest_only_beyond_their_spread():
    """With equal, small errors the right test is Student's, whose p-value here is 0.12."""
    y = [-0.9, -0.5, -0.2, 0.0, 0.1, 0.4, 0.5, 0.7, 1.0]
    text = subgroup_test(y, 0.01, [*"aaaaaaaab"])
    assert "Subgroup differences, by meta-regression" in text
    assert float(text[-6:-1]) == pytest.approx(stats.ttest_ind(y[:8], y[8:]).pvalue, abs=0.02)
    assert "Subgroup" not in subgroup_test(y[:3], 0.01, [*"abc"])


def test_subgroups_within_clusters_are_compared_within_them():
    """Papers differ far more than their two outcomes do, so only a paired test finds the gap."""
    first = np.array([-0.9, -0.5, 0.0, 0.2, 0.6, 1.1])
    second = first + [0.2, 0.35, 0.1, 0.3, -0.05, 0.25]
    text = subgroup_test([*first, *second], 0.01, [*"aaaaaabbbbbb"], cluster=[*range(6)] * 2)
    assert stats.ttest_rel(first, second).pvalue <= float(text[-6:-1]) < 0.05
    assert stats.ttest_ind(first, second).pvalue > 0.5


def test_a_meta_regression_shows_each_term_with_its_test():
    fit = imf.meta_regression("~ latitude", RISKS, data=BCG, draws=2000)
    row, cells = fit.summary().loc["latitude"], imf.table(fit, digits=3).frame["Estimate"].tolist()
    limits = f"({row.lower:.3f}, {row.upper:.3f})"
    assert cells[3:] == [f"{row.estimate:.3f}", limits, f"p = {row.p:.3f}", "13"]


def test_a_missing_study_shows_no_data_and_an_empty_one_its_own():
    studies = S.from_tables([3, 0, np.nan, 0], 20, [5, 0, 4, 2], 30, nan_policy="omit")
    frame = imf.table(imf.pool(studies)).frame
    assert frame["Arm 1: Total"].tolist() == ["20", "20", "", "20", "40"]
    assert frame["95% CI"].tolist()[1:3] == ["left out"] * 2


@pytest.mark.parametrize(
    "result",
    [
        lambda: imf.pool(S.from_binomial([0, 0, 0], [10, 12, 15])),
        lambda: imf.pool(S.from_poisson([3, 9], [1200.5, 2800.25])),
        lambda: imf.pool(S.from_tables([0, 0], 20, [5, 3], 30)),
        lambda: imf.pool(S.from_rates([4, 9], [100, 300], [0, 20], [90, 310])).widen(1.2),
        lambda: imf.pool(S.from_means([1, 2], 1.5, 20, [0.5, 1], 1, 20, standardized=True)),
        lambda: imf.fuse(S.from_correlations([0.3], [40])),
        lambda: imf.fuse(S.from_estimates([-3.5, 3.5], 1), "mean", weights=[1, 1.2]),
        lambda: imf.fuse(
            [S.from_estimates([1e-7], 1e-7).widen(1e-8), S.from_samples([[0, 1e-7, 3e-7]])]
        ),
    ],
)
def test_every_kind_of_study_draws(result):
    fused = result()
    assert_legible(fused.plot_forest().figure, least=8)
    assert len(imf.table(fused).frame) == len(fused.studies) + fused.region().pieces
    assert "100.0%" in column(fused, "Weight").tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"favors": "BCG"}, "favors must be two names"),
        ({"arms": ["a", "a"]}, "arms must be two names"),
        ({"columns": {"dose": [1, 2]}}, "'dose' must have one entry for each"),
        ({"columns": pd.Series([1, 2])}, "columns must be a dict"),
        ({"digits": -1}, "digits"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        imf.pool(RISKS).plot_forest(**options)
    assert not plt.get_fignums()
