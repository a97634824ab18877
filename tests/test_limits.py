"""Each size that the manual states as a limit is refused, without the memory that it would need."""

import json
import os
import subprocess
import sys

import pytest

SETUP = """
import json, resource, sys
resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9, 2 * 10**9))
import numpy as np, pandas as pd
from scipy import stats
import imfuse as imf

def ones(*shape):  # takes no memory
    return np.broadcast_to(1.0, shape)

def module(size=()):
    return imf.Module({"mu": stats.norm(np.zeros(size), 1)}, lambda mu: -(mu - np.zeros(size)) ** 2)

second = imf.Module({"b": stats.norm(0, 1)}, lambda b: -b**2)
many = pd.DataFrame({"y": 1.0, "id": np.arange(50_000)})
crossed = many.assign(id=many.id // 50, item=many.id % 997)
linked = many.assign(y=many.id % 7, id=many.id // 5, item=many.id % 199)

def estimates(*shape):
    return imf.Studies.from_estimates(np.random.default_rng(1).normal(size=shape), 1)

def slope(k, **options):
    return imf.meta_regression("~ id", estimates(k), data=many[:k], **options)

def wide(rows, columns):
    table = pd.DataFrame(np.random.default_rng(1).integers(0, 3, (rows, columns), np.int8))
    return table.add_prefix("x").assign(y=1.0 * (np.arange(rows) % 2), id=np.arange(rows) % 7)

def fit(data, right, **options):
    return imf.IntervalGLM.from_formula(f"y ~ {right}", data, **options).fit()

def terms(count):
    return " + ".join(f"x{j}" for j in range(count))

holes = wide(5000, 6).filter(like="x").astype("category").mask(many.id[:5000] % 9 == 0, axis=0)
holes["y"] = many.id % 2
messages = {}
for call in json.load(sys.stdin):
    try:
        messages[call] = f"returned {type(eval(call))}"
    except Exception as error:
        messages[call] = f"{type(error).__name__}: {error}"
print(json.dumps(messages))
"""
LIMITS = {
    "imf.Studies.from_estimates(ones(10**9), 1)": 100_000,
    "imf.Studies.from_estimates(ones(10**8, 10), 1)": 30_000_000,
    "imf.fuse(imf.Studies.from_tables([1e9], [3e9], [1e9], [3e9]))": 5_000_000,
    "imf.random_effects(imf.Studies.from_estimates([0, 1, 2], 1), draws=10**10)": 2_000_000,
    "imf.random_effects(imf.Studies.from_estimates(ones(10**5), 1))": 200_000_000,
    "imf.random_effects(imf.Studies.from_poisson(ones(10**5), 1), draws=99)": 10_000,
    "imf.meta_regression('~ C(id % 60)', imf.Studies.from_estimates(many.y, 1), data=many)": 50,
    "imf.meta_regression('~ C(id % 9)', imf.Studies.from_estimates(many.y, 1), data=many)": 100_000,
    "imf.random_effects(estimates(200_000, 3))": 100_000,
    "imf.random_effects(estimates(6000, 6), cluster=np.arange(6) // 2)": 5_000,
    "imf.random_effects(estimates(11_000, 1000))": 10_000,
    "imf.random_effects(imf.Studies.from_poisson(ones(10**4, 100), 1))": 2_000,
    "slope(9).predict(many)": 200_000_000,
    "imf.meta_regression('~ C(id % 9)', estimates(20), data=many[:20], draws=2e6).summary()": 10**7,
    "slope(9000, cluster=many.id[:9000] % 3).summary()": 2_000,
    "imf.calibration(lambda rng: 0.5, runs=10**10)": 10_000_000,
    "imf.IntervalGLM(ones(10**4), ones(10**4), ones(10**4, 10**5)).fit()": 300,
    "imf.IntervalGLM(ones(10**8), ones(10**8), ones(10**8, 10)).fit()": 50_000_000,
    "imf.IntervalGLM.from_formula('y ~ C(id)', many).fit()": 50_000_000,
    "fit(wide(99, 12), 'x0', absorb=[f'x{j}' for j in range(1, 12)])": 10,
    "fit(wide(4_500_000, 7), terms(7), absorb='id')": 40_000_000,
    "fit(wide(4_500_000, 7), f'{terms(5)} + [x5 ~ x6]')": 40_000_000,
    "imf.IntervalGLM(0, 1, ones(9 * 10**6, 5), absorb=ones(9 * 10**6))": 40_000_000,
    "fit(wide(9, 1), 'x0', replicates=ones(9, 10**5), replicate_scale=1).conf_int()": 30_000_000,
    "fit(holes, terms(6), family='binomial', nan_policy='bound')": 500,
    "imf.CoarseMNLogit(np.arange(5000) % 100, np.random.default_rng(1).random((5000, 5)))": 200,
    "imf.collection_region(lambda t, x, y: y - t, y=(ones(9), ones(9)), start=ones(10**5))": 50,
    "imf.cut(module(10**5), second)": 500,
    "imf.cut(imf.Module.glm('y ~ (1 | id)', many, family='poisson'))": 30_000,
    "imf.cut(imf.Module.glm('y ~ (1 | id) + (1 | item)', crossed, family='poisson'))": 300,
    "imf.cut(imf.Module.glm('y ~ (1 | id) + (1 | item)', linked))": 1_000_000,
    "imf.cut(module(), second, draws=10**10)": 1_000_000,
    "imf.posterior_bootstrap(module(), second, draws=10**10)": 1_000_000,
    "imf.cut(module(400), second, draws=10**6)": 100_000_000,
    "imf.cut(module(400), second, draws=10**5)": 25_000,
}


@pytest.fixture(scope="module")
def messages():
    env = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    calls = json.dumps(list(LIMITS))
    return json.loads(
        subprocess.check_output([sys.executable, "-c", SETUP], input=calls, text=True, env=env)
    )


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory with RLIMIT_AS")
@pytest.mark.parametrize("call", LIMITS)
def test_limit_is_refused_within_2_gb(call, messages):
    assert messages[call].startswith("ValueError")
    assert f"over the limit of {LIMITS[call]:,}." in messages[call]
