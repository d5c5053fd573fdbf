import keras
import numpy as np
import pytest

from hier_zoo.optimizers import Adam


@pytest.mark.both_backends
@pytest.mark.parametrize(
    "options", [{}, {"weight_decay": 0.1, "beta_1": 0.5, "epsilon": 0.01}, {"amsgrad": True}]
)
def test_adam_takes_the_steps_of_keras_own(options):
    steps = np.random.default_rng(0).normal(size=(5, 3, 4)).astype("float32")

    def after_steps(optimizer):
        weight = keras.Variable(np.ones((3, 4), "float32"))
        for gradient in steps:
            optimizer.apply([keras.ops.convert_to_tensor(gradient)], [weight])
        return [variable.numpy() for variable in (weight, *optimizer.variables)]

    fused, stock = after_steps(Adam(0.1, **options)), after_steps(keras.optimizers.Adam(0.1, **options))
    assert np.abs(stock[0] - 1).min() > 1e-3
    for ours, theirs in zip(fused, stock, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
