"""`train` with what Keras users bring: compiled models, callbacks and `tf.data`."""

import keras
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from small_models import RAGGED, SHAPE, examples, small_data

import hier_zoo
from hier_zoo import InputError, Recipe, Taxonomy
from hier_zoo.losses import MarginLoss

DATA = small_data()
PLAIN = {"flip": False, "shift": 0.0, "verbose": False}
LEVEL_WEIGHTS = [0.2, 0.3, 0.5]


def linear_model(taxonomy=RAGGED):
    """With both kinds of penalty, which reach the loss in different ways."""
    keras.utils.set_random_seed(0)
    images = keras.Input(SHAPE)
    pooled = keras.layers.GlobalAveragePooling2D()(images / 64 - 2)
    hidden = keras.layers.Dense(8, "tanh", kernel_regularizer="l2", activity_regularizer="l1")(pooled)
    heads = zip(taxonomy.level_names, taxonomy.slot_counts, strict=True)
    scores = {name: keras.layers.Dense(count)(hidden) for name, count in heads}
    return hier_zoo.HierarchicalModel(images, scores, taxonomy=taxonomy)


def distance(first, second):
    return max(np.abs(a - b).max() for a, b in zip(first.get_weights(), second.get_weights(), strict=True))


@pytest.mark.both_backends
def test_train_takes_the_steps_of_fit_with_what_was_compiled():
    trained, fitted, default = linear_model(), linear_model(), linear_model()
    for model in (trained, fitted):
        model.compile(keras.optimizers.RMSprop(0.01), MarginLoss(), LEVEL_WEIGHTS)
    whole = {"epochs": 3, "batch_size": len(DATA.train)}
    run = hier_zoo.train(trained, DATA, **whole, **PLAIN)
    history = fitted.fit(DATA.train.images, DATA.train.labels, verbose=0, **whole).history
    hier_zoo.train(default, DATA, **whole, **PLAIN)
    assert distance(trained, fitted) < 1e-4 < 0.01 < distance(default, fitted)
    for name, values in history.items():
        np.testing.assert_allclose(run.history[name], values, atol=1e-4)
    assert run.settings["compiled_loss"]["name"] == "MarginLoss"
    with pytest.raises(InputError, match="label_smoothing=0"):
        hier_zoo.train(trained, DATA, label_smoothing=0.1)


def test_the_call_of_train_wins_over_a_compiled_optimizer():
    model = linear_model()
    model.compile(keras.optimizers.SGD(1.0), loss_weights=[0.1, 0.2, 0.7])
    before = model.get_weights()
    hier_zoo.train(model, DATA, epochs=1, learning_rate=0.0, **PLAIN)
    assert all(np.array_equal(a, b) for a, b in zip(before, model.get_weights(), strict=True))


class Diary(keras.callbacks.Callback):
    def __init__(self):
        super().__init__()
        self.events, self.weights = [], []

    def on_train_begin(self, logs=None):
        self.events.append("begin")

    def on_train_batch_end(self, batch, logs=None):
        self.weights.append(self.model.get_weights()[1])

    def on_epoch_end(self, epoch, logs=None):
        self.events.append((epoch, logs["val_loss"]))

    def on_train_end(self, logs=None):
        self.events.append("end")


@pytest.mark.both_backends
def test_callbacks_see_one_fit_of_the_users_model_and_can_steer_it(tmp_path):
    model, diary = linear_model(), Diary()
    rates = [0.05, 0.05, 30.0, 30.0, 0.05]
    callbacks = [
        diary,
        keras.callbacks.LearningRateScheduler(lambda epoch, _: rates[epoch]),
        keras.callbacks.EarlyStopping(patience=2, restore_best_weights=True),
        keras.callbacks.CSVLogger(tmp_path / "log.csv"),
        keras.callbacks.ModelCheckpoint(tmp_path / "best.keras", save_best_only=True),
    ]
    recipe = Recipe(epochs=5, batch_size=12, schedule="constant")
    run = hier_zoo.train(model, DATA, recipe, callbacks=callbacks, verbose=False)
    assert run.history["learning_rate"].tolist() == pytest.approx(rates[:4])
    assert diary.events == ["begin", *enumerate(run.history["val_loss"]), "end"]
    assert len({weights.tobytes() for weights in diary.weights}) == 8
    assert len(pd.read_csv(tmp_path / "log.csv")) == 4
    np.testing.assert_array_equal(model.get_weights()[1], diary.weights[3])
    assert distance(hier_zoo.load(tmp_path / "best.keras"), model) == 0
    with pytest.raises(InputError, match='schedule="constant"'):
        hier_zoo.train(model, DATA, callbacks=callbacks)


def test_tensorboard_logs_training_and_validation(tmp_path):
    import tensorflow as tf

    hier_zoo.train(linear_model(), DATA, epochs=2, callbacks=[keras.callbacks.TensorBoard(tmp_path)], **PLAIN)
    for part in ("train", "validation"):
        [file] = (tmp_path / part).iterdir()
        events = tf.compat.v1.train.summary_iterator(str(file))
        steps = [e.step for e in events for value in e.summary.value if value.tag == "epoch_exact_match"]
        assert steps == [0, 1]


def test_a_pipeline_is_read_anew_in_every_epoch(tmp_path):
    import tensorflow as tf

    reads = []

    def note(image, label):
        seen = tf.numpy_function(lambda label: reads.append(label) or label, [label], label.dtype)
        return image, tf.ensure_shape(seen, ())

    images, leaves = examples(count=48)
    pipeline = tf.data.Dataset.from_tensor_slices((images, leaves)).shuffle(48).map(note).batch(5)
    validation = tf.data.Dataset.from_tensor_slices(examples(seed=1))
    options = {"epochs": 8, "learning_rate": 0.1, "batch_size": 8, **PLAIN}
    run = hier_zoo.train(linear_model(), pipeline, out=tmp_path, validation_data=validation, **options)
    assert len(reads) >= 9 * 48 and run.metrics["exact_match"] > 0.75 and run.calibration
    again = hier_zoo.train(linear_model(), pipeline, out=tmp_path, validation_data=validation, **options)
    assert again.metrics == run.metrics
    other = pipeline.map(lambda images, labels: (255 - images, labels))
    with pytest.raises(InputError, match="the images, their labels"):
        hier_zoo.train(linear_model(), other, out=tmp_path, validation_data=validation, **options)
    with pytest.raises(InputError, match="never ends"):
        hier_zoo.train(linear_model(), pipeline.repeat())


def test_the_folders_of_keras_loader_are_matched_by_name(tmp_path):
    taxonomy = Taxonomy.from_paths([("b", "white"), ("a", "black")])
    for name, value in (("black", 0), ("white", 255)):
        (tmp_path / name).mkdir()
        for number in range(8):
            Image.new("RGB", SHAPE[:2], (value, value, number)).save(tmp_path / name / f"{number}.png")
    pipeline = keras.utils.image_dataset_from_directory(tmp_path, image_size=SHAPE[:2], verbose=False)
    run = hier_zoo.train(linear_model(taxonomy), pipeline, epochs=5, learning_rate=0.1, **PLAIN)
    answers = hier_zoo.predict(run, [tmp_path / "black" / "0.png", tmp_path / "white" / "0.png"])
    assert answers["level2"].tolist() == ["black", "white"]
