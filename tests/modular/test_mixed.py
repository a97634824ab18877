"""Formulas with random effects, against quadrature, dense algebra and long runs of NUTS."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from mixed_models import CASES, coordinates, errors, known_moments
from scipy import special, stats

import imfuse as imf
from imfuse.modular.density.draws import Draws
from imfuse.modular.module import specs_of
from imfuse.modular.sampling import crank_nicolson, population

glm = imf.Module.glm
QUICK = {"draws": 1000, "rng": 1, "progress": False}
slow = pytest.mark.slow


def table(groups=12, each=5, seed=0):
    rng, g = np.random.default_rng(seed), np.arange(groups).repeat(each)
    data = pd.DataFrame({"g": g, "h": rng.permutation(len(g)) % 4, "w": rng.normal(size=len(g))})
    eta = rng.normal(0.5, 0.7, groups)[g] + 0.3 * data.w
    return data.assign(y=rng.normal(eta), count=rng.poisson(np.exp(eta)))


DATA = table()


@pytest.mark.parametrize(
    "name",
    ["epil", "sleep", "radon"]
    + [pytest.param(name, marks=slow) for name in CASES if "_" in name or name == "gauss5000"],
)
def test_each_draw_follows_its_own_conditional(name):
    upstream, module, _ = CASES[name]()
    post = imf.cut(upstream, module, rng=0, progress=False)
    assert errors(coordinates(post, name), *known_moments(name)).max() < 4


def marginal(data, family, a, sd):
    """The likelihood of a random intercept model on a grid, by Gauss-Hermite quadrature."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    eta = (a[:, None, None] + sd[:, None] * nodes)[..., None]
    total = 0
    for _, y in data.groupby("g").y:
        total += special.logsumexp(family(y.to_numpy(), eta).sum(axis=-1), b=weights, axis=-1)
    return total


@pytest.mark.parametrize(
    "family, link, density, groups, each, sd",
    [
        ("binomial", None, lambda y, eta: special.log_expit((2 * y - 1) * eta), 20, 5, 0),
        pytest.param(
            "binomial",
            "probit",
            lambda y, e: special.log_ndtr((2 * y - 1) * e),
            40,
            2,
            2,
            marks=slow,
        ),
        pytest.param("poisson", None, lambda y, eta: y * eta - np.exp(eta), 4, 2, 0.5, marks=slow),
    ],
    ids=["no variation", "pairs", "four groups"],
)
def test_both_tails_of_an_sd_match_quadrature(family, link, density, groups, each, sd):
    rng, g = np.random.default_rng(0), np.arange(groups).repeat(each)
    eta = rng.normal(0, sd, groups)[g]
    y = rng.poisson(np.exp(eta)) if family == "poisson" else 1 * (rng.normal(eta) > 0)
    data, prior = pd.DataFrame({"g": g, "y": y}), {"coef": stats.norm(), "g_sd": stats.halfnorm()}
    post = imf.cut(glm("y ~ (1 | g)", data, family=family, link=link, prior=prior), rng=1)
    a, edges = np.linspace(-3, 3, 41), np.linspace(0, 2.3, 101) ** 2
    grid = (edges[1:] + edges[:-1]) / 2
    log_p = marginal(data, density, a, grid) - a[:, None] ** 2 / 2 - grid**2 / 2
    mass = (special.softmax(log_p) * np.diff(edges)).sum(axis=0)
    levels = np.interp(post["g_sd"][:, 0], edges, np.r_[0, mass.cumsum() / mass.sum()])
    assert stats.kstest(levels, "uniform").pvalue > 0.001
    for tail in (levels < 0.02, levels > 0.98):
        assert stats.binomtest(int(tail.sum()), len(levels), 0.02).pvalue > 0.001


@pytest.mark.parametrize(
    "bars, sizes",
    [
        ("(1 + w || g)", {"g": 2}),
        ("(1 | g) + (0 + w | g)", {"g": 2}),
        ("(1|g) + (1|h)", {"g": 1, "h": 1}),
    ],
)
def test_a_gaussian_likelihood_is_the_dense_normal_density(bars, sizes):
    model = specs_of([glm(f"y ~ w + {bars}", DATA)], "")[0].bind(Draws())
    known = {f"{name}_sd": np.array([[0.8, 0.3][:q]]) for name, q in sizes.items()}
    known |= {"coef": np.array([[0.2, 0.4]]), "scale": np.array([1.1])}
    covariance = 1.1**2 * np.eye(len(DATA))
    for name, q in sizes.items():
        same = np.equal.outer(*[DATA[name].to_numpy()] * 2)
        covariance += same * (0.8**2 + (q == 2) * 0.3**2 * np.outer(*[DATA.w.to_numpy()] * 2))
    expected = stats.multivariate_normal(0.2 + 0.4 * DATA.w, covariance).logpdf(DATA.y)
    x = model.locate(known, {}, np.zeros((1, model.dim)))
    assert np.allclose([model.terms(known, 1).sum(), model.evaluate(x, {})[1][0]], expected)


def test_a_kernel_that_cannot_move_one_group_is_refused(monkeypatch):
    def all_but_one(density, x, given, kept, turn, rng, sweep=crank_nicolson.sweep):
        log_p = sweep(density, x, given, kept, turn, rng)
        kept["_inner"][:, 3] = 1
        return log_p

    monkeypatch.setattr(crank_nicolson, "sweep", all_but_one)
    with pytest.raises(imf.ConvergenceError, match="100.0% stuck"):
        imf.cut(glm("count ~ (1 | g)", DATA, family="poisson"), max_steps=12, **QUICK)


def test_the_tail_probe_moves_chains_that_carry_effects(monkeypatch):
    advanced = []

    def advance(self, state, *rest, plain=crank_nicolson.Gibbs.advance):
        advanced.append((len(state.x), len(state.carried["_inner"]), np.median(state.x[:, 1])))
        return plain(self, state, *rest)

    monkeypatch.setitem(
        population.KERNELS, "gibbs", type("Watched", (crank_nicolson.Gibbs,), {"advance": advance})
    )
    flat = DATA.assign(count=np.random.default_rng(0).poisson(2, len(DATA)))
    imf.cut(glm("count ~ (1 | g)", flat, family="poisson"), **QUICK)
    (*_, usual), (chains, carrying, dropped) = advanced[-2:]
    assert 0 < chains == carrying <= 256 and dropped < usual - 2


def test_the_form_of_the_table_changes_nothing():
    def fit(data):
        return imf.cut(glm("count ~ w + (1 | g)", data, family="poisson"), **QUICK)

    plain = fit(DATA)
    names = np.array([f"{letter}é $1" for letter in "ABCDEFGHIJKL"])
    messy = DATA.assign(g=pd.Categorical(names[DATA.g], [*names[::-1], "unused"]))
    messy = messy.sample(frac=1, random_state=0)
    for data in (
        messy,
        pl.from_dict(DATA.astype({"g": "Int64"}).to_dict("list")),
        messy.set_index("g"),
    ):
        post = fit(data)
        assert all(
            np.array_equal(post[name], plain[name]) for name in ("coef", "g_sd", "g_effects")
        )
    assert list(post.to_frame("g_effects")) == [f"g_effects[{name}]" for name in names]
    assert np.array_equal(pickle.loads(pickle.dumps(post))["g_effects"], plain["g_effects"])


def test_default_priors_follow_the_units():
    plain, scaled = (
        imf.cut(glm("y ~ w + (1 + w | g)", data), **QUICK)["g_sd"]
        for data in (DATA, DATA.assign(y=1e4 * DATA.y + 1e6, w=DATA.w / 1e3))
    )
    assert (stats.ks_2samp(plain, scaled / [1e4, 1e7], method="asymp").pvalue > 0.001).all()


@pytest.mark.parametrize("gap", [np.nan, None, pd.NA, " "])
def test_a_gap_in_the_groups_is_named(gap):
    data = DATA.assign(clinic=DATA.g.astype(str).astype(object))
    data.loc[7, "clinic"] = gap
    with pytest.raises(ValueError, match="Every row needs a group.*7.*clinic"):
        glm("y ~ w + (1 | clinic)", data)


@pytest.mark.parametrize(
    "formula, options, message",
    [
        ("y ~ w + 1 | g", {}, "each grouping term by itself"),
        ("y ~ w * (1 | g)", {}, "each grouping term by itself"),
        ("y ~ (1 | site)", {}, "'site' must be columns"),
        ("y ~ (1 | one)", {}, "'one' has one group"),
        ("y ~ (1 | w)", {}, "Each group of 'w' has one row"),
        ("y ~ (1 | alike)", {}, "look alike"),
        ("y ~ (1 + dose | g)", {}, "'dose' is neither a column"),
        ("y ~ (1 | g) + (1 | g)", {}, "Intercept"),
        ("count ~ (1 | g)", {"family": "poisson", "link": "identity"}, "another link"),
        ("y ~ (1 | g)", {"prior": {"g_sd": stats.norm()}}, "'g_sd' must be positive"),
        ("y ~ (1 | g)", {"prior": {"g_corr": 2}}, "no correlation"),
        ("y ~ (1 | g)", {"prior": {"h_sd": stats.halfnorm()}}, "'h_sd'"),
        ("y ~ (w | g)", {"prior": {"g_corr": stats.norm()}}, "'g_corr' must be a positive number"),
    ],
)
def test_mistakes_are_named(formula, options, message):
    data = DATA.assign(one=1, alike=["a", "a ", "b"] * 20)
    with pytest.raises(ValueError, match=message):
        imf.cut(glm(formula, data, **options), **QUICK)


READINGS = np.array([0.8, 1.3, 0.9, 1.1, 1.2, 0.7])
GAIN = imf.Module({"gain": stats.norm(1, 0.5)}, lambda gain: stats.norm.logpdf(READINGS, gain, 0.5))
SHIFTED = {"offset": "shift", "prior": {"coef": stats.norm(0, 0.3), "g_sd": stats.halfnorm()}}
SHIFT = imf.Module(
    GAIN.prior, GAIN.loglik, derived={"shift": lambda gain: np.multiply.outer(gain, np.ones(60))}
)


def exact_joint(eta=1.0):
    """The gain's posterior moments and the second module's log evidence, all else summed out."""
    gain, sd, scale = np.linspace(-0.5, 2, 81), np.arange(0.02, 4, 0.04), np.linspace(0.6, 1.7, 34)
    gain, sd, scale, a = np.ix_(gain, sd, scale, np.linspace(-1.5, 1.5, 31))
    means = DATA.groupby("g").y.mean().to_numpy()
    within, between = ((DATA.y - means[DATA.g]) ** 2).sum(), scale**2 + 5 * sd**2
    squares = 12 * (means.var() + (means.mean() - gain - a) ** 2)
    loglik = (
        -48 * np.log(scale) - within / 2 / scale**2 - 6 * np.log(between) - 2.5 * squares / between
    )
    first = -2 * (gain - 1) ** 2 - 12 * (gain - 1) ** 2
    weight = special.softmax(first + eta * loglik - (sd**2 + scale**2 + a**2 / 0.09) / 2)
    mean = (weight * gain).sum()
    return mean, np.sqrt((weight * (gain - mean) ** 2).sum())


def shifted():
    return glm(
        "y ~ (1 | g)", DATA, offset="shift", prior=SHIFTED["prior"] | {"scale": stats.halfnorm()}
    )


def test_joint_matches_quadrature():
    post, (mean, sd) = imf.joint(SHIFT, shifted(), rng=1), exact_joint()
    assert abs(mean - 1) > 0.3 * sd and post["g_effects"].shape == (4000, 12)
    assert errors(post["gain"][:, None], [[mean], [mean + 1e-9]], sd)[:2].max() < 4


@slow
def test_other_methods_take_a_gaussian_mixed_module():
    many = glm("y ~ (1 | g)", table(100), prior=SHIFTED["prior"])
    cut = imf.cut(GAIN, many, rng=1)["coef"]
    for method in (imf.laplace_cut, imf.plug_in):
        assert abs(method(GAIN, many, rng=1)["coef"].mean() - cut.mean()) < 0.1 * cut.std()
    unbiased = imf.unbiased_cut(GAIN, many, lambda coef: coef[..., 0], rng=1).summary()
    assert abs(unbiased.iloc[0, 0] - cut.mean()) < 0.2 * cut.std()
    path, (mean, sd) = imf.semi_modular(SHIFT, shifted(), eta=[0.3, 1], rng=1), exact_joint(0.3)
    assert abs(path[0.3]["gain"].mean() - mean) < 4 * sd / 4000**0.5
    assert np.isfinite(imf.should_cut(SHIFT, shifted(), rng=1).summary().select_dtypes(float)).all(
        axis=None
    )


@pytest.mark.parametrize(
    "method",
    [
        "joint",
        "semi_modular",
        "should_cut",
        "two_step",
        "laplace_cut",
        "posterior_bootstrap",
        "unbiased_cut",
    ],
)
def test_other_methods_say_why_they_cannot_take_counts(method):
    counts = glm("count ~ (1 | g)", DATA, family="poisson", **SHIFTED)
    needs = {"semi_modular": {"eta": 0.5}, "unbiased_cut": {"h": lambda coef: coef}}
    with pytest.raises(ValueError, match=f"{method} needs .* Use cut"):
        getattr(imf, method)(SHIFT, counts, **needs.get(method, {}))


def test_effects_feed_a_later_module_under_cut_but_not_joint():
    first = glm("y ~ (1 | g)", DATA, name="level")
    second = glm("count ~ level_g_effects", DATA.set_index("g"), family="poisson")
    post = imf.cut(first, second, **QUICK)
    expected = post["level_coef"] + post["level_g_effects"][:, DATA.g]
    assert np.allclose(post["level_mean"], expected) and post["coef"][:, 1].mean() > 0
    with pytest.raises(ValueError, match="'level_g_effects'.*integrated out"):
        imf.joint(first, second, **QUICK)


def test_plug_in_and_predictive_checks_use_the_effects():
    first = glm("count ~ (1 | g)", DATA.iloc[::-1], family="poisson", name="rate")
    post, later = imf.cut(first, **QUICK), imf.Module({"b": stats.norm()})
    check = post.predictive_check(rng=1).summary()
    assert np.allclose(check["mean"], post["rate_mean"].mean(axis=0), rtol=0.2)
    assert (
        np.corrcoef(check["mean"], DATA.groupby("g")["count"].transform("mean")[check.index])[0, 1]
        > 0.99
    )
    fixed = imf.plug_in(first, later, **QUICK)["rate_g_effects"]
    assert np.allclose(fixed, post["rate_g_effects"].mean(axis=0), atol=0.06)


def residents():
    """Uneven areas, of which some have fewer rows than columns, and two draws of their levels."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": np.arange(8).repeat([1, 2, 3, 40, 60, 80, 90, 124])})
    n, level = len(data), rng.uniform(1, 2, (2, 8))
    data = data.assign(h=rng.integers(2, size=n), sex=rng.integers(2, size=n), w=rng.normal(size=n))
    data = data.assign(n=rng.integers(4, size=n), years=rng.integers(1, 3, n))
    data = data.assign(k=rng.binomial(data.n, 0.4), y=rng.normal(1e6 + data.g))
    return data.sample(frac=1, random_state=0), Draws(
        {"x": level}, {"x": (pd.RangeIndex(8, name="g"),)}
    )


@pytest.mark.parametrize(
    "formula, options, pools",
    [
        ("y ~ w * x + sex", {"offset": "years"}, True),
        ("y ~ w + sex", {"offset": "x"}, False),
        ("y ~ I(w * x)", {}, False),
        ("k ~ sex * np.log(x)", {"family": "poisson", "exposure": "years"}, True),
        ("k ~ sex", {"family": "poisson", "exposure": "x"}, True),
        ("k ~ bs(x, df=3) + sex", {"family": "negative_binomial"}, True),
        ("k ~ x + sex", {"family": "binomial", "trials": "n"}, True),
        ("sex ~ x + h", {"family": "binomial", "link": "cloglog"}, True),
        ("years ~ x + sex", {"family": "gamma", "link": "log"}, False),
    ],
)
def test_pooled_rows_have_the_same_likelihood_and_derivatives(formula, options, pools):
    data, upstream = residents()
    spec = specs_of([glm(formula, data, **options)], "")[0]
    short, whole = spec.bind(upstream), spec.bind(upstream, "joint")
    assert (len(short.short.design.order) < len(data)) == pools and whole.short is whole.regression
    given = short.prepare(upstream.values, 2)
    x = short.starts(np.random.default_rng(0).normal(0, 0.2, (2, short.dim)), given) + 0.01
    by_row = short.terms(short.unpack(x, given)[0], 2).sum(axis=1)
    assert np.allclose(short.evaluate(x, given)[1], by_row, rtol=1e-9)
    for ours, theirs in zip(short.derivatives(x, given), whole.derivatives(x, given), strict=True):
        assert np.allclose(ours, theirs, rtol=1e-4, atol=1e-3)


def test_a_pooled_gaussian_likelihood_is_the_dense_normal_density():
    data, upstream = residents()
    module = glm("y ~ w + x + (1 + w + x || g) + (1 | h)", data)
    model, sd = specs_of([module], "")[0].bind(upstream), np.array([0.8, 0.3, 0.5])
    assert len(model.short.design.order) < 50
    known = {"coef": [1e6, 0.4, 2.0], "scale": 1.1, "g_sd": sd, "h_sd": [0.6]}
    given = model.prepare(upstream.values, 2)
    found = model.evaluate(model.locate(known, given, np.zeros((2, model.dim))), given)[1]
    same_g, same_h = (np.equal.outer(*[data[name].to_numpy()] * 2) for name in "gh")
    for level, ours in zip(upstream.values["x"], found, strict=True):
        Z = np.c_[np.ones(len(data)), data.w, level[data.g]]
        covariance = 1.1**2 * np.eye(len(Z)) + same_g * (Z * sd**2 @ Z.T) + 0.6**2 * same_h
        root = stats.Covariance.from_cholesky(np.linalg.cholesky(covariance))
        expected = stats.multivariate_normal(Z @ known["coef"], root).logpdf(data.y)
        assert np.isclose(ours, expected, rtol=1e-8)


def test_imputed_tables_in_place_of_the_data_are_sent_to_cut():
    with pytest.raises(ValueError, match="one table.*imputed ones to cut"):
        glm("y ~ w + (1 | g)", [DATA, DATA])
