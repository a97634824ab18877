"""GLMs with interval data, beside one statsmodels fit and the penalty method."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy.special import expit

import imfuse as imf
from benchmarks.harness import Race, Scaling, Timing, cpu_seconds, measure, timed
from benchmarks.release import first_release
from imfuse.interval.classical import penalty_bounds

KINDS = {"poisson": "Poisson brackets", "binomial": "logit with 20% missing"}


class Data(NamedTuple):
    """Simulated outcomes `y`, and the intervals that hide them."""

    lo: Any
    hi: Any
    X: Any
    y: Any


def simulate(family: str, n: int, p: int) -> Data:
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(n), rng.normal(size=(n, p - 1))])
    eta = X[:, 1:] @ rng.normal(size=p - 1) / np.sqrt(p - 1)
    if family == "poisson":
        y = rng.poisson(np.exp(2 + eta / 2)).astype(float)
        return Data(y // 3 * 3, y // 3 * 3 + 2, X, y)
    y, missing = (rng.random(n) < expit(eta)).astype(float), rng.random(n) < 0.2
    return Data(np.where(missing, 0, y), np.where(missing, 1, y), X, y)


def fit_arrays(data: Data, family: str, link: str | None = None) -> imf.IntervalFit:
    return imf.IntervalGLM(data.lo, data.hi, data.X, family=family, link=link).fit()


def glm_race(family: str, n: int, p: int) -> Race:
    data = simulate(family, n, p)
    peer = {"poisson": sm.families.Poisson, "binomial": sm.families.Binomial}[family]()
    seconds, fit = timed(partial(fit_arrays, data, family))
    peer_seconds, exact = timed(lambda: sm.GLM(data.y, data.X, peer).fit().params)
    assert np.all((fit.bounds.lower < exact) & (exact < fit.bounds.upper))

    # statsmodels refits one witness, and one more sign step from there gains next to nothing.
    witness, width = fit.witness(1, "upper").to_numpy(), np.ptp(fit.bounds.iloc[1])
    refitted = sm.GLM(witness, data.X, peer).fit(exact, tol=1e-10, tol_criterion="params")
    information = (data.X.T * peer.variance(refitted.mu)) @ data.X
    slope = data.X @ np.linalg.inv(information)[1]
    left = slope @ (np.where(slope > 0, data.hi, data.lo) - witness) / width
    error = abs(refitted.params[1] - fit.bounds.upper.iloc[1]) / width + left
    assert error < 1e-5
    work = f"All {2 * p} bounds, {KINDS[family]}, n = {n:,}, p = {p}"
    return Race(work, "one statsmodels fit", seconds, peer_seconds, f"{error:.0e} of the width")


def penalty_race() -> Race:
    data = simulate("poisson", 10_000, 5)

    def score(beta: Any, x: Any, y: Any) -> Any:
        return x * (y - np.exp(x @ beta))[:, None]

    seconds, fit = timed(partial(fit_arrays, data, "poisson"))
    start = fit.compare().midpoint.to_numpy()
    peer_seconds, peer = timed(partial(penalty_bounds, score, x=data.X, y=data[:2], start=start))
    short = (fit.bounds.to_numpy() - peer.bounds.to_numpy()) * [-1, 1] / np.diff(fit.bounds)
    assert short.min() > -1e-5
    work, agreement = (
        "All 10 bounds, n = 10,000",
        f"the peer is short by {short.max():.0e} of the width",
    )
    return Race(work, "the penalty method", seconds, peer_seconds, agreement)


def scaling() -> Iterator[Scaling]:
    for n in 100_000, 1_000_000:
        run = partial(fit_arrays, simulate("poisson", n, 20), "poisson")
        yield measure("Interval bounds", f"{n:,} rows, 20 coefficients", run)


def survey(n: int, regions: int = 4) -> pd.DataFrame:
    """Simulated incomes in eight brackets, of which the top is open."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"age": rng.uniform(18, 80, n), "educ": rng.integers(1, 8, n)})
    table = table.assign(region=rng.integers(regions, size=n), psu=np.arange(n) // 10)
    income = rng.gamma(3, np.exp(1.6 + 0.15 * table.educ + 0.4 * table.region / regions))
    edges = np.array([0, 10, 20, 35, 50, 75, 100, 150, np.inf])
    bracket = np.searchsorted(edges, income)
    return table.assign(lo=edges[bracket - 1], hi=edges[bracket])


def fit_survey(table: pd.DataFrame, terms: str = "educ + age", **options: Any) -> imf.IntervalFit:
    options = {"family": "poisson", "support": (0, 250), "cluster": "psu", **options}
    return imf.IntervalGLM.from_formula(f"interval(lo, hi) ~ {terms}", table, **options).fit()


def earners(n: int) -> pd.DataFrame:
    """Simulated incomes of which half are top-coded, with four factors and some rare levels."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"age": rng.integers(18, 90, n), "year": rng.integers(8, size=n)})
    for name, levels in {"marital": 5, "race": 3, "party": 7, "religion": 15}.items():
        sizes = np.geomspace(1, 0.002 if name == "religion" else 0.2, levels)
        table[name] = rng.choice(levels, n, p=sizes / sizes.sum())
    eta = 2.7 + 0.008 * table.age - 0.1 * table.marital - 0.1 * table.race + 0.03 * table.year
    edges = np.array([0, 1, 3, 4, 5, 6, 7, 8, 10, 15, 20, 25, np.inf])
    bracket = np.searchsorted(edges, rng.gamma(1.5, np.exp(eta)))
    return table.assign(lo=edges[bracket - 1], hi=edges[bracket])


def income_bounds(table: pd.DataFrame, terms: str) -> Any:
    options = {"family": "poisson", "support": (0, 250)}
    model = imf.IntervalGLM.from_formula(f"interval(lo, hi) ~ {terms}", table, **options)
    return model.fit(progress=False).bounds.to_numpy()


def proved_bounds(lo: Any, hi: Any, X: Any) -> Any:
    fit = imf.IntervalGLM(lo, hi, X, family="poisson").fit()
    return fit.certify(time_limit=600, progress=False).outer.to_numpy()


def release_race(work: str, bounds: Callable[..., Any], *arguments: Any) -> Race:
    seconds, ours = timed(partial(bounds, *arguments))
    peer_seconds, theirs = first_release(bounds, *arguments)
    assert (error := (abs(ours - theirs) / np.diff(theirs)).max()) < 1e-4
    return Race(work, "imfuse 0.1.0", seconds, peer_seconds, f"{error:.0e} of the width")


def races() -> Iterator[Race]:
    for n in 100_000, 1_000_000:
        for p in 5, 20:
            for family in KINDS:
                yield glm_race(family, n, p)
    yield penalty_race()
    work, terms = "Poisson bounds with a 50-level factor, n = 5,000", "educ + age + C(region)"
    yield release_race(work, income_bounds, survey(5000, 50), terms)
    work = "Poisson bounds of top-coded income, n = 14,000, p = 29"
    terms = "age + year + C(marital) + C(race) + C(party) + C(religion)"
    yield release_race(work, income_bounds, earners(14_000), terms)
    data = simulate("poisson", 1000, 5)
    yield release_race("`certify`, n = 1,000, p = 5", proved_bounds, *data[:3])


def checked_proof(fit: imf.IntervalFit) -> float:
    """The time of a certificate that closes."""
    seconds, proved = timed(partial(fit.certify, time_limit=600, progress=False))
    assert np.all(abs(proved.outer - fit.bounds) <= 2e-6 * np.diff(fit.bounds))
    return seconds


def drawn(plot: Callable[[], Any]) -> None:
    plot().figure.canvas.draw()
    plt.close("all")


def redraw(widget: Any, control: str, values: Iterator[Any]) -> None:
    widget.controls[control].value = next(values)


def questions(n: int) -> dict[str, Callable[[], object]]:
    """Each public function, on a survey of `n` rows."""
    table = survey(n)
    fit, X = fit_survey(table), sm.add_constant(table[["age"]])
    zonotope, exact = imf.Zonotope(X, table.lo, table.hi.clip(upper=250)), (X, table.lo)
    middle, caps = fit.compare().midpoint, np.arange(200.0, 410)
    return {
        "`from_formula` and `fit`, Poisson": partial(fit_survey, table),
        "The same, gamma with a log link": partial(fit_survey, table, family="gamma", link="log"),
        "The same, Gaussian": partial(fit_survey, table, family="gaussian"),
        "Probit with 20% missing": partial(
            fit_arrays, simulate("binomial", n, 5), "binomial", "probit"
        ),
        "`conf_int` of a contrast": partial(fit.conf_int, contrast={"educ": 4, "age": 1}),
        "`contains`": partial(fit.contains, middle),
        "`compare`": fit.compare,
        "`sensitivity`, three caps": partial(fit.sensitivity, upper=[200, 250, 500]),
        "`plot_region`": partial(drawn, partial(fit.plot_region, "educ", "age")),
        "`explore`, a new cap": partial(redraw, fit.explore(caps=caps), "cap", iter(caps[::-1])),
        "`Zonotope.vertices`": zonotope.vertices,
        "`Zonotope.representer`": partial(zonotope.representer, table.lo @ X + 2 * X.sum()),
        "`mle_equivalent`": partial(imf.mle_equivalent, exact, exact, family="poisson"),
    }


def timings() -> Iterator[Timing]:
    quickly = partial(cpu_seconds, budget=0.2)
    small, large = questions(1000), questions(50_000)
    for work in small:
        yield Timing(work, "1,000 rows", quickly(small[work]), "50,000 rows", quickly(large[work]))

    fit = fit_survey(survey(1000))
    few, many = (quickly(partial(fit.predict, survey(n), progress=False)) for n in (10, 10_000))
    yield Timing("`predict` from 1,000 rows", "10 new rows", few, "10,000 new rows", many)
    terms = "educ + age + C(region)"
    few, many = (quickly(partial(fit_survey, survey(5000, k), terms)) for k in (5, 50))
    yield Timing("`fit` with a factor, 5,000 rows", "5 levels", few, "50 levels", many)

    nhanes, formula = imf.datasets.nhanes(), "high ~ race + age + female"
    options = {"family": "binomial", "weights": "weight"}
    adults = nhanes[nhanes.age != "0-19"]
    logits = (imf.IntervalGLM.from_formula(f, adults, **options) for f in ("high ~ race", formula))
    few, many = (checked_proof(model.fit()) for model in logits)
    yield Timing("`certify`, a logit for NHANES adults", "p = 4", few, "p = 7", many)
    holes = adults.assign(race=adults.race.mask(np.arange(len(adults)) % 20 == 0))
    bound = partial(imf.IntervalGLM.from_formula, formula, nan_policy="bound", **options)
    few, many = (quickly(bound(table).fit) for table in (holes[:1000], holes))
    yield Timing("That logit, 5% lacking race", "1,000 rows", few, f"{len(holes):,} rows", many)
    few, many = (checked_proof(fit_arrays(simulate("poisson", 1000, p), "poisson")) for p in (2, 4))
    yield Timing("`certify`, 1,000 rows", "p = 2", few, "p = 4", many)
