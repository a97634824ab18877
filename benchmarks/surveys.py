"""Survey designs beside R's survey package, and absorbed effects beside pyfixest."""

import json
import subprocess
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

import imfuse as imf
from benchmarks.harness import Race, Scaling, Timing, cpu_seconds, measure, timed
from benchmarks.interval import drawn, redraw

SVYGLM = """
suppressMessages(library(survey)); data(nhanes)
run <- function() {
  design <- svydesign(~SDMVPSU, strata = ~SDMVSTRA, weights = ~WTMEC2YR, nest = TRUE, data = nhanes)
  fit <- svyglm(HI_CHOL ~ factor(race) + agecat + factor(RIAGENDR), design, family = quasibinomial)
  confint(fit)
}
intervals <- run()
seconds <- median(replicate(9, sum(system.time(run())[1:2])))
cat(jsonlite::toJSON(list(seconds = seconds, intervals = intervals), digits = NA))
"""
SLOPES, INSTRUMENTED = "x0 + x1 + x2 + x3 + x4", "[x0 ~ x5 + x6] + x1 + x2 + x3"


def cholesterol(data: pd.DataFrame) -> imf.IntervalFit:
    design = {"weights": "weight", "cluster": "psu", "strata": "stratum", "family": "binomial"}
    return imf.IntervalGLM.from_formula("high ~ race + age + female", data, **design).fit()


def with_intervals(fit: imf.IntervalFit) -> imf.IntervalFit:
    fit.conf_int()
    return fit


def svyglm_race() -> Race:
    data = imf.datasets.nhanes()
    cholesterol(data)  # formulaic loads on first use, as the survey package does before R is timed
    seconds, fit = timed(lambda: with_intervals(cholesterol(data)))
    peer = json.loads(subprocess.check_output(["Rscript", "-e", SVYGLM]))
    usual = fit.assume(share=0).conf_int(variance="taylor").to_numpy()
    assert (error := (abs(usual - peer["intervals"]) / np.diff(usual)).max()) < 1e-4
    work, agreement = "All 16 bounds and intervals, NHANES logit", f"{error:.0e} of an interval"
    return Race(work, "one `svyglm` and `confint`", seconds, peer["seconds"][0], agreement)


def panel(n: int, movers: float = 1) -> pd.DataFrame:
    """Simulated wages in brackets, ten a worker. A share `movers` of them is from another firm."""
    rng, levels = np.random.default_rng(0), n // 10
    worker, firms = rng.integers(levels, size=n), levels if movers == 1 else levels // 10
    firm = np.where(rng.random(n) < movers, rng.integers(firms, size=n), worker % firms)
    effects = rng.normal(size=levels)[worker] + rng.normal(size=firms)[firm]
    table = pd.DataFrame(rng.normal(size=(n, 7)) + effects[:, None] / 2).add_prefix("x")
    table["x0"] += table.x5 + table.x6
    y = table.iloc[:, :5].sum(axis=1) / 5 + effects + rng.normal(size=n)
    return table.assign(worker=worker, firm=firm, y=y, lo=np.floor(y), hi=np.floor(y) + 1)


def wages(data: pd.DataFrame, terms: str = SLOPES, absorb=("worker", "firm")) -> imf.IntervalFit:
    model = imf.IntervalGLM.from_formula(f"interval(lo, hi) ~ {terms}", data, absorb=absorb)
    return with_intervals(model.fit())


def pyfixest_race() -> Race:
    import pyfixest

    def peer(data: pd.DataFrame) -> pd.DataFrame:
        options = {"vcov": {"CRV1": "worker"}, "lean": True, "fixef_rm": "none"}
        return pyfixest.feols(f"y ~ {SLOPES} | worker + firm", data, **options).tidy()

    peer(small := panel(1000)), wages(small)  # both load libraries on first use
    data = panel(1_000_000)
    seconds, fit = timed(partial(wages, data))
    data["y"] = fit.witness("x0", "upper")
    peer_seconds, table = timed(partial(peer, data))
    ours, theirs = fit.summary().loc["x0"], table.loc["x0"]
    assert (error := abs(theirs["Estimate"] - ours.upper) / (ours.upper - ours.lower)) < 1e-6
    ratio = ours.upper_se / theirs["Std. Error"]
    assert abs(ratio - 1) < 0.01
    work = "All 10 bounds and intervals, n = 1,000,000, two absorbed factors"
    agreement = f"{error:.0e} of the width; errors within {abs(ratio - 1):.1%}"
    return Race(work, "one pyfixest fit", seconds, peer_seconds, agreement)


def races() -> Iterator[Race]:
    yield svyglm_race()
    yield pyfixest_race()


def voters(n: int) -> pd.DataFrame:
    """A simulated poll in 40 strata of 3 clusters. Of the answers, 15% are missing."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"age": rng.uniform(18, 90, n), "income": rng.normal(size=n)})
    table = table.assign(psu=np.arange(n) % 120, stratum=np.arange(n) % 40)
    table = table.assign(region=rng.choice([*"NESW"], n), weight=rng.lognormal(0, 0.5, n))
    table["owner"] = (rng.random(n) < expit(table.income)).astype(int)
    vote = rng.random(n) < expit(0.02 * table.age + 0.3 * table.income + 0.6 * table.owner - 1)
    return table.assign(vote=np.where(rng.random(n) < 0.15, np.nan, vote))


def turnout(data: pd.DataFrame, **options: Any) -> imf.IntervalFit:
    design = {} if "replicates" in options else {"cluster": "psu", "strata": "stratum"}
    options |= {"family": "binomial", "weights": "weight", **design}
    model = imf.IntervalGLM.from_formula("vote ~ age + income + owner + region", data, **options)
    return with_intervals(model.fit(progress=False))


def methods(n: int) -> dict[str, Callable[[], object]]:
    """Each way to fit or question a poll of `n` people."""
    fit = turnout(data := voters(n))
    signs = np.random.default_rng(1).choice([0.5, 1.5], (120, 80))[data.psu]
    replicates = {"replicates": signs * data[["weight"]].to_numpy(), "replicate_scale": 4 / 80}
    holes = data.assign(region=data.region.mask(data.index % 23 == 0))
    return {
        "A logit and its intervals, with strata and clusters": partial(turnout, data),
        "The same in a subpopulation": partial(turnout, data, subpop=data.age > 40),
        "The same with 80 replicate weights": partial(turnout, data, **replicates),
        "The same with 4% lacking a category": partial(turnout, holes, nan_policy="bound"),
        "`assume`": partial(fit.assume, share=0.25),
        "`breakdown`": partial(fit.breakdown, "owner"),
        "`average_effect`": partial(fit.average_effect, "owner"),
        "`average_prediction`": partial(fit.average_prediction, {"owner": 1}),
        "`width`": partial(fit.width, "owner", by="region"),
    }


def displays(n: int) -> dict[str, Callable[[], object]]:
    """What draws or prints the results of such a poll, and two linear models of `n` rows."""
    fit, shares, data = turnout(voters(n)), np.linspace(0.1, 1, 202), panel(n)
    widget, both = fit.explore(shares=shares), {"Usual": fit.assume(share=0), "Worst case": fit}
    return {
        "`plot_breakdown`": partial(drawn, partial(fit.plot_breakdown, "owner")),
        "`explore`, a new share": partial(redraw, widget, "share", iter(shares[-2::-1])),
        "`table` of two fits, as LaTeX": lambda: imf.table(both).to_latex(),
        "Two absorbed factors, with intervals": partial(wages, data),
        "Two-stage least squares, with intervals": partial(wages, data, INSTRUMENTED, None),
    }


def scaling() -> Iterator[Scaling]:
    for n in 100_000, 1_000_000:
        data, size = panel(n), f"{n:,} rows, 5 coefficients"
        yield measure("Two absorbed factors", size, partial(wages, data))
        yield measure("The same, with few movers", size, partial(wages, panel(n, 0.02)))
        yield measure("Two-stage least squares", size, partial(wages, data, INSTRUMENTED, None))
    usual, tenfold = methods(10_000), methods(100_000)
    for work in usual:
        yield measure(work, "10,000 rows, 7 coefficients", usual[work])
        yield measure(work, "100,000 rows, 7 coefficients", tenfold[work])


def timings() -> Iterator[Timing]:
    quickly = partial(cpu_seconds, budget=0.2)
    small, large = ({**methods(n), **displays(n)} for n in (1000, 30_000))
    for work in small:
        yield Timing(work, "1,000 rows", quickly(small[work]), "30,000 rows", quickly(large[work]))
