"""The default of `fuse`, the pools by scores, and the conflict test, against other routes."""

import itertools

import numpy as np
import pytest
from scipy import optimize, special, stats

import imfuse as imf

pytestmark = pytest.mark.filterwarnings("error", "ignore::imfuse.ConflictWarning")
S = imf.Studies
COUNTS = [3, 9, 0], [40, 61, 25], [8, 12, 2], [42, 60, 30]
MEANS = [5.1, 4.2, 6.0], [1.2, 2.0, 1.5], [12, 30, 8], [4.0, 3.9, 4.4], 1.4, [14, 28, 9]
KINDS = {
    "normal": S.from_estimates([0.1, 0.5, 0.2], [0.2, 0.3, 0.1]),
    "t": S.from_estimates([0.1, 0.5, 0.2], [0.2, 0.3, 0.1], df=[4, 20, np.inf]),
    "intervals": S.from_intervals([0.7, 1.3, 0.9], [0.4, 0.5, 0.6], [1.1, 4.1, 1.3], scale="log"),
    "samples": S.from_samples([[1, 2, 4], [3, 7], [2, 2.5, 3, 5]]),
    "welch": S.from_means(*MEANS),
    "standardized": S.from_means(*MEANS, standardized=True),
    "correlations": S.from_correlations([0.3, 0.6, 0.1], [20, 9, 55]),
    "binomial": S.from_binomial(*COUNTS[:2]),
    "poisson": S.from_poisson(*COUNTS[:2]),
    "rates": S.from_rates(*COUNTS),
    **{
        m: S.from_tables(*COUNTS, measure=m)
        for m in ["odds_ratio", "risk_ratio", "risk_difference"]
    },
}


def tent(center):
    return lambda theta: 2 * stats.norm.sf(abs(theta - center))


@pytest.mark.parametrize("studies", KINDS.values(), ids=KINDS)
def test_the_default_is_the_pool_of_every_kind(studies):
    fused = imf.fuse(studies)
    assert fused.summary().equals(imf.pool(studies).summary())
    assert fused.region().length < imf.fuse(studies, "product").region().length
    assert fused.conflict == imf.fuse(studies, "min").conflict
    np.testing.assert_allclose(
        imf.fuse(studies[:1]).region().intervals, studies[0].region().intervals
    )
    np.testing.assert_allclose(
        fused.leave_one_out().iloc[0], imf.pool(studies[1:]).summary().iloc[0]
    )
    np.testing.assert_allclose(imf.fuse(studies[::-1]).summary(), fused.summary())
    assert imf.fuse(studies, weights=[0, 1, 2]).conflict == imf.fuse(studies[1:]).conflict


def test_the_default_follows_the_kind_and_any_option_keeps_the_product():
    normal = KINDS["normal"]
    assert imf.fuse(normal.widen(0.1)).method == "stouffer, design weights"
    assert imf.fuse([normal, KINDS["welch"]]).method == "stouffer"
    assert imf.fuse([normal, tent(0)]).method == "product"
    assert imf.fuse(normal, n_jobs=1, progress=False, rng=1).method == "pooled"
    options = {
        "weights": "design",
        "signed": True,
        "normalize": "stretch",
        "dependence": "arbitrary",
    }
    for name, value in options.items():
        named = imf.fuse(normal, "product", **{name: value})
        assert imf.fuse(normal, **{name: value}).summary().equals(named.summary())
    assert list(imf.fuse(normal).compare().index[:2]) == ["pooled", "product"]


def test_the_default_product_refuses_conflict_and_the_named_one_does_not():
    def hill(center):
        return imf.Contour(lambda t: np.exp(-((t - center) ** 2).sum(axis=-1)), mode=[center] * 2)

    for contours in [tent(0), tent(6)], [hill(0), hill(4)]:
        with pytest.raises(ValueError, match=r'disagree.*rule="product"'):
            imf.fuse(contours)
        with pytest.warns(imf.ConflictWarning):
            assert imf.fuse(contours, "product").conflict < 0.01
    assert imf.fuse([lambda theta: tent(0)(theta) / 1000])(0.0) == 1


def test_guarantees_carry_their_premises():
    normal, samples = KINDS["normal"], KINDS["samples"]
    twice = imf.fuse([imf.fuse(normal, "min"), samples])
    for result in normal, normal[0], imf.fuse(normal).widen(1), imf.fuse(normal).region(), twice:
        assert "known, not estimated" in result.guarantee
    assert "data are normal" in twice.guarantee and "data are normal" in repr(imf.pool(samples))
    assert imf.fuse([imf.pool(KINDS["intervals"])] * 2).guarantee.grade == "as valid as its source"


def test_pooled_rates_are_a_sum_of_binomials():
    a, t1, c, t2 = map(np.array, COUNTS)

    def below(ratio):
        law = np.ones(1)
        for m, share in zip(a + c, ratio * t1 / (ratio * t1 + t2), strict=True):
            law = np.convolve(law, stats.binom.pmf(np.arange(m + 1), m, share))
        return law[: a.sum() + 1].sum()

    upper = optimize.brentq(lambda ratio: below(ratio) - 0.025, 0.1, 10)
    assert imf.pool(KINDS["rates"]).region().upper == pytest.approx(upper)
    assert imf.pool(S.from_rates(a, t1 / 1e6, c, t2 / 1e6)).region().upper == pytest.approx(upper)


def test_pooled_risks_agree_with_mantel_haenszel():
    # metafor 3.8-1, rma.mh on dat.bcg.
    expected = {
        "risk_ratio": (0.6353, 0.5881, 0.6862),
        "risk_difference": (-0.003288, -0.00385, -0.002726),
    }
    trials = imf.datasets.bcg()
    for measure, (estimate, lower, upper) in expected.items():
        counts = trials.events1, trials.n1, trials.events2, trials.n2
        pooled = imf.pool(S.from_tables(*counts, measure=measure))
        assert pooled.mode == pytest.approx(estimate, rel=1e-4)
        assert pooled.region().intervals[0] == pytest.approx(
            [lower, upper], abs=0.02 * (upper - lower)
        )


def test_pooled_rates_agree_with_r():
    # dat.hart1999: glm's conditional estimate, and the limits of metafor 3.8-1's rma.mh.
    first = [9, 8, 3, 6, 7, 20], [413, 263, 487, 237, 489, 507]
    second = [19, 19, 13, 9, 23, 50], [398, 245, 435, 241, 483, 405]
    pooled = imf.pool(S.from_rates(*first, *second))
    assert pooled.mode == pytest.approx(0.356046, abs=1e-6)
    # Exact limits lie a little outside those of a normal approximation.
    assert 0.25 < pooled.region().lower < 0.2599 and 0.4907 < pooled.region().upper < 0.5


def test_pooled_correlations_agree_with_metafor():
    # dat.molloy2014: rma(measure="ZCOR", method="EE"), which keeps the bias of Fisher's z.
    r = [187, 162, 340, 320, 270, 0, 175, 50, 260, 10, -90, 370, 0, 150, 240, 40]
    n = [109, 749, 55, 107, 72, 65, 174, 326, 58, 771, 56, 91, 116, 537, 158, 65]
    pooled = imf.pool(S.from_correlations(np.divide(r, 1000), n))
    assert pooled.region().intervals[0] == pytest.approx([0.0916, 0.1572], abs=0.001)
    assert pooled.conflict == pytest.approx(0.000855, rel=0.15)


def test_pooled_means_agree_with_metafor():
    # dat.gibson2002: rma(method="EE"), to the tolerances that different weights allow.
    arms = (
        [2.2, 17.6, 0.38, 2.09, 4.92, 0.85, 2.8, 24.1, 1.4, 6.23, 2.1, 0.73, 8],
        [12.73, 24.2, 0.56, 5.93, 6.05, 4.75, 9, 11.8, 3.3, 12.2, 8, 1.48, 32],
        [50, 140, 23, 97, 35, 45, 56, 20, 128, 119, 32, 86, 25],
        [5.2, 34.1, 0.23, 2.66, 20, 2.31, 4.8, 31.8, 2.3, 5.71, 5.1, 0.47, 26],
        [12.5, 38.8, 0.29, 4.95, 26.34, 9.16, 7.2, 17.9, 7.6, 8.57, 14, 1.2, 70],
        [54, 136, 19, 94, 35, 55, 59, 20, 143, 100, 33, 100, 24],
    )
    raw, standard = (imf.pool(S.from_means(*arms, standardized=s)).region() for s in (False, True))
    assert raw.intervals[0] == pytest.approx([-0.1221, 0.3006], abs=0.01)
    assert standard.intervals[0] == pytest.approx([-0.2778, -0.0878], abs=0.003)


@pytest.mark.parametrize("kind", ["t", "standardized", "correlations"])
def test_pools_of_tiny_normal_studies_are_exact(kind):
    rng, size = np.random.default_rng(0), (400, 6)
    x, y = rng.normal(size=(2, *size, 4))
    if kind == "t":
        x *= np.geomspace(1, 10, 6)[:, None]
        studies = S.from_estimates(0.8 + x.mean(axis=-1), stats.sem(x, axis=-1), df=3)
    elif kind == "standardized":
        first, second = ((arm.mean(axis=-1), arm.std(axis=-1, ddof=1), 4) for arm in (x + 0.8, y))
        studies = S.from_means(*first, *second, standardized=True)
    else:
        studies = S.from_correlations(stats.pearsonr(x, 0.8 * x + 0.6 * y, axis=-1).statistic, 4)
    assert stats.kstest(imf.pool(studies)(0.8), "uniform").pvalue > 0.001


def test_conflict_is_cochrans_q_for_normal_studies_in_any_form():
    y, se = np.array([0.1, 2.9, 1.2, 0.4]), np.array([1, 1, 0.5, 2])
    q = ((y - np.average(y, weights=se**-2)) ** 2 / se**2).sum()
    studies = S.from_estimates(y, se)
    boxes = [lambda theta, study=study: study(theta) for study in studies]
    for form in studies, boxes, studies.widen(0), S.from_estimates(y, se, df=np.inf):
        assert imf.fuse(form).conflict == pytest.approx(stats.chi2.sf(q, 3), rel=1e-6)


def enumerated(laws, observed):
    """The conditional p-value of Pearson's statistic, from every set of counts with this total."""
    tilt = optimize.brentq(lambda x: sum(law.mean() for law in laws(x)) - sum(observed), -9, 3)
    sets = itertools.product(range(sum(observed) + 1), repeat=len(observed))
    sets = np.array([observed, *(counts for counts in sets if sum(counts) == sum(observed))])
    pairs = list(zip(laws(tilt), sets.T, strict=True))
    chance = np.prod([law.pmf(counts) for law, counts in pairs], axis=0)
    q = sum((counts - law.mean()) ** 2 / law.var() for law, counts in pairs)
    return chance[1:][q[1:] >= q[0] - 1e-9].sum() / chance[1:].sum()


@pytest.mark.parametrize("a", [[0, 5, 1, 2], [1, 2, 1, 3], [4, 0, 0, 1], [2, 2, 0, 0]])
def test_conflict_among_counts_is_the_enumerated_one(a):
    n, c = np.array([12, 15, 12, 30]), np.array([4, 1, 3, 5])
    m = a + c
    cases = [
        (S.from_binomial(a, n), lambda x: [stats.binom(size, special.expit(x)) for size in n]),
        (S.from_poisson(a, n), lambda x: [stats.poisson(size * np.exp(x)) for size in n]),
        (S.from_rates(a, n, c, n), lambda x: [stats.binom(both, special.expit(x)) for both in m]),
        (
            S.from_tables(a, n, c, n),
            lambda x: list(map(stats.nchypergeom_fisher, 2 * n, n, m, [np.exp(x)] * 4)),
        ),
    ]
    for studies, laws in cases:
        p = enumerated(laws, a)
        error = np.sqrt(p * (1 - p) / (2000 if p > 0.1 else 20_000))
        assert imf.fuse(studies).conflict == pytest.approx(p, abs=4 * error + 1e-4)


def test_conflict_on_real_and_extreme_counts():
    def conflict(trials):
        return imf.pool(
            S.from_tables(trials.events1, trials.n1, trials.events2, trials.n2)
        ).conflict

    # The first value is from an independent sampler, which draws backward through convolutions.
    assert conflict(imf.datasets.catheters()) == pytest.approx(0.047, abs=0.01)
    assert conflict(imf.datasets.bcg()) < 1e-20
    assert imf.pool(S.from_binomial([0, 0, 0], [5, 9, 20])).conflict == 1
    assert imf.pool(S.from_tables([1] * 30 + [0] * 30, 1, [0] * 30 + [1] * 30, 1)).conflict == 1
    beside_a_registry = imf.pool(S.from_poisson([10**9, 9], [1e9, 4])).conflict
    assert beside_a_registry == pytest.approx(stats.poisson.sf(8, 4), abs=1e-3)


def test_pooled_differences_cover_when_one_arm_is_tiny():
    rng, n = np.random.default_rng(0), np.array([[[3]], [[18]]])
    mean = rng.normal(size=(2, 4000, 5)) / np.sqrt(n)
    sd = np.sqrt(rng.chisquare(n - 1, mean.shape) / (n - 1))
    missed = imf.pool(S.from_means(mean[0], sd[0], 3, mean[1], sd[1], 18))(0.0) <= 0.05
    assert missed.mean() < 0.05 + 3 * np.sqrt(0.05 * 0.95 / 4000)


def test_one_difference_pools_to_its_welch_test():
    arms = 5.2, 0.4, 3, 4.1, 2.3, 18
    welch = stats.ttest_ind_from_stats(*arms, equal_var=False)
    assert imf.pool(S.from_means(*arms))(0.0) == pytest.approx(welch.pvalue)
