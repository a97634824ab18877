"""NumPyro models for tests and benchmarks, each with its upstream draws and its data.

Theoph is from R's datasets (Boeckmann, Sheiner and Beal, 1994), sleepstudy from lme4 (Belenky et
al., 2003), and the eight schools from Rubin (1981). The other data and all upstream draws are
simulated.
"""

from pathlib import Path

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
from numpyro import deterministic, sample
from numpyro.handlers import reparam
from numpyro.infer.reparam import LocScaleReparam, TransformReparam
from scipy.special import softmax

REFERENCE = Path(__file__).parent / "reference"
EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


def noisy(center, sd, size):
    return center + np.random.default_rng(0).normal(0, sd, (size, *np.shape(center)))


def groups(bias, y, se, centered=True):
    mu, tau = sample("mu", dist.Normal(0, 5)), sample("tau", dist.HalfCauchy(5))
    if centered:
        theta = sample("theta", dist.Normal(mu, tau).expand([len(y)]))
    else:
        theta = deterministic("theta", mu + tau * sample("z", dist.Normal().expand([len(y)])))
    sample("y", dist.Normal(theta + bias, se), obs=y)


def schools(size, centered=True):
    data = {"y": EFFECTS, "se": ERRORS, "centered": centered}
    return groups, {"bias": noisy(np.zeros(8), 5, size)}, data


def many_groups(size, count=620, tau=0.5):
    rng = np.random.default_rng(1)
    se = rng.lognormal(-0.7, 0.5, count)
    y = 1 + rng.normal(0, np.hypot(tau, se))
    return groups, {"bias": noisy(np.zeros(count), 0.1, size)}, {"y": y, "se": se}


def theoph(size):
    """One compartment with first-order absorption, when each dose is known to about 10%."""

    def model(log_dose, subject, time, conc):
        mu = sample("mu", dist.Normal(np.log([1.5, 0.08, 0.5]), 0.5))
        omega = sample("omega", dist.HalfNormal(0.5).expand([3]))
        sigma = sample("sigma", dist.HalfNormal(1))
        ka, ke, volume = sample("own", dist.LogNormal(mu, omega).expand([12, 3]))[subject].T
        curve = ka / (ka - ke) * (jnp.exp(-ke * time) - jnp.exp(-ka * time))
        sample("conc", dist.Normal(jnp.exp(log_dose)[subject] / volume * curve, sigma), obs=conc)

    table = pd.read_csv(REFERENCE / "theoph.csv")
    doses = np.log(table.groupby("Subject").Dose.first().to_numpy())
    data = {"subject": table.Subject - 1, "time": table.Time, "conc": table.conc}
    return model, {"log_dose": noisy(doses, 0.1, size)}, {n: np.array(v) for n, v in data.items()}


def theoph_for_nuts(model):
    """The elimination rates non-centered, without which NUTS misses the tail of their spread."""
    logged = reparam(model, {"own": TransformReparam()})
    return reparam(logged, {"own_base": LocScaleReparam(np.array([1.0, 0, 1]))})


def horseshoe(size):
    """A sparse regression on 20 predictors, with an uncertain offset."""

    def model(offset, x, y):
        tau, sigma = sample("tau", dist.HalfCauchy(0.1)), sample("sigma", dist.HalfNormal(2))
        local = sample("local", dist.HalfCauchy(1).expand([20]))
        beta = sample("beta", dist.Normal(0, tau * local))
        sample("y", dist.Normal(offset + x @ beta, sigma), obs=y)

    rng = np.random.default_rng(2)
    x = rng.normal(size=(100, 20))
    y = x[:, :3] @ [2, -1, 0.4] + rng.normal(size=100)
    return model, {"offset": noisy(np.zeros(100), 0.3, size)}, {"x": x, "y": y}


def sleepstudy(size, centered=False):
    """Correlated intercepts and slopes, when each day is known to within an sd of 0.3."""

    def model(days, subject, y):
        beta = sample("beta", dist.Normal(np.array([250, 0]), np.array([100, 50])))
        sd = sample("sd", dist.HalfNormal(np.array([50, 20])))
        sigma = sample("sigma", dist.HalfNormal(50))
        root = sd[:, None] * sample("root", dist.LKJCholesky(2, 2))
        if centered:
            u = sample("u", dist.MultivariateNormal(0, scale_tril=root).expand([18]))
        else:
            u = deterministic("u", sample("z", dist.Normal().expand([18, 2])) @ root.T)
        level, slope = (beta + u)[subject].T
        sample("y", dist.Normal(level + slope * days, sigma), obs=y)

    table = pd.read_csv(REFERENCE / "sleepstudy.csv")
    data = {"subject": pd.factorize(table.Subject)[0], "y": table.Reaction.to_numpy()}
    return model, {"days": noisy(table.Days.to_numpy(), 0.3, size)}, data


def counts(size, effects=37):
    """Counts with an effect each, and a covariate known only through draws."""

    def model(x, y):
        a, b = sample("a", dist.Normal(0, 2)), sample("b", dist.Normal(0, 2))
        s, u = sample("s", dist.HalfNormal()), sample("u", dist.Normal().expand([effects]))
        sample("y", dist.Poisson(jnp.exp(a + b * x + s * u)), obs=y)

    rng = np.random.default_rng(0)
    x = rng.normal(size=effects)
    y = rng.poisson(np.exp(0.3 + 0.5 * x + 0.4 * rng.normal(size=effects)))
    return model, {"x": x + 0.3 * rng.normal(size=(size, effects))}, {"y": y}


def checked(draws):
    """Every parameter of Theoph or the horseshoe as a column, the positive ones as logs."""
    plain = [draws[name] for name in ("mu", "beta") if name in draws]
    logs = [np.log(draws[n]) for n in ("sigma", "omega", "own", "tau", "local") if n in draws]
    return np.hstack([np.reshape(part, (len(part), -1)) for part in plain + logs])


def assert_conditional(draws, mean, sd, slack=0.0):
    """Draws follow their own upstream draws' moments: in level, in spread and in slope.

    `slack` is the error of the reference, in sds. Chains take its rows in turn.
    """
    rows = np.arange(len(draws)) * len(mean) // len(draws)
    z = (draws - mean[rows]) / sd[rows]
    lead = ((mean - mean.mean(axis=0)) / sd)[rows]
    slope = z * lead / lead.std(axis=0)
    for score, allowed in [(z, slack), (z * z - 1, 2 * slack), (slope, slack)]:
        excess = abs(score.mean(axis=0)) - allowed
        assert (excess * len(z) ** 0.5 / score.std(axis=0)).max() < 4


def assert_groups(post, bias, y, se):
    """Against quadrature over tau, given which mu and the effects are normal."""
    log_tau = np.linspace(-12, 6, 361) if len(y) < 100 else np.linspace(-9, 1, 801)
    y, prior = y - bias, np.exp(2 * log_tau)
    weight = 1 / (prior[:, None] + se**2)
    variance = 1 / (1 / 25 + weight.sum(axis=1))
    mu = variance * (y @ weight.T)
    log_p = (np.log(variance) + np.log(weight).sum(1) + mu**2 / variance - y**2 @ weight.T) / 2
    mass = softmax(log_p + log_tau - np.log1p(prior / 25), axis=1)
    moments = [(log_tau, 0), (mu, variance)]
    for j in range(3):
        pooled = weight[:, j] * se[j] ** 2
        own = (1 - pooled) * se[j] ** 2 + pooled**2 * variance
        moments.append((pooled * mu + (1 - pooled) * y[:, j, None], own))
    mean = np.column_stack([(mass * m).sum(axis=1) for m, _ in moments])
    square = np.column_stack([(mass * (m * m + v)).sum(axis=1) for m, v in moments])
    draws = np.c_[np.log(post["tau"]), post["mu"], post["theta"][:, :3]]
    assert_conditional(draws, mean, np.sqrt(square - mean**2))


def assert_sleepstudy(post, correlation):
    """Against quadrature and importance sampling, for each of 1,000 upstream draws."""
    known = np.load(REFERENCE / "sleepstudy.npz")
    spreads = np.c_[np.log(post["sd"]), np.arctanh(correlation), np.log(post["sigma"])]
    draws = np.c_[post["beta"], spreads, post["u"][:, :3, 0]]
    assert_conditional(draws, known["mean"], known["sd"], slack=0.005)
