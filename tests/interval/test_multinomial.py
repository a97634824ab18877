"""The multinomial logit with sets of categories, against statsmodels and brute force."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from conftest import reference
from scipy.special import softmax

import imfuse as imf

SLOPES = np.array([[0, 0.2, -0.3], [0, 0.8, -0.6]])


def simulate(seed, n=80, vague=0.15):
    """The design, the categories that each row allows, and the true ones."""
    rng = np.random.default_rng(seed)
    X = np.column_stack([np.ones(n), rng.normal(size=n)])
    truth = (X @ SLOPES + rng.gumbel(size=(n, 3))).argmax(axis=1)
    return X, (np.eye(3)[truth] == 1) | (rng.random((n, 3)) < vague), truth


def refit(shares, X):
    model = sm.MNLogit(np.asarray(shares).argmax(axis=1), X)
    model.wendog = np.asarray(shares, dtype=float)
    return model.fit(disp=0, tol=1e-12).params.T.ravel()


@pytest.fixture(scope="module")
def coarse():
    X, possible, _ = simulate(0)
    return X, possible, imf.CoarseMNLogit(possible, X).fit()


@pytest.mark.parametrize("clustered", [False, True])
def test_single_categories_equal_statsmodels(clustered):
    anes = imf.datasets.anes_income()
    X, groups = sm.add_constant(anes[["educ", "age"]]), np.arange(len(anes)) // 8
    fit = imf.CoarseMNLogit.from_formula(
        "PID ~ educ + age", anes, cluster=groups if clustered else None
    ).fit()
    y, units = anes.PID.to_numpy(), groups if clustered else np.arange(len(anes))
    peer = sm.MNLogit(y, X.to_numpy()).fit(disp=0, tol=1e-12)
    beta, count = peer.params.T.ravel(), units.max() + 1
    scores = pd.DataFrame(peer.model.score_obs(beta)).groupby(units).sum().to_numpy()
    chance = peer.predict()[:, 1:]
    bends = chance[:, None] * (np.eye(6) - chance[:, :, None])
    own = np.zeros((count, 18, 18))
    np.add.at(own, units, np.einsum("ikl,ia,ib->ikalb", bends, X, X).reshape(-1, 18, 18))
    moves = np.linalg.solve(-peer.model.hessian(beta) - own, scores[..., None])[..., 0]
    table, errors = fit.summary(), np.linalg.norm(moves, axis=0) * np.sqrt(1 - 1 / count)
    for side in ["lower", "upper"]:
        np.testing.assert_allclose(table[side], beta, atol=1e-8)
        np.testing.assert_allclose(table[f"{side}_se"], errors, rtol=1e-6)
    np.testing.assert_allclose(fit.predict(anes[:3]).upper, peer.predict(X.to_numpy()[:3]).ravel())


def test_witnesses_attain_their_bounds(coarse):
    X, possible, fit = coarse
    for j, side in itertools.product(range(4), ["lower", "upper"]):
        shares = fit.witness(j, side).to_numpy()
        assert shares.min() >= 0 and not shares[~possible].any()
        np.testing.assert_allclose(shares.sum(axis=1), 1)
        assert refit(shares, X)[j] == pytest.approx(fit.bounds[side].iloc[j], abs=1e-8)


def test_no_completion_falls_outside(coarse):
    X, possible, fit = coarse
    rng, new = np.random.default_rng(1), np.array([[1, -2], [1, 0.5]])
    chance, gap = fit.predict(new), fit.contrast({(1, "x1"): 1, (2, "x1"): -1})
    for _ in range(60):
        taste = X @ rng.normal(size=(2, 3)) + rng.choice([0, 1]) * rng.normal(size=possible.shape)
        beta = refit(np.eye(3)[np.where(possible, taste, -np.inf).argmax(axis=1)], X)
        predicted = softmax(new @ np.r_[0, 0, beta].reshape(3, 2).T, axis=1).ravel()
        for value, limits in [(beta, fit.bounds), (predicted, chance), (beta[1] - beta[3], gap)]:
            assert np.all((limits["lower"] - 1e-8 <= value) & (value <= limits["upper"] + 1e-8))


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(s, marks=pytest.mark.slow) for s in range(1, 25))]
)
def test_against_every_assignment(seed):
    X, possible, truth = simulate(seed, n=30, vague=0.4)
    possible[5:] = np.eye(3)[truth[5:]]
    choices = itertools.product(*(np.flatnonzero(row) for row in possible))
    every = np.array([refit(np.eye(3)[list(choice)], X) for choice in choices])
    lower, upper = imf.CoarseMNLogit(possible, X).fit().bounds.to_numpy().T
    assert np.all(lower <= every.min(axis=0) + 1e-7) and np.all(every.max(axis=0) - 1e-7 <= upper)
    assert np.all(upper - lower <= 1.1 * np.ptp(every, axis=0) + 1e-7)


BINARY = [
    pytest.param(case, id=case["name"])
    for case in reference("interval")["cases"]
    if case["family"] == "binomial" and set(case["lo"] + case["hi"]) == {0, 1}
]


@pytest.mark.parametrize("case", BINARY)
def test_two_categories_give_the_certified_logit_bounds(case):
    possible = np.column_stack([np.equal(case["lo"], 0), np.equal(case["hi"], 1)])
    found = imf.CoarseMNLogit(possible, case["X"]).fit().bounds
    np.testing.assert_allclose(found, np.array(case["bounds"], dtype=float), atol=1e-5)


def test_a_category_that_may_be_empty_in_one_group():
    votes = ["a", "a", "b", "c", "a/b", "a", "b", "b", "b/c"]
    poll = pd.DataFrame({"vote": votes, "city": [0] * 5 + [1] * 4})
    fit = imf.CoarseMNLogit.from_formula("vote ~ city", poll, sep="/").fit()
    odds = [[1 / 3, 1], [2, 9], [1 / 3, 1 / 2], [0, 3]]
    np.testing.assert_allclose(np.exp(fit.bounds), odds, rtol=1e-6)
    assert fit.summary().loc[("c", "city"), "lower_status"] == "infinite"
    assert fit.conf_int().lower.iloc[3] == -np.inf and "decided" not in fit.compare()
    assert fit.witness(("c", "city"), "lower").c.iloc[-1] == 0
    chance = [[1 / 4, 1 / 4], [2 / 4, 3 / 4], [0, 1 / 4]]
    np.testing.assert_allclose(fit.predict({"city": 1}), chance, atol=1e-6)
    with pytest.raises(ValueError, match="occur in the data"):
        fit.predict({"city": 0.5})


def test_undecided_rows_can_rule_out_an_escape():
    """Nobody names the base or b alone, yet one of them must have the voter who names both."""
    fit = imf.CoarseMNLogit([{"a", "b"}, "c"], [[1], [1]]).fit()
    assert fit.contrast([[1, 0], [0, 1], [-1, 1]]).round(6).values.tolist() == [
        [-np.inf, np.inf], [0, np.inf], [0, np.inf]
    ]  # fmt: skip


def test_weights_count_like_repeated_rows(coarse):
    X, possible, _ = coarse
    count = np.random.default_rng(2).integers(0, 4, len(X))
    repeated = imf.CoarseMNLogit(possible.repeat(count, axis=0), X.repeat(count, axis=0)).fit()
    counted = imf.CoarseMNLogit(possible, X, freq_weights=count).fit()
    pd.testing.assert_frame_equal(counted.summary(), repeated.summary(), atol=1e-5)
    weighted = imf.CoarseMNLogit(possible, X, weights=1e6 * count).fit()
    np.testing.assert_allclose(weighted.bounds, repeated.bounds, atol=1e-5)


def test_forms_of_data_agree(coarse):
    X, possible, fit = coarse
    names = np.array(["CDU", "Grüne <b>", "SPD $"])
    ticks = pd.DataFrame(possible, columns=names).astype("boolean")
    text = pd.Series([" | ".join(names[row]) for row in possible]).mask(possible.all(axis=1))
    poll = ticks.assign(
        x=1e6 * X[:, 1], text=text.astype("category"), sets=[set(names[r]) for r in possible]
    )
    poll = pd.concat([poll, poll[:1].assign(x=np.nan)]).sample(frac=1, random_state=0)
    for left in ["text", "sets", "either(CDU, `Grüne <b>`, `SPD $`)"]:
        model = imf.CoarseMNLogit.from_formula(f"{left} ~ x", poll, sep="|", nan_policy="omit")
        other = pickle.loads(pickle.dumps(model.fit()))
        assert model.categories == tuple(names) and "1 more lack" in repr(other)
        np.testing.assert_allclose(other.bounds * np.c_[[1, 1e6, 1, 1e6]], fit.bounds, atol=1e-5)
    assert "<b>" not in other._repr_html_()
    other.plot().figure.canvas.draw()


def test_changing_the_base_is_a_contrast(coarse):
    X, possible, fit = coarse
    sets = [np.flatnonzero(row) for row in possible]
    other = imf.CoarseMNLogit(sets, X, categories=[2, 0, 1]).fit()
    contrast = {(1, "x1"): 1, (2, "x1"): -1}
    np.testing.assert_allclose(other.bounds.loc[(1, "x1")], fit.contrast(contrast), atol=1e-6)
    interval = fit.conf_int(contrast=contrast, covers="set").iloc[0]
    np.testing.assert_allclose(other.conf_int(covers="set").loc[(1, "x1")], interval, atol=1e-3)
    np.testing.assert_allclose(fit.contour(contrast)(interval.to_numpy()), 0.05, atol=1e-6)


def test_order_of_categories():
    def categories(choices, **options):
        return imf.CoarseMNLogit(choices, np.ones((3, 1)), **options).categories

    assert categories(pd.Categorical(list("abc"), list("czab"))) == ("c", "a", "b")
    assert categories(pd.array([10, None, 2], dtype="Int64")) == (2, 10)
    assert categories([1, "1;2", 2.0], sep=";") == ("1", "2")
    assert categories([[0], [1], [0, 1]]) == (0, 1)
    assert categories([[0, 1], [1, 2], [0, 2]]) == (0, 1, 2)
    assert categories([True, False, True]) == (False, True)
    assert categories(list("abc"), weights=[1, 1, 0]) == ("a", "b")


@pytest.mark.parametrize(
    ("choices", "options", "cause"),
    [
        (["a", "a", None], {}, "two or more"),
        (["a", "b", "a|b"], {}, r"sep='\|'"),
        (["a", "b", "c"], {"categories": ["a", "b"]}, "include 'c'"),
        (["a", "b"], {}, "same length"),
        ([1, "1", 2], {}, "look alike: 1, '1'"),
        ("a", {}, "one answer for each row"),
        ([[1, 0], [0, 1], [1, 1]], {}, "tick boxes or sets"),
        ([[1, 0], [0, 1], [0, 1]], {}, "tick boxes or sets"),
        ([(True, False), (False, True), None], {}, "tick boxes or sets"),
        ([*np.eye(3)[:2], [np.nan] * 3], {}, "tick boxes or sets"),
        (np.array([[1, 0], [0, 2], [1, 1]]), {}, "row 1"),
        (np.array([[1, 0], [0, 1], [1, np.nan]]), {}, "row 2"),
        (["a", "b", "a"], {"weights": [1, -1, 1]}, "not negative"),
    ],
)
def test_bad_input(choices, options, cause):
    with pytest.raises(ValueError, match=cause):
        imf.CoarseMNLogit(choices, np.ones((3, 1)), **options)


@pytest.mark.slow
def test_coverage_when_the_truth_is_on_a_bound():
    """Some who choose the last category also name the base, so the truth is an upper bound."""
    rng, hits = np.random.default_rng(0), 0
    for _ in range(400):
        truth = rng.choice(3, 400, p=[0.4, 0.3, 0.3])
        possible = np.eye(3, dtype=bool)[truth]
        possible[:, 0] |= (truth == 2) & (rng.random(400) < 0.3)
        lower, upper = imf.CoarseMNLogit(possible, np.ones((400, 1))).fit().conf_int().iloc[1]
        hits += lower <= np.log(0.3 / 0.4) <= upper
    assert abs(hits / 400 - 0.95) < 3 * np.sqrt(0.95 * 0.05 / 400)


def test_ticks_as_nested_lists_are_refused():
    ticks = np.tile([[1, 0, 0], [0, 1, 0], [0, 0, 1], [0, 1, 1], [1, 1, 1]], (6, 1))
    assert imf.CoarseMNLogit(ticks, np.ones((30, 1))).categories == (0, 1, 2)
    with pytest.raises(ValueError, match="array or a DataFrame"):
        imf.CoarseMNLogit(ticks.tolist(), np.ones((30, 1)))
