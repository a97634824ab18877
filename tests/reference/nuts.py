"""Write nuts.json: conditional moments from NumPyro's NUTS, for each of four upstream draws.

Run it from tests/, as `python -m reference.nuts`. It takes a few minutes.
"""

import json
from functools import partial

import jax
import library_models as cases
import numpy as np
import numpyro
from numpyro.infer import MCMC, NUTS, init_to_median
from numpyro.infer.reparam import LocScaleReparam

numpyro.enable_x64()
answers = {}
noncentered = partial(numpyro.handlers.reparam, config={"beta": LocScaleReparam(0)})
for case, by_hand, tuning, warm_up, length in [
    (
        cases.theoph,
        cases.theoph_for_nuts,
        {"target_accept_prob": 0.95, "dense_mass": True},
        2000,
        20_000,
    ),
    (cases.horseshoe, noncentered, {"target_accept_prob": 0.99}, 1000, 5000),
]:
    model, upstream, data = case(4)
    kernel = NUTS(by_hand(model), init_strategy=init_to_median, **tuning)
    runner = partial(MCMC, kernel, num_warmup=warm_up, num_samples=length, progress_bar=False)

    def fit(key, given, runner=runner, data=data):
        (mcmc := runner()).run(key, **given, **data)
        return mcmc.get_samples(), mcmc.get_extra_fields()["diverging"].mean()

    keys = jax.random.split(jax.random.key(0), 4)
    draws, diverged = jax.lax.map(lambda pair, fit=fit: fit(*pair), (keys, upstream))
    tables = np.array([cases.checked({n: v[i] for n, v in draws.items()}) for i in range(4)])
    worth = min(numpyro.diagnostics.effective_sample_size(t[None]).min() for t in tables)
    answers[case.__name__] = {
        "mean": tables.mean(axis=1).round(5).tolist(),
        "sd": tables.std(axis=1).round(5).tolist(),
        "least_ess": round(float(worth)),
        "diverged": round(float(diverged.mean()), 5),
    }
(cases.REFERENCE / "nuts.json").write_text(json.dumps(answers) + "\n")
