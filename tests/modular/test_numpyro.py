"""NumPyro modules: right on hard models, usable by the other methods, and clear about mistakes."""

import json
import pickle
import subprocess
import sys

import jax.numpy as jnp
import library_models as cases
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from cut_models import assert_follows, assert_moments, normal_draws
from numpyro import sample
from numpyro.contrib.control_flow import scan
from scipy import stats

import imfuse as imf
from imfuse.modular.density.draws import Draws
from imfuse.modular.module import specs_of
from imfuse.modular.sampling import hamiltonian
from imfuse.modular.sampling.hamiltonian import Flow, Point

slow = pytest.mark.slow


def cut(case, **options):
    model, upstream, data = case
    return imf.cut(upstream, imf.Module.from_numpyro(model, **data), rng=1, **options)


def test_centered_schools_are_right_for_any_workers_and_leave_the_precision_alone():
    model, upstream, data = cases.schools(2000)
    names = list("ABCDEFGH")
    shuffled = pd.DataFrame(upstream["bias"], columns=[f"bias[{n}]" for n in names]).iloc[:, ::-1]
    y = pd.Series(data["y"], dtype="Float64", copy=True)
    labels = {"bias": names, "theta": names}
    module = imf.Module.from_numpyro(model, y=y, se=data["se"], labels=labels)
    y += 100
    post = imf.cut(shuffled, module, rng=1)
    cases.assert_groups(post, upstream["bias"], data["y"], data["se"])
    assert np.array_equal(imf.cut(shuffled, module, rng=1, n_jobs=2)["theta"], post["theta"])
    assert "theta[H]" in pickle.loads(pickle.dumps(post)).summary().index
    assert jnp.ones(1).dtype == np.float32


@slow
@pytest.mark.parametrize("case", [cases.schools(4000, centered=False), cases.many_groups(1000)])
def test_hierarchies_match_quadrature(case):
    cases.assert_groups(cut(case), case[1]["bias"], case[2]["y"], case[2]["se"])


@slow
@pytest.mark.parametrize("case", [cases.theoph, cases.horseshoe])
def test_nonlinear_and_sparse_models_match_long_runs_of_nuts(case):
    known = json.loads((cases.REFERENCE / "nuts.json").read_text())[case.__name__]
    (model, upstream, data), mean, sd = case(4), np.array(known["mean"]), np.array(known["sd"])
    tables = {name: pd.DataFrame(array) for name, array in upstream.items()}  # rows are no chains
    draws = cases.checked(dict(cut((model, tables, data))))
    cases.assert_conditional(draws, mean, sd, slack=(4 * known["least_ess"]) ** -0.5)


@slow
def test_sleepstudy_with_lkj():
    post = cut(cases.sleepstudy(1000))
    cases.assert_sleepstudy(post, post["root"][:, 1, 0])


@slow
def test_constraints_and_scans_as_a_first_module():
    def model():
        sample("shares", dist.Dirichlet(np.array([2.0, 3, 5])))
        sample("pair", dist.ImproperUniform(dist.constraints.ordered_vector, (), (2,)))
        scan(lambda x, _: (sample("walk", dist.Normal(x, 1)), None), 0.0, None, length=4)

    def ordered():
        with numpyro.handlers.trace() as sites:
            model()
        numpyro.factor("normal", -(sites["pair"]["value"] ** 2).sum() / 2)

    after = imf.Module({"x": lambda walk: stats.norm(walk[..., -1:].squeeze(), 1)})
    post = imf.cut(imf.Module.from_numpyro(ordered), after, rng=1)
    assert_follows(post["shares"][:, 0], stats.beta(2, 8))
    assert_moments(post["pair"], np.array([-1, 1]) / np.pi**0.5, (1 - 1 / np.pi) ** 0.5)
    assert_moments(np.c_[post["walk"], post["x"]], 0, np.arange(1, 6) ** 0.5)


def unit_normal():
    sample("y1", dist.Normal(sample("t", dist.Normal(0, 1)), 1), obs=0.0)


def biased(t):
    sample("y2", dist.Normal(t + sample("b", dist.Normal(0, 1)), 1), obs=3.0)


@slow
def test_other_methods_match_closed_forms():
    first, second = imf.Module.from_numpyro(unit_normal), imf.Module.from_numpyro(biased)
    assert_moments(imf.joint(first, second, rng=1)["t"], 0.6, 0.4**0.5)
    half = imf.semi_modular(first, second, eta=[0, 0.5], rng=1)[0.5]
    assert_moments(half["t"], 3 / 7, (3 / 7) ** 0.5)
    assert_moments(imf.plug_in(first, second, rng=1)["b"], 1.5, 0.5**0.5)
    post = imf.laplace_cut(normal_draws(), second, rng=1)
    assert_moments(post["b"], (3 - post["t"]) / 2, 0.5**0.5)
    assert abs(imf.joint(normal_draws(), second, rng=1)["t"].mean() - 1) < 0.1


@slow
def test_separate_modes_are_refused():
    def model(t):
        sample("y", dist.Normal(sample("root", dist.Normal(t, 0.5)) ** 2, 0.1), obs=4.0)

    with pytest.raises(imf.ConvergenceError, match="separate modes"):
        imf.cut(normal_draws(1000), imf.Module.from_numpyro(model), rng=1)


@pytest.mark.parametrize(
    "method", [imf.should_cut, imf.two_step, imf.posterior_bootstrap, imf.feedback]
)
def test_methods_that_cannot_take_the_module_say_why(method):
    y = np.random.default_rng(0).normal(size=40)
    first = imf.Module({"t": stats.norm()}, lambda t: stats.norm.logpdf(y, t))
    with pytest.raises(ValueError, match=f"{method.__name__} needs .* Use cut"):
        method(first, imf.Module.from_numpyro(biased))


def test_unbiased_cut_says_why_not():
    with pytest.raises(ValueError, match="unbiased_cut needs"):
        imf.unbiased_cut(normal_draws(), imf.Module.from_numpyro(biased), "b")


def regression(x, y, rows=slice(None)):
    sample("y", dist.Normal(sample("b", dist.Normal()) * x[rows], 1), obs=y)


@pytest.mark.parametrize(
    ("upstream", "data", "message"),
    [
        ({"X": (5,)}, {}, "takes 'x', but no .* 'X'"),
        ({"x": (4,)}, {}, r"'x': \(4,\)"),
        ({"x": (5, 1)}, {}, r"(?s)'y' has shape \(5,\).*'x': \(5, 1\)"),
        ({"x": (4,)}, {"rows": np.arange(5)}, r"(?s)out of bounds.*'x': \(4,\)"),
        ({"x": (5,), "y": (5,)}, {}, "'y' is defined both"),
    ],
)
def test_an_upstream_name_or_shape_that_does_not_match_is_named(upstream, data, message):
    rng = np.random.default_rng(0)
    draws = {name: rng.normal(size=(1000, *shape)) for name, shape in upstream.items()}
    with pytest.raises(ValueError, match=message):
        imf.cut(draws, imf.Module.from_numpyro(regression, y=np.ones(5), **data))


@pytest.mark.parametrize(("method", "size"), [(imf.cut, 1000), (imf.joint, 100)])
def test_too_many_parameters_are_refused(method, size):
    module = imf.Module.from_numpyro(lambda: sample("u", dist.Normal().expand([size + 1])))
    with pytest.raises(ValueError, match=f"over the limit of {size:,}"):
        method(module)


def test_an_effect_that_is_lost_in_rounding_has_no_density():
    model, upstream, data = cases.schools(2)
    (spec,) = specs_of([imf.Module.from_numpyro(model, **data)], "")
    z = np.ones((2, 10))
    z[:, 1] = -10, -50  # the log of tau
    log_prior = spec.bind(Draws(upstream)).at(z, upstream, standardized=True).log_prior
    exact = stats.halfcauchy(0, 5).logpdf(np.exp(-10)) - 10
    assert log_prior[0] == pytest.approx(exact + 9 * stats.norm.logpdf(1))  # mu and the effects
    assert np.isnan(log_prior[1])


@slow
def test_the_tail_probe_catches_chains_that_cannot_reach_a_small_scale(monkeypatch):
    move, pilot = Flow.move, hamiltonian.pilot

    def barred(flow, point, rng):  # log tau may not cross -1.5, where 4% of its mass begins
        end, gone, loss = move(flow, point, rng)
        crossed = (point.x[:, 1] < -1.5) != (end.x[:, 1] < -1.5)
        parts = (np.where(crossed, a.T, b.T).T for a, b in zip(point, end, strict=True))
        return Point(*parts), gone, loss

    def above(*args, **options):
        flow, x = pilot(*args, **options)
        x[:, 1] = np.maximum(x[:, 1], -1)
        monkeypatch.setattr(Flow, "move", barred)
        return flow, x

    monkeypatch.setattr(hamiltonian, "pilot", above)
    with pytest.raises(imf.ConvergenceError, match="tau least of all .memory 1.00"):
        cut(cases.schools(1000, centered=False), max_steps=60)


def test_a_discrete_latent_variable_is_named():
    with pytest.raises(ValueError, match="'count' is a discrete latent"):
        imf.cut(imf.Module.from_numpyro(lambda: sample("count", dist.Poisson(3.0))))


def test_without_the_extras_the_package_works_and_says_what_to_install():
    code = """
import sys
sys.modules.update(jax=None, numpyro=None, pymc=None, pytensor=None)
import imfuse as imf
for factory in (imf.Module.from_numpyro, imf.Module.from_pymc):
    try:
        factory(None)
    except ImportError as error:
        print(error)"""
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert "pip install numpyro jax" in printed and "pip install pymc jax" in printed
