"""What must hold for any studies: agreement with brute force, and the invariances."""

import pickle
import warnings

import numpy as np
import pytest
from scipy import stats

import imfuse as imf
from imfuse.fusion.contours import source_of

pytestmark = pytest.mark.filterwarnings("error", "ignore::imfuse.ConflictWarning")
S = imf.Studies


def estimates(rng, size):
    se = rng.lognormal(0, 1.2, size)
    return {"estimate": rng.normal(size=size) * np.hypot(se, rng.choice([0, 1, 4])), "se": se}


def arms(rng, size):
    n1, n2 = rng.integers(2, 90, (2, *size))
    events = [rng.binomial(n, rng.choice([0.03, 0.4])) for n in (n1, n2)]
    events[1][..., 0], events[0][..., 0] = 1, np.minimum(events[0][..., 0], n1[..., 0] - 1)
    return {"events1": events[0], "n1": n1, "events2": events[1], "n2": n2}


def rates(rng, size):
    return {
        name.replace("n1", "time1").replace("n2", "time2"): v for name, v in arms(rng, size).items()
    }


def means(rng, size):
    draws = {"mean": lambda: rng.normal(size=size), "sd": lambda: rng.lognormal(0, 0.4, size)}
    draws["n"] = lambda: rng.integers(2, 30, size)
    return {f"{name}{arm}": draw() for arm in "12" for name, draw in draws.items()}


def intervals(rng, size):
    center, (below, above) = rng.normal(0, 0.5, size), rng.lognormal(-1, 0.5, (2, *size))
    values = np.exp([center, center - below, center + above])
    return dict(zip(["estimate", "lower", "upper"], values, strict=True))


FAMILIES = {
    "normal": (S.from_estimates, estimates, {}),
    "bounded": (S.from_estimates, estimates, {"domain": (0, 5)}),
    "t": (S.from_estimates, lambda r, s: estimates(r, s) | {"df": r.integers(1, 9, s)}, {}),
    "intervals": (S.from_intervals, intervals, {"scale": "log"}),
    "welch": (S.from_means, means, {}),
    "standardized": (S.from_means, means, {"standardized": True}),
    "binomial": (
        S.from_binomial,
        lambda r, s: {"events": r.binomial(9, 0.2, s), "n": r.integers(9, 60, s)},
        {},
    ),
    "poisson": (
        S.from_poisson,
        lambda r, s: {"events": r.poisson(2, s), "exposure": r.lognormal(size=s)},
        {},
    ),
    "odds ratio": (S.from_tables, arms, {}),
    "risk ratio": (S.from_tables, arms, {"measure": "risk_ratio"}),
    "risk difference": (S.from_tables, arms, {"measure": "risk_difference"}),
    "rate ratio": (S.from_rates, rates, {}),
    "correlation": (
        S.from_correlations,
        lambda r, s: {"r": np.tanh(r.normal(0.5, 0.5, s)), "n": r.integers(4, 60, s)},
        {},
    ),
}
METHODS = {
    "product": {"rule": "product"},
    "default": {},
    "min": {"rule": "min"},
    "mean": {"rule": "mean"},
    "weighted product": {"weights": "design"},
    "weighted min": {"rule": "min", "weights": "design"},
    "weighted mean": {"rule": "mean", "weights": "design"},
    "signed product": {"signed": True},
    "signed min": {"rule": "min", "signed": True},
    "signed mean": {"rule": "mean", "signed": True},
    "stouffer": {"rule": "stouffer", "weights": "design"},
    "dependent mean": {"rule": "mean", "dependence": "arbitrary"},
}


def check_against_a_grid(studies, fused, points):
    """The region, the height and the claims must agree with the statistic on a fine grid."""
    curve, table = source_of(fused).curve, studies.summary(0.999).to_numpy()
    axis = np.log if fused.scale == "log" else np.asarray
    far = [-300, -20, 20, 300] if fused.scale == "log" else []
    marks = axis(table[np.isfinite(table) & ((table > 0) | (fused.scale != "log"))])
    marks = np.unique(
        np.r_[marks, marks.min() - 3, marks.max() + 3, curve.peak[0], far].clip(*curve.domain)
    )
    x = np.unique(np.linspace(marks[:-1], marks[1:], points))
    row = np.zeros(len(x), int)
    score, theta = curve.evaluate(x, row), np.exp(x) if fused.scale == "log" else x
    assert score.max() <= curve.peak[1][0] + 1e-8 * (1 + abs(score.max()))
    assert fused(fused.mode) == pytest.approx(1, abs=1e-6)
    for level in 0.5, 0.95:
        region, threshold = fused.region(level), curve.to_score(np.log(1 - level), row[:1])
        clear = abs(score - threshold) > 1e-7
        assert (region.contains(theta) == (score > threshold))[clear].all()
        ends = region.intervals[~np.isin(region.intervals, fused.domain)]
        np.testing.assert_allclose(fused(ends), 1 - level, rtol=1e-5)
    cut = len(x) // 3
    highest = np.exp(curve.to_log(score[: cut + 1].max(keepdims=True), row[:1]))[0]
    assert highest - 1e-7 <= fused.possibility(upper=theta[cut]) <= highest + 0.02


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(s, marks=pytest.mark.slow) for s in range(1, 25))]
)
def test_search_agrees_with_brute_force(family, seed):
    make, draw, options = FAMILIES[family]
    rng = np.random.default_rng([seed, list(FAMILIES).index(family)])
    for method in METHODS.values():
        studies = make(**draw(rng, (rng.choice([1, 2, 3, 6, 15]),)), **options)
        check_against_a_grid(
            studies,
            imf.fuse(studies, **method),
            30 if family in ("standardized", "correlation") else 200,
        )


@pytest.mark.parametrize("family", ["normal", "t", "binomial"])
@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(s, marks=pytest.mark.slow) for s in range(1, 9))]
)
def test_search_among_many_cusps(family, seed):
    make, draw, options = FAMILIES[family]
    studies = make(**draw(np.random.default_rng(seed), (200,)), **options)
    for rule in "mean", "product":
        check_against_a_grid(studies, imf.fuse(studies, rule), 6)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_batch_is_a_loop_in_any_order(family):
    make, draw, options = FAMILIES[family]
    rng = np.random.default_rng(1)
    data = {name: column.astype(float) for name, column in draw(rng, (3, 4)).items()}
    next(iter(data.values()))[[0, 2], [1, 3]] = np.nan
    batch = make(**data, **options, nan_policy="omit")
    names = ["product", *list(METHODS)[3::2]]
    analyses = [lambda s, m=METHODS[name]: imf.fuse(s, **m) for name in names]
    analyses += [lambda s: imf.fuse(s, "stouffer"), imf.pool]
    for analyze in analyses:
        together = analyze(batch)
        for i, row in enumerate(together.summary().to_numpy()):
            keep = rng.permutation(np.flatnonzero(~np.isnan(next(iter(data.values()))[i])))
            alone = analyze(make(**{name: v[i, keep] for name, v in data.items()}, **options))
            np.testing.assert_allclose(row, alone.summary().iloc[0], rtol=1e-5, atol=1e-6)
            np.testing.assert_allclose(
                together.region().intervals[i], alone.region().intervals, 1e-7
            )
            assert together.possibility(lower=0.3)[i] == pytest.approx(alone.possibility(lower=0.3))


@pytest.mark.parametrize(("shift", "unit"), [(1e6, 1), (0, 1e-6), (0, 1e9), (-3e-9, 1e-12)])
@pytest.mark.parametrize("kind", ["normal", "t", "function", "tails", "random"])
def test_units_do_not_matter(kind, shift, unit):
    def results(estimate, se):
        if kind == "random":
            return [imf.random_effects(S.from_estimates(estimate, se), draws=999, rng=1)]
        studies = S.from_estimates(estimate, se, df=3 if kind == "t" else None)
        laws = [stats.norm(*pair) for pair in zip(estimate, se, strict=True)]
        if kind == "function":
            studies = [lambda t, d=d: 2 * np.minimum(d.cdf(t), d.sf(t)) for d in laws]
        if kind == "tails":
            studies = [imf.Contour.from_tails(d.sf, d.cdf) for d in laws]
        studies = S(studies)
        return [imf.fuse(studies, rule) for rule in ("product", "min", "mean")]

    estimate, se = np.array([0.0, 1.0, 6.0]), np.array([0.2, 1.0, 1.0])
    for plain, moved in zip(
        results(estimate, se), results(shift + unit * estimate, unit * se), strict=True
    ):
        found = (moved.region().intervals - shift) / unit
        np.testing.assert_allclose(found, plain.region().intervals, atol=1e-6)
        assert moved.log_height == pytest.approx(plain.log_height, abs=1e-6)


@pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
def test_levels_nest_and_bias_widens(method):
    studies = S.from_estimates([0.0, 1.0, 6.0, 0.4], [0.2, 1.0, 1.0, 0.5])
    fused, theta = imf.fuse(studies, **method), np.linspace(-5, 10, 601)
    inside = [fused.region(level).contains(theta) for level in (1e-9, 0.5, 0.95, 1 - 1e-12)]
    assert (np.diff(np.array(inside, int), axis=0) >= 0).all()
    window = np.lib.stride_tricks.sliding_window_view(fused(theta), 41).max(axis=1)
    wide = fused.widen(0.5)(theta[20:-20])
    assert (wide >= window - 1e-9).all()
    np.testing.assert_allclose(
        wide[::70], fused.possibility(lower=theta[:-40:70], upper=theta[40::70]), 1e-6
    )
    assert imf.fuse(studies.widen(0.5), **method).conflict >= fused.conflict


def test_widened_studies_equal_widened_contours():
    studies = S.from_tables([0, 4, 30], [20, 25, 90], [5, 2, 41], [21, 30, 88])
    factors = [1.0, 2.0, 1.3]
    each = [study.widen(factor) for study, factor in zip(studies, factors, strict=True)]
    for method in {"rule": "product"}, {"rule": "mean"}, {"rule": "stouffer"}:
        found, expected = (
            imf.fuse(s, **method).region().intervals for s in (studies.widen(factors), each)
        )
        np.testing.assert_allclose(found, expected, rtol=1e-7)


def test_extreme_conflict_keeps_a_region():
    for gap in 1e3, 1e6, 1e12:
        for method in METHODS.values():
            fused = imf.fuse(S.from_estimates([0, gap], [1, 2]), **method)
            assert fused.mode in fused.region() and np.isfinite(fused.log_height)


def test_a_sliver_of_region_on_the_corner_of_a_flat_top():
    studies = S.from_poisson(
        [0, 2, 1, 2, 2, 4], [5.43213, 3.02901, 2.48379, 1.19839, 0.70518, 0.73246]
    )
    fused = imf.fuse(studies, "mean")
    assert fused(1.398) > 0.5 and 1.398 in fused.region(0.5) and fused.region(0.5).pieces == 2


def test_ties_and_identical_studies():
    fused = imf.fuse(S.from_estimates([2.0] * 6, 1.0), "product")
    half = stats.norm.isf(np.exp(-stats.gamma.isf(0.05, 6) / 6) / 2)
    np.testing.assert_allclose(fused.region().intervals, [[2 - half, 2 + half]])
    assert fused.mode == 2 and fused.conflict == 1


def test_a_callable_rule_matches_its_closed_form():
    studies = S.from_estimates([0.1, 0.5, -0.2], [0.3, 0.4, 0.5])
    custom = imf.fuse(studies, lambda p: p.prod(axis=-1), rng=1)
    theta = np.linspace(-1, 1, 21)
    np.testing.assert_allclose(custom(theta), imf.fuse(studies, "product")(theta), atol=0.01)
    assert custom.region(1 - 1e-7).intervals.tolist() == [[-np.inf, np.inf]]
    assert custom.leave_one_out().shape[0] == 3


def test_unbounded_regions_and_modes_on_the_edge():
    above = imf.fuse(S.from_tables([5, 3], [20, 30], [0, 0], [20, 30]), "product")
    assert above.region().upper == above.mode == np.inf and above(np.inf) == 1
    assert above.possibility(lower=1e6) == 1 and above(-1.0) == 0
    tiny = imf.fuse(S.from_poisson([0, 1], [1, 1]), "stouffer")
    assert 0 < tiny.region().lower < 1e-20 and tiny(tiny.region().lower) == pytest.approx(0.05)
    assert "Zero counts" in repr(tiny)
    none = imf.fuse(S.from_binomial([0, 0], [10, 20]), "stouffer")
    assert none.region().lower == none.mode == 0 and none.necessity(upper=1) == 1
    flat = imf.Contour.from_tails(lambda t: stats.norm.cdf(t - 5e4), lambda t: 1.0)
    np.testing.assert_allclose(flat.region().intervals, [[5e4 - 1.959964, np.inf]])


def test_tables_round_trip_through_a_grid():
    studies = S.from_tables([0, 4, 30], [20, 25, 90], [5, 2, 41], [21, 30, 88])
    for contour in (
        *studies,
        imf.fuse(studies, "product"),
        imf.fuse(studies, "mean"),
        imf.pool(studies),
    ):
        copy = imf.Contour.from_grid(contour.to_frame().sample(frac=1, random_state=0), scale="log")
        np.testing.assert_allclose(copy.region().intervals, contour.region().intervals, rtol=1e-3)
    short = imf.Contour.from_grid([-1, 0, 3], 2 * stats.norm.sf([1, 0, 3]))
    np.testing.assert_allclose(short.region().intervals, [[-np.inf, 1.959964]])


def test_results_pickle_and_do_not_change():
    estimate = np.array([0.1, 0.5, 0.9])
    studies = S.from_estimates(estimate, 0.3)
    results = [
        imf.fuse(studies, "mean").widen(0.1),
        imf.pool(studies),
        imf.random_effects(studies, draws=99),
    ]
    before = [result.summary() for result in results]
    estimate[:] = 100
    for result, table in zip(results, before, strict=True):
        assert pickle.loads(pickle.dumps(result)).summary().equals(table)
        with pytest.raises(AttributeError):
            result.conflict = 1
        with pytest.raises(AttributeError):
            result.studies = None


def test_workers_do_not_change_a_batch():
    studies = S.from_estimates(np.random.default_rng(0).normal(size=(1200, 30)), 1.0)
    weights = np.arange(1, 31)  # their null is interpolated, a block of rows at a time
    with warnings.catch_warnings(action="ignore"):
        serial, shared = (
            imf.fuse(studies, weights=weights, n_jobs=n).region().upper for n in (1, 2)
        )
    np.testing.assert_array_equal(serial, shared)


def test_every_result_has_a_guarantee_that_is_text_with_a_grade():
    studies = imf.Studies.from_estimates([0.1, 0.4, 0.3], 0.2)
    fused, average = imf.fuse(studies, "product"), imf.random_effects(studies, draws=200, rng=1)
    vector = imf.Contour(lambda t: np.exp(-(t**2).sum(axis=-1)), mode=[0, 0])
    grades = {
        "exact": [studies, studies[0].widen(1)],
        "conservative": [fused, fused.region(level=0.9), average, average.prediction_interval()],
        "as valid as its source": [vector, vector.region(), imf.fuse([vector, vector])],
        "approximate": [average.selection(2, favors="lower"), vector.marginal(0)],
    }
    for grade, results in grades.items():
        for result in results:
            guarantee = pickle.loads(pickle.dumps(result.guarantee))
            assert guarantee.grade == grade and guarantee.startswith(grade)
            assert repr(guarantee) == repr(str(guarantee))
    assert imf.calibration(lambda rng: rng.random(), runs=5).guarantee.grade == "approximate"
