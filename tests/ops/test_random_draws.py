"""`dnn.random`: distributions against SciPy, seeds, counters and gradients."""

import inspect
import itertools

import keras
import numpy as np
import pytest
from scipy import special, stats

import dnn
from dnn import ops, random
from dnn.core.errors import DNNShapeError, DNNTypeError, DNNValueError, GraphError
from dnn.graph.context import overriding
from dnn.testing import check_double_backward

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

N = 50_000
UNLIKELY = 1e-3


def assert_frequencies(values, probabilities):
    """A chi-squared test of integers from 0 up."""
    counts = np.bincount(values.astype(int).ravel(), minlength=len(probabilities))
    possible = np.asarray(probabilities) > 0
    assert not counts[~possible].any()
    wanted = np.asarray(probabilities, float)[possible]
    assert stats.chisquare(counts[possible], wanted / wanted.sum() * values.size).pvalue > UNLIKELY


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("name", "parameters", "law"),
    [
        ("uniform", (-3, 2), stats.uniform(-3, 5)),
        ("normal", (1, 2.5), stats.norm(1, 2.5)),
        ("truncated_normal", (1, 2.5), stats.truncnorm(-2, 2, 1, 2.5)),
        *[("gamma", (alpha,), stats.gamma(alpha)) for alpha in (0.1, 1, 3.5, 1e5)],
        *[("beta", pair, stats.beta(*pair)) for pair in [(0.5, 0.5), (2, 7), (0.2, 300)]],
    ],
)
def test_continuous_distribution(name, parameters, law, dtype):
    x = getattr(random, name)((N,), *parameters, dtype=dtype, seed=1).numpy()
    assert x.dtype == dtype
    assert stats.kstest(x, law.cdf).pvalue > UNLIKELY
    assert law.support()[0] <= x.min()
    assert x.max() <= law.support()[1]


def test_normal_has_its_tails():
    x = random.normal((1_000_000,), seed=1).numpy()
    edges = [-np.inf, -4, -3, 0, 3, 4, np.inf]
    assert_frequencies(np.digitize(x, edges) - 1, np.diff(special.ndtr(edges)))


def test_beta_with_tiny_parameters_is_a_coin():
    x = random.beta((N,), 1e-6, 3e-6, seed=1).numpy()
    assert np.isfinite(x).all()
    assert_frequencies(x.round(), [0.75, 0.25])


@pytest.mark.parametrize(("n", "p"), [(1, 0.3), (16, 0.8), (17, 0.5), (200, 0.01), (10**9, 0.4)])
def test_binomial(n, p):
    x, law = random.binomial((N // 5,), n, p, "int64", seed=1).numpy(), stats.binom(n, p)
    edges = np.unique(law.ppf(np.linspace(0.02, 0.98, 25)))
    assert_frequencies(np.searchsorted(edges, x), np.diff([0, *law.cdf(edges), 1]))


def test_binomial_of_certainties():
    x = random.binomial((50, 4), [0, 5, 1000, 1000], [0.5, 1, 1, 0])
    np.testing.assert_array_equal(x.numpy(), np.tile(np.float32([0, 5, 1000, 0]), (50, 1)))
    assert x.dtype == "float32"


@pytest.mark.parametrize(
    ("low", "high", "dtype"), [(-3, 4, "int32"), (0, 256, "uint8"), (-128, 128, "int8")]
)
def test_randint(low, high, dtype):
    x = random.randint((N,), low, high, dtype, seed=1).numpy()
    assert x.dtype == dtype
    assert_frequencies(x.astype(int) - low, np.ones(high - low))


def test_randint_is_fair_over_most_of_int64():
    x = random.randint((N,), -(2**63), 2**62, "int64", seed=1).numpy()
    assert_frequencies((x >> 62) + 2, np.ones(3))


@pytest.mark.parametrize("classes", [1, 2, 5, 8])
def test_categorical(classes):
    logits = np.random.default_rng(0).normal(size=(3, classes + 2))
    logits[0, [0, -1]] = logits[1, 1] = -np.inf
    logits[0, 1:-1], logits[2] = 0, logits[2] + 1e4
    x = random.categorical(logits, N, seed=classes).numpy()
    assert (x.shape, x.dtype) == ((3, N), "int32")
    if classes == 1:
        assert (x[0] == 1).all()
    for row in range(classes == 1, 3):
        assert_frequencies(x[row], special.softmax(logits[row]))


def test_shuffle_gives_any_order_equally_often():
    orders = list(itertools.permutations(range(3)))
    found = [tuple(random.shuffle(np.arange(3), seed=seed).numpy()) for seed in range(600)]
    assert_frequencies(np.array([orders.index(order) for order in found]), np.ones(6))


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_shuffle_keeps_slices_whole(axis):
    x = np.arange(7 * 8 * 9).reshape(7, 8, 9)
    order = random.shuffle(np.arange(x.shape[axis]), seed=2).numpy()
    assert order.tolist() != sorted(order)
    np.testing.assert_array_equal(random.shuffle(x, axis, seed=2), np.take(x, order, axis))


def test_shuffle_sends_gradients_back_to_their_places():
    x = dnn.Tensor(np.arange(12.0).reshape(4, 3), requires_grad=True)
    y = random.shuffle(x)
    np.testing.assert_array_equal(dnn.grad(y, x, y.numpy())[0], x)


def test_dropout():
    x = dnn.Tensor(np.full((N // 10, 10), 3, "float32"), requires_grad=True)
    y = random.dropout(x, 0.25, seed=1)
    assert_frequencies(y.numpy(), [0.25, 0, 0, 0, 0.75])
    np.testing.assert_allclose(dnn.grad(y, x)[0], y.numpy() / 3)
    rows = random.dropout(x, 0.25, (None, 1), seed=1).numpy()
    assert (rows == rows[:, :1]).all()
    assert_frequencies(rows[:, 0], [0.25, 0, 0, 0, 0.75])
    np.testing.assert_array_equal(random.dropout(x, 0), x)
    np.testing.assert_array_equal(random.dropout(x, 1.0), np.zeros(x.shape))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_uniform_never_reaches_maxval(dtype):
    step, largest = float(np.finfo(dtype).eps), float(np.finfo(dtype).max)
    x = random.uniform((1000,), 1, 1 + 2 * step, dtype, seed=1).numpy()
    assert set(x.tolist()) == {1, 1 + step}
    assert random.uniform((N,), dtype=dtype, seed=1).numpy().max() < 1
    assert np.isfinite(random.uniform((1000,), -largest, largest, dtype).numpy()).all()
    np.testing.assert_array_equal(random.uniform((3,), 2, 2, dtype), 2)


def test_float64_draws_use_their_precision():
    assert (random.uniform((100,), dtype="float64", seed=1).numpy() * 2**33 % 1 != 0).all()
    assert random.normal((), 0.1, 0, "float64").item() == 0.1


DRAWS = {
    "uniform": lambda shape, seed: random.uniform(shape, seed=seed),
    "normal": lambda shape, seed: random.normal(shape, seed=seed),
    "truncated_normal": lambda shape, seed: random.truncated_normal(shape, seed=seed),
    "randint": lambda shape, seed: random.randint(shape, 0, 1000, seed=seed),
    "gamma": lambda shape, seed: random.gamma(shape, 0.8, seed=seed),
    "beta": lambda shape, seed: random.beta(shape, 2, 3, seed=seed),
    "binomial": lambda shape, seed: random.binomial(shape, 70, 0.4, seed=seed),
    "dropout": lambda shape, seed: random.dropout(np.ones(shape), 0.5, seed=seed),
    "categorical": lambda shape, seed: random.categorical(
        np.zeros((shape[0], 9)), shape[1], seed=seed
    ),
    "shuffle": lambda shape, seed: random.shuffle(np.arange(np.prod(shape)), 0, seed).reshape(
        shape
    ),
}
each_draw = pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)


@each_draw
def test_seeds_repeat(draw):
    def sequence(seed):
        return [draw((4, 20), seed).numpy().tolist() for _ in range(2)]

    first, second = sequence(5)
    assert first == second != sequence(6)[0]
    generator = random.SeedGenerator(5)
    first, second = sequence(generator)
    assert first != second
    assert generator.counter == 2
    assert sequence(random.SeedGenerator(5)) == [first, second]
    generator.counter = 1
    assert sequence(generator)[0] == second
    dnn.utils.set_random_seed(1)
    first, second = sequence(None)
    dnn.utils.set_random_seed(1)
    assert first != second
    assert sequence(None) == [first, second]


@each_draw
def test_successive_draws_and_neighbours_are_independent(draw):
    generator = random.SeedGenerator(0)
    draws = [draw((2, 10_000), seed).numpy() for seed in (generator, generator, 1, 2, None, None)]
    series = [part for x in draws for part in (x[0, ::2], x[0, 1::2], x[1, ::2])]
    correlations = np.corrcoef(series) - np.eye(len(series))
    assert np.abs(correlations).max() < 4.5 / np.sqrt(5000)


@pytest.mark.parametrize("name", [name for name in DRAWS if name != "shuffle"])
def test_a_part_of_the_batch_draws_its_rows_of_the_whole(name):
    draw = DRAWS[name]
    whole = draw((9, 40), 3).numpy()
    with overriding(first_row=4):
        np.testing.assert_array_equal(draw((3, 40), 3), whole[4:7])


def test_a_scalar_is_the_same_for_every_part_of_the_batch():
    with overriding(first_row=4):
        part = random.normal((), seed=3).item()
    assert part == random.normal((), seed=3).item()


@each_draw
def test_empty_draw(draw):
    assert draw((0, 3), None).shape == (0, 3)


@pytest.mark.parametrize("name", [name for name in DRAWS if name not in ("categorical", "shuffle")])
def test_scalar_draw(name):
    y = DRAWS[name]((), 1)
    assert (y.shape, y.item()) == ((), DRAWS[name]((1,), 1).item())


class Noise(dnn.Layer):
    def call(self, x):
        return x + random.normal(ops.shape(x))


def test_unseeded_draws_in_a_model_come_from_its_own_stream():
    def outputs(disturb):
        dnn.utils.set_random_seed(4)
        model, results = dnn.Sequential([dnn.Input((3,)), Noise()]), []
        for _ in range(2):
            if disturb:
                random.normal((5,))
                dnn.Sequential([dnn.Input((3,)), Noise()])(np.zeros((2, 3)))
            results.append(model(np.zeros((2, 3))).numpy().tolist())
        return results

    first, second = outputs(disturb=False)
    assert first != second
    assert outputs(disturb=True) == [first, second]


def test_symbolic_parameters_draw_anew_at_each_call():
    generator, inputs = random.SeedGenerator(2), dnn.Input((2,), batch_size=3)
    model = dnn.Model(inputs, random.uniform((3, 2), 1, inputs, seed=generator))
    assert (model.output.shape, generator.counter) == ((3, 2), 0)
    twin, high = random.SeedGenerator(2), np.full((3, 2), 5, "float32")
    for _ in range(2):
        np.testing.assert_array_equal(model(high), random.uniform((3, 2), 1, 5, seed=twin))


@pytest.mark.parametrize("name", ["normal", "truncated_normal", "uniform"])
def test_gradients_reach_the_parameters(name):
    function = getattr(random, name)
    a, b = dnn.Tensor([1.0, -2.0], requires_grad=True), dnn.Tensor(3.0, requires_grad=True)
    noise = function((5, 2), seed=7).numpy()
    by_a, by_b = dnn.grad(function((5, 2), a, b, seed=7), [a, b])
    np.testing.assert_allclose(by_a, 5 - noise.sum(0) * (name == "uniform"), rtol=1e-5)
    np.testing.assert_allclose(by_b, noise.sum(), rtol=1e-5)
    assert by_a.dtype == by_b.dtype == "float32"
    check_double_backward(
        lambda a, b: function((5, 2), a, b, "float64", seed=7) ** 3,
        [np.array([1.0, -2.0]), np.array(3.0)],
        None,
        None,
    )


def test_gamma_refuses_a_gradient_rather_than_give_zero():
    alpha = dnn.Tensor([2.0], requires_grad=True)
    with pytest.raises(GraphError, match=r"random\.gamma.*stop_gradient"):
        random.gamma((3,), alpha).backward()


@pytest.mark.parametrize(
    ("name", "args", "error", "words"),
    [
        ("normal", [(None, 2)], DNNValueError, "known sizes"),
        ("normal", [(-1,)], DNNValueError, "known sizes"),
        ("normal", [(2,), np.zeros((3, 2))], DNNShapeError, "`mean`"),
        ("uniform", [(2,), 0, 9, "int32"], DNNTypeError, "float"),
        ("uniform", [(2,), 3, 2], DNNValueError, "minval <= maxval"),
        ("uniform", [(2,), 0, np.inf], DNNValueError, "finite"),
        ("randint", [(2,), 0, 9, "float32"], DNNTypeError, "integer"),
        ("randint", [(2,), 3, 3], DNNValueError, "minval < maxval"),
        ("randint", [(2,), 0, 2.5], DNNValueError, "integers"),
        ("randint", [(2,), 0, 257, "uint8"], DNNValueError, "range of uint8"),
        ("categorical", [[0.0, 1.0], 2], DNNShapeError, "classes"),
        ("categorical", [[[0.0, np.nan]], 2], DNNValueError, "finite"),
        ("categorical", [[[-np.inf, -np.inf]], 2], DNNValueError, "finite"),
        ("gamma", [(2,), 0], DNNValueError, "above 0"),
        ("beta", [(2,), 1, np.nan], DNNValueError, "above 0"),
        ("binomial", [(2,), 2.5, 0.5], DNNValueError, "whole"),
        ("binomial", [(2,), 2, 1.5], DNNValueError, "from 0 to 1"),
    ],
)
def test_misuse_names_the_draw(name, args, error, words):
    with pytest.raises(error, match=f"random.{name}.*{words}"):
        getattr(random, name)(*args)


def test_a_seed_of_another_kind_is_refused():
    with pytest.raises(DNNValueError, match="SeedGenerator"):
        random.normal((2,), seed=np.random.default_rng(0))


@pytest.mark.parametrize("name", DRAWS)
def test_signature_is_that_of_keras(name):
    def parameters(module):
        listed = inspect.signature(getattr(module, name)).parameters.values()
        return [(parameter.name, parameter.default) for parameter in listed]

    assert parameters(random) == parameters(keras.random)
