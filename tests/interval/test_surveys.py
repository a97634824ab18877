"""Survey designs, against R's survey package and an independent prototype."""

import numpy as np
import pandas as pd
import pytest
from conftest import ROOT, reference
from scipy import stats
from scipy.linalg import hadamard

import imfuse as imf

KNOWN, NHANES = reference("surveys"), imf.datasets.nhanes()
API = pd.read_csv(ROOT / "tests" / "reference" / "api.csv")
CLUSTERED, STRATIFIED = API[API["sample"] == "clus1"], API[API["sample"] == "strat"]
DESIGN = {"weights": "weight", "cluster": "psu", "strata": "stratum", "family": "binomial"}
CHOLESTEROL, ANSWERED = "high ~ race + age + female", NHANES.high.notna()
LONELY = NHANES[(NHANES.stratum != 83) | (NHANES.psu != 2)]


def fitted(formula, data, **options):
    return imf.IntervalGLM.from_formula(formula, data, **options).fit()


def halves(rho):
    """Balanced half-samples of NHANES, as the options of a model."""
    signs = hadamard(16)[:, NHANES.stratum - 74] * np.where(NHANES.psu == 1, 1, -1)
    replicates = pd.DataFrame((1 + (1 - rho) * signs).T).mul(NHANES.weight, axis=0)
    design = {"replicates": replicates, "replicate_scale": 1 / (16 * (1 - rho) ** 2)}
    return {"weights": "weight", "family": "binomial", "subpop": ANSWERED, **design}


SCHOOLS, BY_DISTRICT = "api00 ~ ell + meals + mobility", {"weights": "pw", "cluster": "dnum"}
MODELS = {
    "nhanes_logit": (CHOLESTEROL, NHANES, {**DESIGN, "subpop": ANSWERED}),
    "nhanes_linear": (CHOLESTEROL, NHANES, {**DESIGN, "subpop": ANSWERED, "family": "gaussian"}),
    "nhanes_race4": (
        "high ~ age + female",
        NHANES,
        {**DESIGN, "subpop": ANSWERED & (NHANES.race == "other")},
    ),
    "apiclus1": (SCHOOLS, CLUSTERED, BY_DISTRICT),
    "apiclus1_high": ("api00 ~ ell", CLUSTERED, {**BY_DISTRICT, "subpop": CLUSTERED.stype == "H"}),
    "apistrat": (SCHOOLS, STRATIFIED, {"weights": "pw", "strata": "stype"}),
    **{
        f"nhanes_lonely_{rule}": (
            CHOLESTEROL,
            LONELY,
            {**DESIGN, "subpop": LONELY.high.notna(), "lonely": rule},
        )
        for rule in ["adjust", "certainty"]
    },
    "nhanes_fay": (CHOLESTEROL, NHANES, halves(0.5)),
    "nhanes_brr": (CHOLESTEROL, NHANES, halves(0)),
}


@pytest.mark.parametrize("name", MODELS)
def test_designs_agree_with_the_reference(name):
    (formula, data, options), known = MODELS[name], KNOWN[name]
    fit, svyglm = fitted(formula, data, **options), known["R_svyglm"]
    ours, taylor = fit.summary(), fit.summary(variance="taylor")
    np.testing.assert_allclose(fit.bounds.T, [svyglm["coef"]] * 2, rtol=1e-6)
    np.testing.assert_allclose(ours.lower_se, known.get("se_one_step", known.get("se")), rtol=1e-6)
    errors = known["se_one_step"] if "replicates" in options else svyglm["se"]
    np.testing.assert_allclose(taylor.upper_se, errors, rtol=1e-5)
    assert (taylor.lower_df == svyglm["df"]).all()
    margin = stats.t.ppf(0.975, svyglm["df"]) * np.array(errors)
    np.testing.assert_allclose(taylor.conf_upper - taylor.upper, margin, rtol=1e-5)
    if "df" in known:
        np.testing.assert_allclose(ours.upper_df, known["df"], rtol=1e-6)
        np.testing.assert_allclose(fit.conf_int(), known["ci"], rtol=1e-5)
        ratio = (ours.conf_upper - ours.upper) / margin
        np.testing.assert_allclose(ratio, known["length_over_svyglm"], rtol=1e-5)
    if "family" in known and known["family"] == "gaussian":
        np.testing.assert_allclose(ours.lower_se, known["R_jackknife_se"], rtol=1e-6)


@pytest.mark.parametrize(
    "name, within", [("nhanes_logit", 0.01), ("nhanes_fay", 0.021), ("nhanes_brr", 0.09)]
)
def test_one_step_is_near_the_refits_of_r(name, within):
    (formula, data, options), known = MODELS[name], KNOWN[name]
    refitted = known.get("R_jackknife_se", known["R_svyglm"]["se"])
    np.testing.assert_allclose(
        fitted(formula, data, **options).summary().lower_se, refitted, within
    )


def test_one_step_does_not_follow_a_refit_that_is_separated():
    formula, data, options = MODELS["nhanes_race4"]
    ratio = (
        KNOWN["nhanes_race4"]["R_jackknife_se"]
        / fitted(formula, data, **options).summary().lower_se
    )
    assert (ratio[:4] > 12).all() and ratio["female"] == pytest.approx(1, abs=0.01)


def test_taylor_is_svyglm_under_a_probit_link():
    fit = fitted("high ~ age + female", NHANES, **DESIGN, link="probit", subpop=ANSWERED)
    # From R's survey 4.1.1, which uses the expected information.
    svyglm = [0.100907600, 0.126127839, 0.140256631, 0.137153526, 0.045938659]
    np.testing.assert_allclose(fit.summary(variance="taylor").lower_se, svyglm, rtol=1e-5)


@pytest.mark.parametrize("variance", ["jackknife", "taylor"])
def test_a_coefficient_that_rests_on_one_cluster(variance):
    domain = fitted("api00 ~ 1", CLUSTERED, cluster="dnum", subpop=CLUSTERED.dnum == 716)
    zeros = fitted("api00 ~ 1", CLUSTERED, cluster="dnum", weights=1 * (CLUSTERED.dnum == 716))
    for fit in domain, zeros:
        with pytest.warns(UserWarning, match="'Intercept' is infinite.*rests on cluster 716"):
            assert fit.conf_int(variance=variance).values.tolist() == [[-np.inf, np.inf]]
        with pytest.raises(ValueError, match="cluster 716"):
            fit.contour(0, variance=variance)


def test_a_slope_beside_cluster_dummies_stays_finite():
    with pytest.warns(UserWarning, match="rests on cluster"):
        errors = fitted("api00 ~ C(dnum) + ell", CLUSTERED, cluster="dnum").summary().lower_se
    assert np.isinf(errors[:-1]).all()
    assert errors["ell"] == pytest.approx(KNOWN["one_cluster"]["se"][2], rel=1e-6)


@pytest.mark.parametrize(
    "options", [halves(0.5), halves(0), DESIGN, {**DESIGN, "lonely": "certainty"}]
)
def test_a_domain_in_one_cluster_is_never_precise(options):
    data = LONELY if "lonely" in options else NHANES
    fit = fitted("high ~ 1", data, **{**options, "subpop": (data.stratum == 83) & (data.psu == 1)})
    with pytest.warns(UserWarning, match="infinite"):
        assert np.isinf(fit.conf_int()).all(axis=None)


def test_a_subpopulation_is_zero_weights_with_its_own_columns():
    adult = NHANES.age != "0-19"
    holes = NHANES.assign(female=NHANES.female.where(adult), adult=adult)
    holes = holes.sample(frac=1, random_state=0).assign(psu=lambda d: "n°" + d.psu.astype(str))
    fit = fitted("high ~ age + female", holes, **DESIGN, subpop=adult)
    assert list(fit.bounds.index) == ["Intercept", "age[T.40-59]", "age[T.60+]", "female"]
    assert fit.counts.sum() == adult.sum() == len(fit.witness(0, "lower"))
    X = np.column_stack([adult, NHANES.age == "40-59", NHANES.age == "60+", NHANES.female])
    design = {"cluster": NHANES.psu, "strata": NHANES.stratum, "family": "binomial"}
    for other in [
        imf.IntervalGLM(NHANES.high, NHANES.high, X, weights=NHANES.weight * adult, **design),
        imf.IntervalGLM(NHANES.high, NHANES.high, X, weights=NHANES.weight, subpop=adult, **design),
        imf.IntervalGLM.from_formula("high ~ age + female", holes, **DESIGN, subpop="adult"),
        imf.IntervalGLM.from_formula("high ~ age + female", holes, **DESIGN, nan_policy="omit"),
    ]:
        np.testing.assert_allclose(other.fit().conf_int(), fit.conf_int(), rtol=1e-6)


def test_a_multinomial_logit_of_two_categories_is_the_logit():
    data = NHANES[::4].assign(adult=NHANES.age != "0-19")
    options = {"weights": "weight", "cluster": "psu", "strata": "stratum", "subpop": "adult"}
    ours = imf.CoarseMNLogit.from_formula("high ~ female", data, **options).fit()
    logit = fitted("high ~ female", data, **options, family="binomial")
    np.testing.assert_allclose(ours.summary().iloc[:, :8], logit.summary().iloc[:, :8], rtol=1e-5)


@pytest.mark.parametrize("clusters", [30, 3000, None])
def test_one_step_is_the_refitted_jackknife_of_a_linear_model(clusters):
    rng, n = np.random.default_rng(0), 6000
    cluster = rng.integers(clusters, size=n) if clusters else np.arange(n)
    X = np.column_stack([np.ones(n), rng.lognormal(size=(n, 2))])
    w, y = rng.lognormal(0, 0.5, n), rng.normal(size=n)[cluster] + rng.normal(size=n) * X[:, 1]
    fit = imf.IntervalGLM(y, y, X, weights=w, cluster=cluster if clusters else None).fit()
    rows = np.c_[X, y][:, None] * (w[:, None] * X)[:, :, None]
    own = pd.DataFrame(rows.reshape(n, -1)).groupby(cluster).sum().to_numpy().reshape(-1, 3, 4)
    rest = rows.sum(axis=0) - own
    moves = np.linalg.solve(rest[..., :3], rest[..., 3:])[..., 0] - fit.bounds.lower.to_numpy()
    expected = np.sqrt((moves**2).sum(axis=0) * (1 - 1 / len(own)))
    np.testing.assert_allclose(fit.summary().lower_se, expected, rtol=1e-5)


@pytest.mark.parametrize("design", [{}, {"strata": "stype"}, {"cluster": "dnum"}])
def test_frequencies_are_repeated_rows(design):
    data = CLUSTERED.assign(times=np.arange(len(CLUSTERED)) % 4, top=CLUSTERED.api00 + 50)
    options = {"weights": "meals", "family": "gamma", "link": "log", **design}
    counted = fitted("interval(api00, top) ~ ell", data, freq_weights="times", **options)
    written = fitted(
        "interval(api00, top) ~ ell", data.loc[data.index.repeat(data.times)], **options
    )
    pd.testing.assert_frame_equal(counted.summary(), written.summary())


@pytest.mark.parametrize(
    "options, message",
    [
        ({"subpop": NHANES.weight < 0}, "subpopulation is empty"),
        ({"subpop": "high"}, "True or False.*nan"),
        ({"subpop": "psu"}, "True or False"),
        ({"lonely": "remove"}, "'adjust', 'certainty'"),
        ({"cluster": "stratum", "strata": "stratum"}, "has one.*lonely="),
        ({**halves(0.5), "replicate_scale": None}, "go together"),
        ({**halves(0.5), "replicate_scale": [1, 2]}, "one for each"),
        ({**halves(0.5), "weights": None}, "whole weights"),
        ({**halves(0.5), "cluster": "psu"}, "one or the other"),
        ({**halves(0.5), "replicates": "weight"}, "two or more"),
    ],
)
def test_bad_designs_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        imf.IntervalGLM.from_formula("high ~ 1", NHANES, **{"family": "binomial", **options})


def test_a_certificate_out_of_time_says_so():
    fit = fitted("high ~ female + age", NHANES, **DESIGN)
    assert "ran out of time" in repr(fit.certify(time_limit=0)) and "ran out" not in repr(fit)
