"""What a posterior reports, and that it is the same however it was computed."""

import cloudpickle
import joblib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from cut_models import BIASED, biased_modules, hpv_draws, hpv_modules, normal_draws
from scipy import signal, stats

import imfuse as imf

HOSTILE = ["<script>", "$10,000-$14,999", "_x", r"$\bad{$", "é"]


@pytest.fixture(scope="module")
def post():
    return imf.cut(*biased_modules(), rng=1)


def test_summary_describes_the_draws(post):
    row, draws = post.summary(level=0.8).loc["theta2"], post["theta2"]
    expected = [
        draws.mean(),
        draws.std(ddof=1),
        *np.quantile(draws, [0.1, 0.5, 0.9]),
        stats.sem(draws),
        4000,
    ]
    assert row.tolist() == pytest.approx(expected)
    assert post.diagnostics["converged"].all() and list(post.diagnostics.index) == list(post)
    with pytest.raises(KeyError, match="'theta1', 'theta2'"):
        post["theta"]
    with pytest.raises(ValueError, match="not in the posterior"):
        post.summary("theta1[0]")
    with pytest.raises(AttributeError, match="immutable"):
        post.method = "joint"


def test_variance_decomposition(post):
    for fit, eta in [(post, "eta0"), (imf.joint(*biased_modules(), rng=1), "eta1")]:
        row, within = fit.variance_decomposition().loc["theta2"], BIASED["plugin_sd2"] ** 2
        assert row["within"] == pytest.approx(within, rel=4 * np.sqrt(2 / 4000))
        assert row["share"] == pytest.approx(1 - within / BIASED[eta]["sd2"] ** 2, abs=0.05)


def test_a_result_pickles_and_can_be_a_first_stage(post):
    copy = cloudpickle.loads(cloudpickle.dumps(post))
    pd.testing.assert_frame_equal(copy.variance_decomposition(), post.variance_decomposition())
    total = imf.Module(derived={"total": lambda theta1, theta2: theta1 + theta2})
    for first in (post, dict(post), post.to_frame(), post.to_datatree()):
        assert np.array_equal(imf.cut(first, total)["total"], post["theta1"] + post["theta2"])


def test_reuse_is_remembered_down_a_chain():
    imputed = imf.cut(normal_draws(20), imf.Module(derived={"u": lambda t: 2 * t}))
    table = imf.cut(imputed, imf.Module(derived={"w": lambda u: u + 1})).summary()
    assert table.loc["w", "mcse"] == pytest.approx(2 * stats.sem(normal_draws(20)["t"]))
    assert "20 first-stage draws were reused" in repr(imputed)


def test_labels_stay_text():
    module = imf.Module({"x": stats.norm(np.zeros(5))}, labels={"x": HOSTILE})
    post = imf.cut(module, draws=200, rng=1)
    assert "<script>" not in post._repr_html_() and "x[é]" in repr(post)
    for ax in (
        post.plot(),
        post.plot(ax=plt.subplots()[1]),
        imf.plot_posteriors({"$a$$": post}, r"x[$\bad{$]"),
    ):
        ax.figure.canvas.draw()
    assert post.to_datatree()["posterior"]["x_dim_0"].to_numpy().tolist() == HOSTILE


def test_a_long_derived_vector_is_kept_but_not_printed():
    post = imf.cut(
        normal_draws(1000),
        imf.Module({"x": stats.norm()}, derived={"v": lambda t: t * np.ones(500)}),
    )
    assert list(post.summary().index) == ["t", "x"] and len(post.summary("v")) == 500
    assert "Not shown: 'v'" in repr(post)


def test_explorers_redraw(post):
    path = imf.semi_modular(*biased_modules(), eta=[0, 1], draws=500, rng=1)
    for widget, name, value in [
        (post.explore(), "parameter", "theta1"),
        (path.explore(), "eta", 1.0),
    ]:
        before = bytes(widget.picture.value)
        widget.controls[name].value = value
        assert bytes(widget.picture.value) != before
    assert "theta2" in path.plot().get_ylabel() and "eta" in path._repr_html_()


def test_predictive_check_against_a_closed_form(post):
    y, exact = pd.Series(BIASED["y1"], list("abcd")), BIASED["eta0"]

    def simulate(rng, theta1):
        return rng.normal(theta1, 1, 4)

    table = post.predictive_check(simulate, y, rng=1).summary()
    assert list(table.index) == list("abcd")
    assert table["p"].to_numpy() == pytest.approx(
        stats.norm.sf(y, exact["m1"], np.hypot(1, exact["sd1"])), abs=0.032
    )
    p = post.predictive_check(simulate, y, np.mean, rng=1).summary().loc["mean", "p"]
    assert p == pytest.approx(
        stats.norm.sf(y.mean(), exact["m1"], np.hypot(0.5, exact["sd1"])), abs=0.032
    )
    with pytest.raises(ValueError, match="shape of observed"):
        post.predictive_check(simulate, y[:3])


def test_workers_do_not_change_the_result():
    sampler = imf.Module(sample=lambda rng, b: {"c": rng.normal(b)})
    skewed = imf.Module({"s": stats.gamma(1)}, lambda s, c: -s * c * c)

    def fit(n_jobs):
        return imf.cut(
            hpv_draws(1000), hpv_modules()[1], sampler, skewed, rng=3, n_jobs=n_jobs
        ).to_frame()

    with joblib.parallel_config(backend="loky"):
        pd.testing.assert_frame_equal(fit(2), fit(1), check_exact=True)


@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_units_do_not_matter(unit):
    y = np.array([1.2, 0.4, 2.2, 1.9, 0.7, 1.4]) * unit + 1e3 * unit
    module = imf.Module(
        {"m": imf.flat(), "s": imf.flat(lower=0)},
        lambda m, s: stats.norm.logpdf(y, m, s) - np.log(s) / 6,
    )
    draws = imf.cut(module, rng=1)["m"]
    assert stats.kstest(draws, stats.t(5, y.mean(), stats.sem(y)).cdf).pvalue > 1e-4


def test_an_option_given_by_position_is_explained(post):
    for call in (lambda: post.summary(0.9), lambda: post.plot(plt.figure().gca())):
        with pytest.raises(ValueError, match="by keyword"):
            call()
    assert "Monte Carlo" in post.guarantee


def test_thousands_of_elements_do_not_swamp_a_result():
    rng, names = np.random.default_rng(0), [f"school {i}" for i in range(2000)]
    centers = rng.permutation(2000)
    module = imf.Module(
        sample=lambda rng: {"b": rng.normal(), "u": rng.normal(centers, 0.01)}, labels={"u": names}
    )
    post = imf.cut(module, draws=50, rng=1)
    assert "Not shown: 'u'" in repr(post) and "school" not in repr(post)
    assert post.plot().get_xlabel() == "b" and len(post.summary()) == 2001
    assert post.plot("u").get_yticklabels()[0].get_text() == f"u: school {centers.argmin()}"
    some = post.to_frame([f"u[{name}]" for name in names[::-20]])
    assert np.array_equal(some, post["u"][:, ::-20])
    assert imf.table(post).notes[-1] == "Not shown: 'u'."
    assert np.array_equal(post["u[school 7]"], post["u"][:, 7])


def rows_of(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def test_each_column_of_a_long_quantity_is_sorted_by_itself():
    centers = np.random.default_rng(0).normal(size=(70, 2))
    module = imf.Module(sample=lambda: {"b": 0.0, "u": centers, "v": centers[:, 0]})
    post = imf.cut(module, draws=2)
    drawn = post.plot(["b", "u"]).lines[0].get_xdata()
    assert np.array_equal(drawn, [0, *np.sort(centers.T).ravel()])
    assert rows_of(post.plot(["b", "v"])) == ["b", *(f"v[{i}]" for i in range(70))]


def test_the_last_module_is_not_crowded_out_by_areas():
    air = {"air": pd.DataFrame(np.random.default_rng(0).normal(size=(2, 60)))}
    post = imf.cut(air, imf.Module(derived={"coef": lambda air: air[:12]}), draws=2)
    assert "coef[11]" in repr(post) and "Not shown: 'air'." in repr(post)


def test_group_effects_are_shown_only_by_name():
    data = pd.DataFrame({"y": np.random.default_rng(0).normal(size=24), "g": np.arange(24) % 8})
    post = imf.cut(imf.Module.glm("y ~ (1 | g)", data), draws=10, rng=1)
    assert "g_effects[" not in repr(post) and len(rows_of(post.plot("g_effects"))) == 8
    titles = [ax.get_xlabel() for ax in post.plot().figure.axes]
    assert titles == ["Intercept", "scale", "g_sd: Intercept"]
    with pytest.raises(ValueError, match="a list or a dict"):
        imf.plot_posteriors([post, post.summary()], "scale")


@pytest.mark.parametrize("count", [50, 500])
def test_mcse_of_an_autoregressive_chain(count):
    noise = np.random.default_rng(0).normal(size=(count + 50, 300))
    chains = {"sticky": signal.lfilter([1], [1, -0.5], noise, axis=0)[50:]}
    post = imf.cut(chains, imf.Module(sample=lambda: {"c": 0.0}), draws=count)
    assert post.summary("sticky")["mcse"].mean() == pytest.approx(2 / np.sqrt(count), rel=0.1)
