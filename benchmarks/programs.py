"""NumPyro modules beside BlackJAX's NUTS, with and without the time to compile either."""

import time
from functools import partial

import numpy as np
from scipy import stats

import imfuse as imf
from benchmarks.harness import Race, measure

DRAWS = 4000
MOST_STEPS = 16  # of NUTS, which has needed under half as many
POSITIVE = {"s", "omega", "sigma", "own", "tau"}


def once(work, *arguments, **options):
    """The result and the time of one call, for work that is not the same when it is repeated."""
    start = time.process_time()
    return work(*arguments, **options), time.process_time() - start


def columns(draws, names):
    """The named parameters side by side, the positive ones as logs."""
    parts = {name: np.asarray(draws[name], dtype=float).reshape(DRAWS, -1) for name in names}
    return np.hstack([np.log(part) if name in POSITIVE else part for name, part in parts.items()])


def disagreement(ours, again, theirs):
    """The largest z score among means, variances, and distances given the same upstream draw."""
    center = ours.mean(axis=0)
    gaps = np.c_[
        ours - theirs,
        (ours - center) ** 2 - (theirs - center) ** 2,
        abs(ours - theirs) - abs(ours - again),
    ]
    return abs(gaps.mean(axis=0) / stats.sem(gaps)).max()


def nuts(model, upstream, data):
    """Yield the draws, the time so far, and the time to compile, after each step of NUTS.

    It is adapted once, at the mean upstream draw, whose own draws then start the chains. They run
    in single precision and in blocks, so that few wait for any one long path.
    """
    import blackjax
    import jax
    from numpyro.infer import init_to_median
    from numpyro.infer.util import constrain_fn, initialize_model, potential_energy

    def density(given):
        return lambda z: -potential_energy(model, (), data | given, z)

    def pilot(key):
        warmup = blackjax.window_adaptation(blackjax.nuts, density(mean))
        (_, tuning), path = warmup.run(key, start, num_steps=500)
        rows = jax.random.randint(key, DRAWS, 250, 500)
        return jax.tree.map(lambda a: a[rows], path.state.position), tuning

    def sweep(key, z, tuning):
        def step(row):
            kernel = blackjax.nuts(density(row[2]), **tuning)
            return kernel.step(row[0], kernel.init(row[1]))[0].position

        return jax.lax.map(step, (jax.random.split(key, DRAWS), z, upstream), batch_size=125)

    key, mean = jax.random.key(1), {name: a.mean(axis=0) for name, a in upstream.items()}
    found = initialize_model(key, model, model_kwargs=data | mean, init_strategy=init_to_median)
    start = found.param_info.z
    values = jax.jit(jax.vmap(lambda z, c: constrain_fn(model, (), data | c, z, True)))
    adapt, first = once(lambda: jax.jit(pilot).lower(key).compile())
    (z, tuning), seconds = once(lambda: jax.block_until_ready(adapt(key)))
    advance, second = once(lambda: jax.jit(sweep).lower(key, z, tuning).compile())
    for each in jax.random.split(key, MOST_STEPS):
        z, more = once(lambda key, z: jax.block_until_ready(advance(key, z, tuning)), each, z)
        seconds += more
        yield values(z, upstream), seconds, first + second


def races():
    from numpyro.handlers import reparam
    from numpyro.infer.reparam import LocScaleReparam

    from tests import library_models as cases

    # The peer gets each model in the form that suits it best.
    noncentered = partial(reparam, config={"beta": LocScaleReparam(0)})
    for work, case, names, by_hand in [
        ("Poisson hierarchy", cases.counts, ["a", "b", "s", "u"], lambda model: model),
        ("Theoph", cases.theoph, ["mu", "omega", "sigma", "own"], cases.theoph_for_nuts),
        ("horseshoe", cases.horseshoe, ["tau", "sigma", "beta"], noncentered),
    ]:
        model, upstream, data = case(DRAWS)
        module = imf.Module.from_numpyro(model, **data)
        posts, (cold, *warm) = zip(
            *(once(imf.cut, upstream, module, rng=seed, progress=False) for seed in range(4)),
            strict=True,
        )
        ours = [columns(post, names) for post in posts[:2]]
        # The peer stops, at no charge, at the first step that is as accurate.
        for steps, run in enumerate(nuts(by_hand(model), upstream, data), 1):  # noqa: B007
            if (worst := disagreement(*ours, columns(run[0], names))) < 4:
                break
        assert worst < 4
        work, (_, seconds, compiling) = f"NumPyro module, {work}, given 4,000 draws", run
        peer = f"BlackJAX NUTS, adapted once and vmapped, {steps} steps"
        agreement = f"{ours[0].shape[1]} parameters agree within {worst:.1f} standard errors"
        yield Race(work, f"{peer}, both compiled", float(np.median(warm)), seconds, agreement)
        yield Race(work, f"{peer}, with compilation", cold, seconds + compiling, agreement)


def scaling():
    from tests import library_models as cases

    modules = {}
    for effects, draws in [(37, 1000), (370, 1000), (37, 10_000)]:
        model, upstream, data = cases.counts(draws, effects)
        if fresh := effects not in modules:
            modules[effects] = imf.Module.from_numpyro(model, **data)
        run = partial(imf.cut, upstream, modules[effects], rng=1, progress=False)
        if fresh:
            run()  # compiles
        yield measure("cut, NumPyro module, compiled", f"{effects} effects; {draws:,} draws", run)
