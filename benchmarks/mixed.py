"""Formula mixed models beside BlackJAX and NumPyro, at ten times the size, and of several kinds."""

import time
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import imfuse as imf
from benchmarks.harness import Race, Timing, cpu_seconds, measure, timed
from tests.mixed_models import CASES, by_group, coordinates, errors, known_moments

QUIET = {"rng": 1, "progress": False}
WORK = {
    "epil": ("Poisson mixed model of 59 patients' seizures", 4000),
    "sleep": ("Correlated slopes for 18 subjects of a sleep study", 4000),
    "radon": ("85 uneven groups with a small sd", 4000),
    "logit": ("Logistic mixed model, 500 groups of 10", 1000),
}
LOOPED = 6  # fits, from which the loop's time is extrapolated


def by_hand(name, data):
    """A function of a position and a draw, giving the log density and `coordinates`; and a start.

    Effects are centered where the groups' data determine them well, and otherwise not.
    """
    import jax.numpy as jnp
    from jax.nn import softplus

    g, groups = pd.factorize(data.g)[0], data.g.nunique()

    def half_normal(log_sd, scale):
        return jnp.sum(log_sd - jnp.exp(2 * log_sd) / (2 * scale**2))

    def normal(residual, log_sd):
        return -jnp.sum(residual**2) / (2 * jnp.exp(2 * log_sd)) - residual.size * log_sd

    def epil(at, x):
        coef, log_sd, eta = at[:3], at[3], at[4:]
        u = eta - coef[0] - coef[1] * treated - coef[2] * x
        prior = normal(coef / np.array([5, 2, 2]), 0.0) + half_normal(log_sd, 1) + normal(u, log_sd)
        return prior + jnp.sum(y * eta[g] - jnp.exp(eta[g])), jnp.r_[at[:4], u[:3]]

    def sleep(at, x):
        coef, log_sd, rho, own = at[:2], at[2:4], jnp.tanh(at[4]), at[6:].reshape(2, groups)
        u = own - coef[:, None]
        v, rest = u / jnp.exp(log_sd)[:, None], jnp.log1p(-(rho**2))
        prior = normal((coef - np.array([250, 0])) / np.array([100, 50]), 0.0) + 2 * rest
        prior += half_normal(log_sd, np.array([50, 20])) + half_normal(at[5], 50)
        prior += normal(v[0], 0.0) + normal(v[1] - rho * v[0], rest / 2) - groups * log_sd.sum()
        return prior + normal(y - own[0, g] - own[1, g] * x, at[5]), jnp.r_[at[:6], u[0, :3]]

    def spread_out(at, x):
        coef, log_sd, v = at[:3], at[3], at[-groups:]
        u = jnp.exp(log_sd) * v
        eta = coef[0] + coef[1] * w + (coef[2] * x + u)[g]
        total = half_normal(log_sd, 1) + normal(v, 0.0)
        if name == "radon":
            total += normal(coef / 10, 0.0) + half_normal(at[4], 2) + normal(y - eta, at[4])
        else:
            total += normal(coef / 2.5, 0.0) + jnp.sum(y * eta - softplus(eta))
        return total, jnp.r_[at[:-groups], u[:3]]

    y = data[{"epil": "seizures", "sleep": "Reaction"}.get(name, "y")].to_numpy(np.float32)
    if name == "epil":
        treated = (data.groupby("g").treatment.first() == "progabide").to_numpy()
        return epil, jnp.ones(4 + groups)
    if name == "sleep":
        return sleep, jnp.array([250.0, 10, 3, 2, 0, 3] + [250] * groups + [10] * groups)
    w = data.w.to_numpy(np.float32)
    return spread_out, jnp.zeros(4 + (name == "radon") + groups)


def warm_nuts(model, start, x, moments):
    """NUTS adapted once and vmapped, stopped free of charge when its draws are first right."""
    import blackjax
    import jax

    @jax.jit
    def pilot(key):
        def density(at):
            return model(at, x.mean(axis=0))[0]

        warmup = blackjax.window_adaptation(blackjax.nuts, density)
        (_, tuning), history = warmup.run(key, start, num_steps=600)
        return history.state.position[300:], tuning

    @jax.jit
    @partial(jax.vmap, in_axes=(0, 0, 0, None))
    def step(key, at, x, tuning):
        nuts = blackjax.nuts(lambda point: model(point, x)[0], **tuning)
        at = nuts.step(key, nuts.init(at))[0].position
        return at, model(at, x)[1]

    key = jax.random.key(1)
    pilot = pilot.lower(key).compile()
    began = time.process_time()
    visited, tuning = jax.block_until_ready(pilot(key))
    seconds, at = time.process_time() - began, visited[np.arange(len(x)) % len(visited)]
    keys = jax.random.split(key, (200, len(x)))
    step = step.lower(keys[0], at, x, tuning).compile()
    for count, own in enumerate(keys, 1):
        began = time.process_time()
        at, columns = jax.block_until_ready(step(own, at, x, tuning))
        seconds += time.process_time() - began
        if (worst := errors(np.asarray(columns, float), *moments).max()) < 4:
            return seconds, count, worst
    raise AssertionError("NUTS never passed the check.")


def numpyro_loop(model, start, x, moments):
    """The time for a precompiled fit to each draw, from a few; and those few's largest z score."""
    import jax
    from numpyro.infer import MCMC, NUTS

    @jax.jit
    def fit(key, x):
        nuts = NUTS(potential_fn=lambda at: -model(at, x)[0])
        run = MCMC(nuts, num_warmup=200, num_samples=1, progress_bar=False)
        run.run(key, init_params=start)
        return model(run.get_samples()[0], x)[1]

    keys = jax.random.split(jax.random.key(1), LOOPED)
    fit = fit.lower(keys[0], x[0]).compile()
    began = time.process_time()
    draws = np.array([fit(key, row) for key, row in zip(keys, x, strict=False)])
    seconds, (mean, sd, _) = time.process_time() - began, moments
    return seconds * len(x) / LOOPED, abs((draws - mean[:LOOPED]) / sd[:LOOPED]).max()


def races():
    imf.cut(*CASES["epil"]()[:2], **QUIET)  # loads the libraries
    for name, (work, count) in WORK.items():
        upstream, module, data = CASES[name]()
        x, moments = upstream["x"], known_moments(name)
        x = (pd.concat if isinstance(x, pd.DataFrame) else np.concatenate)([x] * (count // len(x)))
        x = x.reset_index(drop=True) if isinstance(x, pd.DataFrame) else x
        times, ours = [], 0
        for seed in range(3):  # since a seed decides how many rounds are run
            seconds, post = timed(partial(imf.cut, {"x": x}, module, rng=seed, progress=False))
            times.append(seconds)
            ours = max(ours, errors(coordinates(post, name), *moments).max())
        peer = (*by_hand(name, data), np.asarray(x, np.float32), moments)
        (warm, steps, theirs), (looped, furthest) = warm_nuts(*peer), numpyro_loop(*peer)
        assert ours < 4 and furthest < 6
        work, seconds = f"{work}, given {count:,} draws", float(np.median(times))
        agreement = "each draw's conditional moments are met within {:.1f} standard errors".format
        nuts = f"BlackJAX NUTS, adapted once and vmapped, {steps} steps, after compiling"
        yield Race(work, nuts, seconds, warm, agreement(max(ours, theirs)))
        loop = f"a loop of compiled NumPyro fits, extrapolated from {LOOPED}"
        yield Race(work, loop, seconds, looped, agreement(ours))


def clinics(groups, each, family, bars="(1 | g)", draws=1000):
    """A cut of simulated patients in uneven clinics, each with an uncertain exposure.

    The clinics lie in districts of about eight, and every patient sees one of 20 raters.
    """
    rng, n = np.random.default_rng(2), groups * each
    g = np.r_[np.arange(groups), rng.integers(groups, size=n - groups)]
    data = pd.DataFrame({"g": g, "district": g // 8, "rater": rng.integers(20, size=n)})
    data["age"], exposure = rng.normal(size=n), rng.normal(size=groups)
    eta = rng.normal(0.4 * exposure, 0.6)[g] + 0.3 * data.age
    for name in ("district", "rater"):
        eta += (name in bars) * rng.normal(0, 0.4, data[name].max() + 1)[data[name]]
    data["y"] = {
        "gaussian": rng.normal(eta),
        "binomial": rng.binomial(1, expit(eta)),
        "poisson": rng.poisson(np.exp(eta)),
        "negative_binomial": rng.poisson(rng.gamma(2, np.exp(eta) / 2)),
    }[family]
    module = imf.Module.glm(" + ".join(["y ~ age + x", *[bars] * bool(bars)]), data, family=family)
    upstream = by_group(rng.normal(exposure, 0.3, (draws, groups)))
    return partial(imf.cut, upstream, module, **QUIET)


def scaling():
    clinics(10, 10, "gaussian")()  # loads the libraries
    sizes = [(100, 10, 1000), (100, 100, 1000), (1000, 10, 1000), (100, 10, 10_000)]
    for family in ("gaussian", "binomial"):
        for groups, each, draws in sizes:
            size = f"{groups:,} groups of about {each}; {draws:,} draws"
            yield measure(
                f"cut, {family} mixed model", size, clinics(groups, each, family, draws=draws)
            )


def imputed(groups, each):
    """A cut of a mixed model on 20 simulated tables, which each fill in a fifth of the ages."""
    rng, n = np.random.default_rng(3), groups * each
    data = pd.DataFrame({"g": rng.permutation(n) % groups, "age": rng.normal(size=n)})
    data["y"] = rng.normal(rng.normal(0, 0.6, groups)[data.g] + 0.3 * data.age)
    data["age"] = data.age.mask(rng.random(n) < 0.2)
    tables = [data.fillna({"age": pd.Series(rng.normal(size=n))}) for _ in range(20)]
    return partial(imf.cut, tables, imf.Module.glm("y ~ age + (1 | g)", data), draws=1000, **QUIET)


def timings():
    def fitted(groups, each):
        return clinics(groups, each, "gaussian", "(1 + age | g)")()

    cuts = {
        "Gaussian, correlated slopes": ("gaussian", "(1 + age | g)"),
        "Poisson, nested effects": ("poisson", "(1 | district/g)"),
        "logit, crossed effects": ("binomial", "(1 | g) + (1 | rater)"),
        "negative binomial with its dispersion": ("negative_binomial", ""),
        "the same, with group effects": ("negative_binomial", "(1 | g)"),
    }
    cases = {
        f"Module.glm, {name}, 1,000 draws": partial(clinics, family=family, bars=bars)
        for name, (family, bars) in cuts.items()
    }
    cases["cut of 20 imputed tables, mixed model, 1,000 draws"] = imputed
    cases["predictive_check of a mixed model"] = lambda *size: partial(
        fitted(*size).predictive_check, rng=1
    )
    cases["table of a mixed model"] = lambda *size: partial(imf.table, fitted(*size))
    imf.table(fitted(10, 10))  # loads the libraries
    for name, case in cases.items():
        small, large = (cpu_seconds(case(*size), budget=0.3) for size in [(24, 8), (200, 20)])
        yield Timing(name, "192 rows, 24 groups", small, "4,000 rows, 200 groups", large)
