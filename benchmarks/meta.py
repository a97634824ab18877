"""Random effects and meta-regression beside metafor, and at ten times the usual size.

The peers need `Rscript`, with metafor, lme4, BiasedUrn and jsonlite, and this repository's history.
"""

import json
import subprocess
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import imfuse as imf
from benchmarks.fusion import correlations, drawn, redraw, small_and_large
from benchmarks.harness import Race, Scaling, Timing, cpu_seconds, measure, timed
from benchmarks.release import first_release

S = imf.Studies
R_TIMER = """
suppressMessages(library(metafor))
d <- jsonlite::fromJSON(file("stdin"))
invisible(loadNamespace("lme4"))
work <- function() suppressWarnings(suppressMessages({{ {code} }}))
spent <- c()
while (sum(spent) < 2) spent <- c(spent, sum(system.time(found <- work())[1:2]))
cat(jsonlite::toJSON(list(median(spent), unname(found)), digits = NA, auto_unbox = TRUE))
"""


def in_r(code: str, data: pd.DataFrame) -> Any:
    """The CPU time of R `code` on the table `d`, and its value."""
    command, table = ["Rscript", "-e", R_TIMER.format(code=code)], data.to_json(orient="records")
    return json.loads(subprocess.check_output(command, input=table, text=True))


def simulated(k: int, moderators: int = 1) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(k, moderators))).add_prefix("x")
    se = rng.uniform(0.1, 0.5, k)
    return data.assign(y=rng.normal(0.3 + 0.1 * data.x0, np.hypot(se, 0.2)), se=se)


def average(data: pd.DataFrame, **options: Any) -> imf.RandomEffects:
    return imf.random_effects(S.from_estimates(data.y, data.se), progress=False, **options)


def regression(data: pd.DataFrame, **options: Any) -> imf.MetaRegression:
    formula, studies = "~ " + " + ".join(data.filter(like="x")), S.from_estimates(data.y, data.se)
    return imf.meta_regression(formula, studies, data=data, progress=False, **options)


def sparse_tables() -> Iterator[Race]:
    trials = imf.datasets.catheters()

    def ours() -> Any:
        fit = imf.random_effects(
            S.from_tables(trials.events1, trials.n1, trials.events2, trials.n2)
        )
        return np.log(fit.mode), fit.tau, fit.region()

    call = "rma.glmm(measure='OR', ai=events1, n1i=n1, ci=events2, n2i=n2, data=d, model='{}')"
    # The default is another model, with a fixed effect for each trial, so it agrees only roughly.
    for name, model, tol in ("conditional", "CM.EL", 0.003), ("default", "UM.FS", 0.3):
        spent, theirs = in_r(f"f <- {call.format(model)}; c(f$beta, sqrt(f$tau2))", trials)
        assert (gap := np.abs(np.subtract(ours()[:2], theirs)).max()) < tol
        work, peer = "Random effects for 18 sparse tables", f"metafor's `rma.glmm`, {name}"
        yield Race(work, peer, cpu_seconds(ours), spent, f"mean and τ within {gap:.1g}")


def bcg() -> pd.DataFrame:
    d = imf.datasets.bcg()
    se = np.sqrt(1 / d.events1 - 1 / d.n1 + 1 / d.events2 - 1 / d.n2)
    y = np.log(d.events1 / d.n1 * d.n2 / d.events2)
    return pd.DataFrame({"x0": d.latitude, "y": y, "se": se})


def permutations(data: pd.DataFrame) -> Race:
    k, fit = len(data), "rma(y, sei=se, mods=~x0, data=d, test='knha')"
    spent, theirs = in_r(f"set.seed(1); c(permutest({fit}, iter=1000, progbar=FALSE)$beta)", data)
    assert (gap := np.abs(regression(data).summary().estimate - theirs).max()) < 1e-3
    work, peer = f"Meta-regression of {k} studies, all coefficients", "metafor's `permutest`, 1,000"
    ours = cpu_seconds(lambda: regression(data).summary())
    return Race(work, peer, ours, spent, f"estimates within {gap:.0e}")


def limits(y: Any, se: Any) -> Any:
    return imf.random_effects(imf.Studies.from_estimates(y, se), rng=0).region().intervals[0]


def old_engine() -> Race:
    y, se = bcg()[["y", "se"]].to_numpy().T
    (ours, new), (theirs, old) = timed(partial(limits, y, se)), first_release(limits, y, se)
    assert (gap := np.abs(new - old).max() / np.ptp(old)) < 0.03
    agreement = f"within {gap:.1%} of the length"
    return Race("`random_effects`, 13 estimates", "imfuse 0.1.0", ours, theirs, agreement)


def races() -> Iterator[Race]:
    yield from sparse_tables()
    yield from map(permutations, (bcg(), simulated(50)))
    yield old_engine()


def tables(k: int) -> imf.Studies:
    rng = np.random.default_rng(0)
    treated = rng.binomial(200, 0.01 * rng.lognormal(0, 0.5, k))
    return S.from_tables(treated, 200, rng.binomial(200, 0.02, k), 200)


def clustered(k: int) -> imf.RandomEffects:
    return average(simulated(k), cluster=np.arange(k) // 3)


def scaling() -> Iterator[Scaling]:
    def plain(k: int) -> imf.RandomEffects:
        return average(simulated(k))

    jobs: list[tuple[str, str, int, Callable[[int], object]]] = [
        ("`random_effects`", "estimates", 50, lambda k: plain(k).region()),
        ("`random_effects`", "sparse tables", 30, lambda k: imf.random_effects(tables(k)).region()),
        ("`random_effects`", "effects in clusters of 3", 60, lambda k: clustered(k).region()),
        ("`prediction_interval`", "estimates", 50, lambda k: plain(k).prediction_interval()),
        ("`breakdown`", "estimates", 50, lambda k: plain(k).breakdown(favors="higher")),
        ("`meta_regression`", "studies", 50, lambda k: regression(simulated(k, 3)).summary()),
        ("`meta_regression`", "moderators", 3, lambda p: regression(simulated(100, p)).summary()),
    ]
    for work, unit, usual, job in jobs:
        for size in usual, 10 * usual:
            yield measure(work, f"{size} {unit}", partial(job, size))


def timings() -> Iterator[Timing]:
    def plain(k: int) -> imf.RandomEffects:
        return average(simulated(k))

    def sparse(k: int) -> imf.RandomEffects:
        return imf.random_effects(tables(k), progress=False)

    def sloped(k: int) -> imf.MetaRegression:
        return regression(simulated(k, 2))

    def sloped_tables(k: int) -> object:
        return imf.meta_regression("~ x0", tables(k), data=simulated(k), progress=False).summary()

    def sloped_clusters(k: int) -> object:
        return regression(simulated(k), cluster=np.arange(k) // 3).summary()

    # These start from the data, because a fit remembers what it has simulated.
    whole: dict[str, tuple[Callable[[int], object], int]] = {
        "`random_effects` of estimates": (lambda k: plain(k).region(), 1000),
        "The same, and `prediction_interval`": (lambda k: plain(k).prediction_interval(), 1000),
        "The same, and `plot_forest` in two subgroups": (
            lambda k: drawn(plain(k).plot_forest(by=np.arange(k) % 2)),
            100,
        ),
        "`random_effects` of correlations": (
            lambda k: imf.random_effects(correlations(k)).summary(),
            1000,
        ),
        "`random_effects` of sparse tables": (lambda k: sparse(k).region(), 100),
        "`random_effects` in clusters of 3": (lambda k: clustered(k).region(), 1000),
        "`meta_regression` on two moderators": (lambda k: sloped(k).summary(), 1000),
        "`meta_regression` of sparse tables": (sloped_tables, 100),
        "`meta_regression` in clusters of 3": (sloped_clusters, 300),
    }
    for work, (job, k) in whole.items():
        yield small_and_large(work, partial(partial, job), k)

    row = {"x0": [0.0], "x1": [1.0]}
    methods: dict[str, tuple[Callable[[int], Any], Callable[[Any], object]]] = {
        "`heterogeneity`": (plain, lambda fit: fit.heterogeneity().region()),
        "`heterogeneity` in clusters": (clustered, lambda fit: fit.heterogeneity().region()),
        "`selection`": (plain, lambda fit: fit.selection(4, favors="higher").region()),
        "`breakdown` under selection": (plain, lambda fit: fit.breakdown(favors="higher")),
        "`leave_one_out` of random effects": (plain, lambda fit: fit.leave_one_out()),
        "`leave_one_out` of clusters": (clustered, lambda fit: fit.leave_one_out()),
        "`plot_funnel`": (plain, lambda fit: drawn(fit.plot_funnel())),
        "`contour` of a moderator": (sloped, lambda fit: fit.contour("x0").region()),
        "`test` of all moderators": (sloped, lambda fit: fit.test()),
        "`predict` at one row": (sloped, lambda fit: fit.predict(row)),
        "A bubble `plot`": (sloped, lambda fit: drawn(fit.plot("x0"))),
        "`table` of a meta-regression": (sloped, lambda fit: imf.table(fit).to_latex()),
    }
    for work, (fit, call) in methods.items():
        yield small_and_large(work, lambda k: partial(call, fit(k)), 100)  # noqa: B023
    for kind, fit in {"estimates": plain, "sparse tables": sparse, "clusters": clustered}.items():
        work = f"Redrawing `explore` of random effects, for {kind}"
        yield small_and_large(work, lambda k: redraw(fit(k)), 100)  # noqa: B023
