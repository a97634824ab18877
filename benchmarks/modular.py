"""Cut posteriors beside JAGS, BlackJAX and 0.1.0, at ten times the size, and one by one."""

import resource
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import imfuse as imf
from benchmarks.harness import Race, Timing, cpu_seconds, measure, timed
from benchmarks.release import first_release

HPV = imf.datasets.hpv()
Z, N, Y, T = (HPV[c].to_numpy() for c in ["infected", "sampled", "cases", "woman_years"])
PREVALENCE = imf.Module(
    prior={"phi": stats.beta(np.ones(13), 1)}, loglik=lambda phi: stats.binom.logpmf(Z, N, phi)
)
CANCER = imf.Module(
    prior={"a": stats.norm(0, 1000**0.5), "b": stats.norm(0, 1000**0.5)},
    loglik=lambda a, b, phi: stats.poisson.logpmf(Y, T / 1000 * np.exp(a + b * phi)),
)
QUIET = {"rng": 1, "progress": False}

JAGS_MODEL = """model {
  for (i in 1:13) { y[i] ~ dpois(t[i] * exp(a + b * phi[i])) }
  a ~ dnorm(0, 0.001)
  b ~ dnorm(0, 0.001)
}"""


def prevalences(draws):
    return {"phi": np.random.default_rng(0).beta(1 + Z, 1 + N - Z, (draws, 13))}


def slope_scores(slopes, phi):
    """Each slope standardized by its own conditional posterior, from quadrature."""
    grid = slopes[:, None] + np.linspace(-6, 6, 241)
    rate = np.exp(grid[..., None] * phi[:, None]) * T
    log_p = np.log(rate / rate.sum(axis=2, keepdims=True)) @ Y - grid**2 / 2000
    weight = np.exp(log_p - log_p.max(axis=1, keepdims=True))
    weight /= weight.sum(axis=1, keepdims=True)
    mean = (weight * grid).sum(axis=1)
    return (slopes - mean) / np.sqrt((weight * (grid - mean[:, None]) ** 2).sum(axis=1))


def is_standard(scores):
    """Mean 0 and sd 1, within four standard errors."""
    return all(abs(m.mean()) < 4 * stats.sem(m) for m in (scores, scores**2 - 1))


def jags(phi, sweeps):
    """One JAGS process that fits every draw in turn. Returns the slopes and its CPU time."""

    def vector(values):
        return f"c({', '.join(map(repr, values.tolist()))})"

    with tempfile.TemporaryDirectory() as name:
        folder, script = Path(name), []
        (folder / "model.bug").write_text(JAGS_MODEL)
        (folder / "data.R").write_text(f"y <- {vector(Y)}\nt <- {vector(T / 1000)}\n")
        for i, row in enumerate(phi):
            (folder / f"{i}.R").write_text(f"phi <- {vector(row)}\n")
            # Start at the plug-in estimate, as a careful user would.
            seed = f'.RNG.name <- "base::Mersenne-Twister"\n.RNG.seed <- {i + 1}\n'
            (folder / f"start{i}.R").write_text(f"a <- -1.76\nb <- 14.9\n{seed}")
            script += ['model in "model.bug"', 'data in "data.R"', f'data in "{i}.R"', "compile"]
            script += [f'parameters in "start{i}.R"', "initialize", f"update {sweeps}, by(0)"]
            script += [f'parameters to "end{i}.R"', "model clear", "data clear"]
        (folder / "script").write_text("\n".join([*script, "exit\n"]))
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run(["jags", "script"], cwd=folder, check=True, capture_output=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        ends = [(folder / f"end{i}.R").read_text().split() for i in range(len(phi))]
    slopes = np.array([float(words[words.index("`b`") + 2]) for words in ends])
    return slopes, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def race_jags():
    draws = prevalences(4000)
    ours = slope_scores(imf.cut(draws, CANCER, **QUIET)["b"], draws["phi"])
    assert is_standard(ours)
    seconds = cpu_seconds(lambda: imf.cut(draws, CANCER, **QUIET))
    for sweeps in (3, 6, 12, 25, 50, 100, 200):  # the shortest chains that are as accurate
        slopes, peer_seconds = jags(draws["phi"], sweeps)
        if is_standard(theirs := slope_scores(slopes, draws["phi"])):
            break
    assert is_standard(theirs)
    return Race(
        "`cut`, HPV's second module alone, given 4,000 draws of the first",
        f"a loop of JAGS fits in one process, {sweeps} sweeps each",
        seconds,
        peer_seconds,
        f"slopes standardized by quadrature have sd {ours.std():.3f} and {theirs.std():.3f}",
    )


def hierarchy(effects, draws):
    """Simulated counts with a random effect each, and a covariate known only through draws."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=effects)
    y = rng.poisson(np.exp(0.3 + 0.5 * x + 0.4 * rng.normal(size=effects)))

    def loglik(a, b, s, u, x):
        eta = a + b * x + s * u
        return y * eta - np.exp(eta)

    prior = {"a": stats.norm(0, 2), "b": stats.norm(0, 2), "s": stats.halfnorm()}
    module = imf.Module(prior | {"u": stats.norm(np.zeros(effects), 1)}, loglik)
    return {"x": x + 0.3 * rng.normal(size=(draws, effects))}, module, y


def centered_hierarchy(effects, draws):
    """The same counts, with each log rate written as a draw around the regression line."""
    upstream, scaled, y = hierarchy(effects, draws)
    prior = scaled.prior | {"u": lambda a, b, s, x: stats.norm(a + b * x, s)}
    return upstream, imf.Module(prior, lambda u: y * u - np.exp(u))


def blackjax_nuts(x, y, steps):
    """NUTS adapted once, at the mean draw, and then vmapped over all the draws."""
    import blackjax
    import jax
    import jax.numpy as jnp

    def log_density(position, x):
        a, b, log_s, u = position[0], position[1], position[2], position[3:]
        eta = a + b * x + jnp.exp(log_s) * u
        prior = -(a**2 + b**2) / 8 - jnp.exp(2 * log_s) / 2 + log_s - u @ u / 2
        return prior + jnp.sum(y * eta - jnp.exp(eta))

    first, second = jax.random.split(jax.random.key(1))
    warmup = blackjax.window_adaptation(blackjax.nuts, lambda p: log_density(p, x.mean(axis=0)))
    (start, tuning), _ = warmup.run(first, jnp.zeros(3 + len(y)), num_steps=500)

    def chain(key, x):
        nuts = blackjax.nuts(lambda p: log_density(p, x), **tuning)
        keys = jax.random.split(key, steps)
        end, _ = jax.lax.scan(
            lambda s, k: (nuts.step(k, s)[0], None), nuts.init(start.position), keys
        )
        return end.position

    return np.asarray(jax.jit(jax.vmap(chain))(jax.random.split(second, len(x)), x), dtype=float)


def race_blackjax():
    import jax

    draws, module, y = hierarchy(37, 4000)
    post = imf.cut(draws, module, **QUIET)
    ours = np.c_[post["a"], post["b"], np.log(post["s"]), post["u"]]
    seconds = cpu_seconds(lambda: imf.cut(draws, module, **QUIET), budget=3)
    for steps in (10, 20, 40, 80):  # the shortest chains that agree
        jax.clear_caches()
        start = time.process_time()
        theirs = blackjax_nuts(draws["x"], y, steps)
        peer_seconds = time.process_time() - start
        if (worst := disagreement(ours, theirs)) < 4:
            break
    assert worst < 4
    return Race(
        "`cut`, hand-written Poisson hierarchy with 37 effects, given 4,000 draws",
        f"BlackJAX NUTS, adapted once and vmapped, {steps} steps, with compilation",
        seconds,
        peer_seconds,
        f"40 means and variances agree within {worst:.1f} standard errors",
    )


def hpv_evidence(z, n, y, t):
    """The four log probabilities of `should_cut`, each with its error."""
    first = imf.Module(
        {"phi": stats.beta(np.ones(13), 1)}, lambda phi: stats.binom.logpmf(z, n, phi)
    )
    second = imf.Module(
        {"a": stats.norm(0, 1000**0.5), "b": stats.norm(0, 1000**0.5)},
        lambda a, b, phi: stats.poisson.logpmf(y, t / 1000 * np.exp(a + b * phi)),
    )
    return imf.should_cut(first, second, rng=1, progress=False).summary().to_numpy()


def race_evidence():
    seconds, ours = timed(lambda: hpv_evidence(Z, N, Y, T))
    peer_seconds, theirs = first_release(hpv_evidence, Z, N, Y, T)
    assert (abs(ours - theirs)[:, 0] < 4 * np.hypot(ours, theirs)[:, 1]).all()
    both = " and ".join("{:.2f} ± {:.2f}".format(*table[1]) for table in (ours, theirs))
    work = "`should_cut`, both HPV modules"
    return Race(work, "imfuse 0.1.0", seconds, peer_seconds, f"log p(Y1 given Y2) is {both}")


def cut_hierarchy(upstream, y):
    """The intercept, slope and sd of the model in `hierarchy`."""

    def loglik(a, b, s, u, x):
        eta = a + b * x + s * u
        return y * eta - np.exp(eta)

    prior = {"a": stats.norm(0, 2), "b": stats.norm(0, 2), "s": stats.halfnorm()}
    module = imf.Module(prior | {"u": stats.norm(np.zeros(len(y)), 1)}, loglik)
    post = imf.cut(upstream, module, rng=1, progress=False)
    return np.c_[post["a"], post["b"], post["s"]]


def disagreement(ours, theirs):
    """The largest z score among the means and variances of draws with the same upstream draws."""
    gaps = np.c_[ours - theirs, (ours - ours.mean(0)) ** 2 - (theirs - ours.mean(0)) ** 2]
    return abs(gaps.mean(axis=0) / stats.sem(gaps)).max()


def race_hierarchy():
    upstream, _, y = hierarchy(200, 1000)
    seconds, ours = timed(lambda: cut_hierarchy(upstream, y))
    peer_seconds, theirs = first_release(cut_hierarchy, upstream, y)
    assert (worst := disagreement(ours, theirs)) < 4
    work = "`cut`, hand-written Poisson hierarchy with 200 effects, given 1,000 draws"
    agreement = f"3 means and variances agree within {worst:.1f} standard errors"
    return Race(work, "imfuse 0.1.0", seconds, peer_seconds, agreement)


def races():
    for race in (race_jags, race_blackjax, race_evidence, race_hierarchy):
        yield race()


def scaling():
    for count in (4000, 40_000):
        draws = prevalences(count)
        work, size = "cut, HPV's second module alone", f"{count:,} draws of the first"
        yield measure(work, size, lambda d=draws: imf.cut(d, CANCER, **QUIET))
    for rows in (500, 5000):
        first, second = regression(rows)
        size = f"{rows:,} observations"
        yield measure("cut, regression", size, lambda f=first, s=second: imf.cut(f, s, **QUIET))


def regression(rows):
    """A simulated calibration study, and a regression on the calibrated covariate."""
    rng = np.random.default_rng(0)
    standards, x = rng.normal(1, 0.5, 20), rng.normal(size=rows)
    y = 1 + 2 * x + rng.normal(size=rows)
    first = imf.Module({"gain": stats.norm(1, 0.3)}, lambda gain: -2 * (standards - gain) ** 2)
    second = imf.Module(
        {"a": stats.norm(0, 5), "b": stats.norm(0, 5)},
        lambda a, b, gain: -((y - a - b * gain * x) ** 2) / 2,
    )
    return first, second


def imputations(rows):
    """Simulated data with a tenth of each column missing, filled at random 20 times."""
    rng = np.random.default_rng(0)
    full = pd.DataFrame({"x": rng.normal(size=rows), "stage": rng.choice(list("abc"), rows)})
    full["y"] = rng.normal(full["x"])
    data = full.mask(rng.random(full.shape) < 0.1)
    tables = [data.fillna(full.set_axis(rng.permutation(rows))) for _ in range(20)]
    return tables, imf.Module.glm("y ~ x + stage", data)


def timings():
    def row(work, run, small, large):
        run(small[1])  # a first call may import a library
        times = [cpu_seconds(lambda case=case: run(case), budget=0.3) for _, case in (small, large)]
        return Timing(work, small[0], times[0], large[0], times[1])

    small, hpv = ("regression, n = 50", regression(50)), ("both HPV modules", (PREVALENCE, CANCER))
    for method in (imf.cut, imf.plug_in, imf.joint, imf.feedback, imf.should_cut):
        yield row(method.__name__, lambda pair, m=method: m(*pair, **QUIET), small, hpv)
    etas = [0, 0.01, 0.1, 1]
    yield row(
        "semi_modular, 4 etas", lambda pair: imf.semi_modular(*pair, eta=etas, **QUIET), small, hpv
    )
    sizes = [(f"{k} effects", hierarchy(k, 1000)[:2]) for k in (20, 200)]
    yield row("cut, hierarchy, 1,000 draws", lambda pair: imf.cut(*pair, **QUIET), *sizes)
    sizes = [(f"{k} effects", centered_hierarchy(k, 1000)) for k in (59, 200)]
    yield row("cut, centered hierarchy, 1,000 draws", lambda pair: imf.cut(*pair, **QUIET), *sizes)
    posts = [(f"{n:,} draws", imf.cut(prevalences(n), CANCER, **QUIET)) for n in (4000, 40_000)]
    for name in ("summary", "variance_decomposition", "to_datatree", "explore"):
        yield row(f"Posterior.{name}", lambda post, name=name: getattr(post, name)(), *posts)
    cases = [(f"n = {n:,}", imputations(n)) for n in (200, 2000)]
    yield row("cut, 20 imputed tables", lambda pair: imf.cut(*pair, **QUIET), *cases)
    posts = [(size, imf.cut(*pair, draws=1000, **QUIET)) for size, pair in cases]
    yield row("Posterior.predictive_check", lambda post: post.predictive_check(rng=1), *posts)
