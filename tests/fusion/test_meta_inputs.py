"""Random effects and meta-regression on awkward studies, messy frames and bad input."""

import pickle

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from pytest import approx
from scipy import stats

import imfuse as imf

S, BCG = imf.Studies, imf.datasets.bcg()
DATA = pd.DataFrame(
    {
        "y": [0.1, 0.9, 0.4, 1.3, -0.2, 0.6, 0.8, 0.3],
        "se": [0.2, 0.3, 0.1, 0.4, 0.2, 0.25, 0.15, 0.3],
        "dose": [1, 4, 2, 6, 0, 3, 5, 2],
        "arm": list("ababbaab"),
        "paper": list("ppqqrsst"),
    },
    list("ABCDEFGH"),
)
EIGHT = S.from_estimates(DATA.y, DATA.se)


def regress(formula, data=DATA, studies=EIGHT, **options):
    return imf.meta_regression(formula, studies, data=data, draws=999, **options)


def average(studies=EIGHT, **options):
    return imf.random_effects(studies, draws=999, **options)


@pytest.mark.parametrize(
    "message, call",
    [
        ("more studies than coefficients.*dose", lambda: regress("~ dose", studies=EIGHT[:2])),
        ("missing.*'C'.*dose", lambda: regress("~ dose", DATA.assign(dose=DATA.dose.drop("C")))),
        ("twice", lambda: regress("~ dose + twice", DATA.assign(twice=2 * DATA.dose))),
        ("flat", lambda: regress("~ flat", DATA.assign(flat=3.0))),
        ("'age'", lambda: regress("~ age")),
        ("'H'", lambda: regress("~ dose", DATA[:-1])),
        ("no outcome", lambda: regress("y ~ dose")),
        ("more clusters than", lambda: regress("~ C(paper)", cluster="paper")),
        ("more clusters than", lambda: average(cluster=["p"] * 8)),
        ("cluster must not be missing.*'E'", lambda: average(cluster=DATA.paper.replace("r", " "))),
        ("labeled 'p'.*cluster=", lambda: average(S.from_estimates(DATA.y, 1, names=DATA.paper))),
        ("no term 'arm'.*dose", lambda: regress("~ dose").test("arm")),
        ("contrast is zero", lambda: regress("~ dose").contour({"dose": 0})),
        ("column for 'dose'", lambda: regress("~ dose").predict(DATA[["arm"]])),
        ("no events in either arm", lambda: average(S.from_tables([0, 0, 0], 20, 0, 20))),
        ("ratio must be", lambda: average().selection(0.5, favors="lower")),
        ("favors", lambda: average().breakdown(favors="left")),
        ("step must be", lambda: average().selection(2, favors="lower", step=-1)),
        ("clusters", lambda: average(cluster=DATA.paper).selection(2, favors="lower")),
        ("probabilities", lambda: average(S.from_binomial([1, 5], 9)).breakdown(favors="lower")),
        ("three studies", lambda: average(EIGHT[:2]).leave_one_out()),
    ],
)
def test_errors_name_their_cause(message, call):
    with pytest.raises(ValueError, match=f"(?s){message}"):
        call()


def test_a_subgroup_of_one_borrows_tau_from_the_others():
    fit = regress("~ 0 + g", DATA.assign(g=["alone"] + ["rest"] * 7))
    alone = fit.summary().iloc[0]
    assert alone.estimate == approx(0.1) and alone.upper - 0.1 > 1.96 * np.hypot(0.2, fit.tau)
    assert fit.tau == approx(average(EIGHT[1:]).tau, rel=1e-3)
    average().plot_forest(by=["alone"] + ["rest"] * 7)


def test_an_omitted_study_is_named_and_changes_nothing_else():
    fit = regress("~ dose", DATA.assign(dose=DATA.dose.drop("C")), nan_policy="omit")
    assert fit.k == 7 and "'C'" in repr(fit) and fit.weights["C"] == 0
    assert_frame_equal(fit.summary(), regress("~ dose", studies=EIGHT[DATA.index != "C"]).summary())


@pytest.mark.parametrize(
    "studies, common_upper",
    [
        (S.from_binomial([0, 0, 0, 0], 50), 1 - 0.025 ** (1 / 200)),
        (S.from_poisson([0, 0, 0, 0], 50), -np.log(0.025) / 200),
        (S.from_tables([0, 0, 0, 0], 500, 5, 500), 0.2),
    ],
)
def test_no_events_leave_one_side_open(studies, common_upper):
    fit = average(studies)
    assert fit.mode == fit.region().lower == 0 and common_upper < fit.region().upper < 10


def test_a_subgroup_without_events_has_an_infinite_contrast():
    studies = S.from_tables([0, 0, 0, 0, 6, 9, 4, 7], 100, 8, 100)
    fit = regress("~ late", pd.DataFrame({"late": np.arange(8) > 3}), studies)
    slope = fit.summary().iloc[1]
    assert slope.estimate == slope.upper == np.inf and slope.lower > 0 and slope.p < 0.05


def test_equal_estimates_have_no_heterogeneity():
    fit = average(S.from_estimates([0.3] * 5, 0.1))
    assert [fit.mode, fit.tau, fit.I2, fit.Q] == approx([0.3, 0, 0, 0], abs=1e-6)
    assert 0 in fit.heterogeneity().region()


def test_the_answer_is_the_same_every_time_unless_seeded_otherwise():
    def limits(**options):
        fit, slope = average(**options), regress("~ dose", **options).summary()
        regions = (
            fit.region(),
            fit.prediction_interval(),
            fit.selection(2, favors="higher").region(),
        )
        return [region.lower for region in regions] + list(slope.lower)

    assert limits() == limits() != limits(rng=5) == limits(rng=5)


def test_messy_frames_give_the_clean_answer():
    import polars as pl

    clean = regress("~ dose + arm", cluster="paper").summary().to_numpy()
    order = DATA.index[[3, 0, 7, 5, 1, 6, 2, 4]]
    typed = DATA.convert_dtypes().astype({"arm": "category", "paper": "category"})
    odd = DATA.rename(columns={"dose": "dosé (mg)"}).assign(paper=[*"ppqqrs", " s ", "t"])
    outside = DATA.dose[order]  # noqa: F841
    plain = S.from_estimates(DATA.y.to_numpy(), DATA.se.to_numpy())
    fits = [
        regress("~ dose + arm", DATA.loc[order], cluster="paper"),
        regress("~ dose + arm", studies=EIGHT[list(order)], cluster=DATA.paper.to_dict()),
        regress("~ dose + arm", typed, S.from_estimates(typed.y, typed.se), cluster="paper"),
        regress("~ Q('dosé (mg)') + arm", odd, cluster="paper"),
        regress("~ dose + arm", pl.DataFrame(DATA.to_dict("list")), plain, cluster="paper"),
        imf.meta_regression("~ outside + arm", EIGHT, data=DATA[::-1], cluster="paper", draws=999),
    ]
    for fit in fits:
        assert fit.summary().to_numpy() == approx(clean, rel=1e-5)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_units_do_not_matter(unit):
    scaled = S.from_estimates(unit * DATA.y, unit * DATA.se)
    fit, plain = regress("~ dose", DATA.assign(dose=DATA.dose / unit), scaled), regress("~ dose")
    assert fit.summary().lower.to_numpy() / [unit, unit**2] == approx(plain.summary().lower, 1e-4)
    found = [average(s).breakdown(favors="higher", level=0.8) for s in (scaled, EIGHT)]
    assert found[0] == approx(found[1], rel=1e-3)


def test_clusters_of_one_are_no_clusters():
    assert_frame_equal(average(cluster=DATA.index.to_numpy()).summary(), average().summary())


def test_leave_one_out_drops_whole_clusters():
    table = average(cluster=DATA.paper).leave_one_out()
    direct = average(EIGHT[DATA.paper != "q"], cluster=DATA.paper).summary()
    assert list(table.index) == list("pqrst")
    assert table.loc["q"].to_numpy(float) == approx(direct.iloc[0].to_numpy(float))


def test_leaving_out_one_of_many_counts_agrees_with_a_fresh_fit():
    rng = np.random.default_rng(0)
    studies = S.from_poisson(rng.poisson(10 * rng.lognormal(0, 0.5, 30)), 100)
    columns, table = ["mode", "lower", "upper", "tau"], imf.random_effects(studies).leave_one_out()
    direct = imf.random_effects(studies[1:]).summary()
    assert table[columns].iloc[0].to_numpy() == approx(direct[columns].iloc[0], rel=0.005)


def test_selection_widens_one_side_until_the_finding_breaks():
    d = imf.datasets.smoke()
    fit = imf.random_effects(S.from_intervals(d.odds_ratio, d.lower, d.upper, scale="log"))
    regions = [fit.selection(ratio, favors="higher").region() for ratio in (1, 2, 4)]
    assert regions[0].intervals == approx(fit.region().intervals)
    assert regions[0].lower > regions[1].lower > regions[2].lower
    assert regions[2].upper == approx(fit.region().upper)
    ratio = fit.breakdown(favors="higher")
    assert fit.selection(ratio, favors="higher").region().lower == approx(1, abs=1e-3)
    assert ratio < fit.breakdown(favors="higher", step=1.96) == approx(8.4, rel=0.05)
    assert fit.breakdown(favors="lower") == np.inf
    assert fit.breakdown(favors="higher", level=0.99999) == 1


def test_results_survive_pickling():
    counts = S.from_tables(BCG.events1, BCG.n1, BCG.events2, BCG.n2)
    mean = average(counts)
    for result in mean, mean.selection(2, favors="lower"), regress("~ latitude", BCG, counts):
        assert_frame_equal(result.summary(), pickle.loads(pickle.dumps(result)).summary())


def test_a_batch_of_counts_is_its_sets():
    events = np.array([[0, 3, 8, 2], [5, 1, 1, 9]])
    batch = average(S.from_binomial(events, 30))
    for i, row in enumerate(events):
        one = average(S.from_binomial(row, 30))
        assert [batch.region().upper[i], batch.tau[i]] == approx([one.region().upper, one.tau])


def test_the_height_of_a_mean_outside_its_domain_is_the_p_value_at_the_edge():
    free, held = (
        imf.random_effects(S.from_estimates([-1, -2, -1.5], 0.5, domain=domain))
        for domain in (None, (0, 9))
    )
    assert held.height == approx(free(0.0)) and held.height < 0.05 and held(0.0) == 1


def test_the_conflict_among_clusters_is_cochrans():
    fit = imf.random_effects(EIGHT, cluster=DATA.paper, draws=999)
    assert fit.conflict == approx(stats.chi2.sf(fit.Q, 7))


def test_compare_reports_the_spread_of_random_effects():
    row, fit = imf.fuse(EIGHT[:2]).compare().loc["random effects"], imf.random_effects(EIGHT[:2])
    assert row.I2 == approx(1 - 1 / fit.Q, rel=1e-3) and row.tau2 == approx(fit.tau**2)


SHEET = DATA.reset_index(names="trial").assign(id=range(1, 9))


@pytest.mark.parametrize("names", [None, SHEET.trial, SHEET.id], ids=["none", "text", "numbers"])
def test_moderators_whose_rows_were_numbered_afresh_are_refused(names):
    studies, moved = S.from_estimates(SHEET.y, SHEET.se, names=names), SHEET.sort_values("dose")
    for some in studies, studies[SHEET.dose > 1]:
        with pytest.raises(ValueError, match="not in the studies' order"):
            regress("~ dose", moved.reset_index(drop=True), some)
    assert_frame_equal(regress("~ dose", moved, studies).summary(), regress("~ dose").summary())


def test_a_second_sheet_is_checked_by_its_names_under_any_heading():
    studies = S.from_estimates(SHEET.y, SHEET.se, names=SHEET.trial)
    sheet = pd.DataFrame({"Study": [*"HGFEDCBA"], "dose": DATA.dose.to_numpy()[::-1]})
    with pytest.raises(ValueError, match=r"'Study'.*index of data"):
        regress("~ dose", sheet, studies)
    assert regress("~ dose", sheet.set_index("Study"), studies).tau == regress("~ dose").tau
    rivals = SHEET.assign(rival=sheet.Study)
    assert all(regress("~ dose", d, studies).k == 8 for d in (rivals, rivals.set_index("trial")))


def test_a_category_has_the_same_test_without_an_intercept():
    p = regress("~ arm").test()
    assert p > 0.5 and regress("~ 0 + arm").test("arm") == approx(p, abs=0.03)


def test_terms_are_found_however_they_are_written():
    fit = regress("~ Q('my arm') * dose", DATA.rename(columns={"arm": "my arm"}))
    p = fit.summary()["p"]
    for term in "my arm", "`my arm`", 'Q("my arm")':
        assert fit.test(term) == approx(p.iloc[1])
    assert fit.test("dose:`my arm`") == approx(p.iloc[3])


def test_numbers_that_name_categories_are_plotted_as_such():
    ax = regress("~ C(grade)", DATA.assign(grade=[1, 2, 10, 1, 2, 10, 1, 2])).plot("grade")
    assert [label.get_text() for label in ax.get_xticklabels()] == ["1", "2", "10"]
    assert ax.collections[-1].get_offsets()[:, 0].tolist() == [0, 1, 2, 0, 1, 2, 0, 1]


def test_a_funnel_of_proportions_is_drawn_on_the_scale_of_its_errors():
    ax = average(S.from_binomial([10, 50, 90], 100)).plot_funnel()
    assert ax.lines[0].get_xdata() == approx(np.log([1 / 9, 1, 9]), abs=0.05)
    assert ax.get_xlabel() == "logit of the probability"


def test_the_floor_of_a_simulation_is_not_shown_as_a_p_value():
    fit = imf.meta_regression("~ dose", S.from_estimates(DATA.dose, 0.1), data=DATA, draws=1999)
    assert (
        fit.summary().p["dose"] == approx(1 / 2000)
        and "< 0.001" in repr(fit)
        and "on 6 df" in repr(fit)
    )


def test_sizes_that_would_not_fit_in_memory_are_refused():
    with pytest.raises(ValueError, match="sets in this batch is 100,001"):
        imf.random_effects(S.from_estimates(np.zeros((100_001, 2)), 1))
    with pytest.raises(ValueError, match="sets in this batch is 5,001"):
        imf.random_effects(S.from_estimates(np.zeros((5001, 4)), 1), cluster=[1, 1, 2, 2])
    fit = imf.meta_regression("~ dose", EIGHT, data=DATA, draws=2_000_000)
    with pytest.raises(ValueError, match="Contrasts times draws"):
        fit.predict({"dose": range(11)})
