import os
from pathlib import Path

import pytest
from small_models import run_python, small_data

import hier_zoo

TWO_LOGICAL_DEVICES = """
import json, warnings, keras, numpy, hier_zoo
from small_models import small_data, small_options
if keras.backend.backend() == "tensorflow":
    import tensorflow as tf
    [cpu] = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
def train(name, devices, **more):
    settings = {"epochs": 2, "batch_size": 8, "dtype": "float32", **small_options(name), **more}
    return hier_zoo.train(name, small_data(), devices=devices, **settings)
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    # CapsNet has neither batch norm nor dropout, which would differ by replica.
    one, two = (train("capsnet", devices, optimizer="sgd", learning_rate=0.1) for devices in (1, 2))
    attention = train("ba_cnn", 2, bt_strategy=True, backbone="base_b")
print(json.dumps({
    "gap": max(float(abs(a - b).max()) for a, b in zip(one.model.get_weights(), two.model.get_weights())),
    "losses": [run.history["loss"].tolist() for run in (one, two)],
    "xla": two.environment["xla"],
    "warned": any("without XLA" in str(warning.message) for warning in caught),
    "level_weights": attention.history["level_weight_3"].tolist(),
    "rows": len(hier_zoo.predict(attention, small_data().test.images[:3])),
}))
"""


@pytest.mark.slow
@pytest.mark.both_backends
def test_two_devices_train_as_one_does():
    flags = {"XLA_FLAGS": "--xla_force_host_platform_device_count=2", "CUDA_VISIBLE_DEVICES": ""}
    found = run_python(TWO_LOGICAL_DEVICES, cwd=Path(__file__).parent, env=os.environ | flags)
    assert found["gap"] < 1e-4
    assert found["losses"][1] == pytest.approx(found["losses"][0], rel=1e-4)
    assert found["losses"][0][1] != pytest.approx(found["losses"][0][0], rel=1e-3)
    assert found["warned"] != found["xla"]
    assert found["level_weights"] == pytest.approx([0.1, 1]) and found["rows"] == 3


def test_more_devices_than_there_are_is_an_error():
    with pytest.raises(hier_zoo.InputError, match="devices must be from 1 to"):
        hier_zoo.train("ba_cnn", small_data(), devices=99)
