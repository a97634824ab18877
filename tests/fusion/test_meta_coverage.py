"""A small simulation of each promise. `benchmarks/validity/heterogeneity.py` has the large ones."""

import numpy as np
import pytest
from scipy import special, stats

import imfuse as imf
from imfuse.fusion.methods.fits import NormalFit, robust_test
from imfuse.fusion.methods.random_mean import RandomMean, plausibility
from imfuse.fusion.numerics.variances import Layout

pytestmark = pytest.mark.slow
S, ONE_LARGE = imf.Studies, np.r_[0.03, np.linspace(0.2, 0.4, 7)]


def assert_covers(p, level=0.95):
    assert (np.array(p) <= 0.05).sum() <= stats.binom.isf(1e-3, len(p), 1 - level)


def at_zero(y, layout, contrast):
    """The contour at zero for each row of `y`, from one simulated null."""
    null, rows = RandomMean(draws=5000).nulls(layout, contrast[None, None])[0], np.arange(len(y))
    return plausibility(NormalFit(y, layout).profile(contrast).ratio(0.0 * rows, rows), null)


@pytest.mark.parametrize("tau", [0.05, 0.2, 1])
def test_the_mean_and_a_new_study(tau):
    rng = np.random.default_rng(0)
    y = rng.normal(size=(3000, 8)) * np.hypot(ONE_LARGE, tau)
    fit = imf.random_effects(S.from_estimates(y, ONE_LARGE))
    new = fit.prediction_interval()
    assert_covers(fit(0.0))
    assert (special.ndtr(new.upper / tau) - special.ndtr(new.lower / tau)).mean() > 0.94


@pytest.mark.parametrize("tau", [0, 0.2, 1])
def test_a_slope_that_hangs_on_one_large_study(tau):
    y = np.random.default_rng(0).normal(size=(3000, 8)) * np.hypot(ONE_LARGE, tau)
    layout = Layout(ONE_LARGE**2, np.c_[np.ones(8), np.arange(8) < 2], y[0], None)
    assert_covers(at_zero(y, layout, np.array([0.0, 1])))


def test_clusters_whose_slopes_vary():
    rng, cluster, x = np.random.default_rng(0), np.arange(24) // 4, np.tile([-3.0, -1, 1, 3], 6)
    se, (level, slope) = rng.uniform(0.1, 0.3, 24), rng.normal(0, 0.2, (2, 400, 6))[..., cluster]
    y = rng.normal(level + slope * x, se)
    layout, (mean, within) = Layout(se**2, np.c_[np.ones(24), x], y[0], cluster), np.eye(2)
    assert_covers(at_zero(y, layout, mean), 0.935)
    assert_covers([robust_test(NormalFit(row[None], layout), within[None]) for row in y], 0.935)


def test_tau_and_selection():
    rng, se, found = np.random.default_rng(0), np.geomspace(0.1, 0.5, 20), []
    for _ in range(250):
        y = rng.normal(0.1, np.hypot(se, 0.2), (60, 20))
        seen = rng.random(y.shape) < np.where(y > 1.96 * se, 1, 0.25)
        every, biased = (
            imf.random_effects(S.from_estimates(row, se), draws=499)
            for row in (y[0], y[seen.argmax(axis=0), range(20)])
        )
        allowed = biased.selection(4, favors="higher", step=1.96)
        found.append([every.heterogeneity()(0.2), allowed(0.1), biased(0.1)])
    spread, allowed, ignored = np.transpose(found)
    assert_covers(spread)
    assert_covers(allowed)
    assert (ignored > 0.05).mean() < 0.7


def test_sparse_tables_and_their_tau():
    rng, n, found = np.random.default_rng(0), np.linspace(50, 400, 8).astype(int), []
    for _ in range(250):
        total, ratio = 1 + rng.binomial(2 * n, 0.01), rng.lognormal(-0.7, 0.8, 8)
        a = stats.nchypergeom_fisher.rvs(2 * n, n, total, ratio, random_state=rng)
        fit = imf.random_effects(S.from_tables(a, n, total - a, n), draws=499)
        found.append([fit(np.exp(-0.7)), fit.heterogeneity()(0.8)])
    for p in np.transpose(found):
        assert_covers(p, 0.93)


def test_default_selection_covers_a_step_between_the_sign_and_significance():
    rng, se, found = np.random.default_rng(0), np.geomspace(0.1, 0.5, 200), []
    for _ in range(150):
        y = rng.normal(0.1, np.hypot(se, 0.2), (60, 200))
        seen = rng.random(y.shape) < np.where(y > se, 1, 0.25)
        studies = S.from_estimates(y[seen.argmax(axis=0), range(200)], se)
        found.append(imf.random_effects(studies, draws=499).selection(4, favors="higher")(0.1))
    assert_covers(np.array(found))
