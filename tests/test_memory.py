"""A process that trains many models holds none of the finished ones."""

import gc

import keras
import pytest
from small_models import SHAPE, binary_tree, small_data, small_model

import hier_zoo
from hier_zoo.layers import DepthwiseConv2D

tf = pytest.importorskip("tensorflow")
TREE = binary_tree(2)


def count_variables_and_graphs():
    # A `tf.function` frees its graphs in a finaliser, so they go only in the next round.
    while gc.collect():
        pass
    alive = gc.get_objects()
    # A graph keeps a variable's memory through its handle, also after the `tf.Variable` has gone.
    handles = [item for item in alive if issubclass(type(item), tf.Tensor) and item.dtype == tf.resource]
    graphs = [item for item in alive if issubclass(type(item), tf.Graph)]
    return len(handles), len(graphs)


def train_capsules_on_a_depthwise_backbone(jit_compile):
    backbone = keras.Sequential([keras.Input(SHAPE), DepthwiseConv2D(3, strides=4, use_bias=False)])
    model = small_model("hd_capsnet", TREE, backbone=backbone, dtype="float32")
    data = small_data(TREE, count=4)
    hier_zoo.train(model, data, epochs=1, batch_size=4, jit_compile=jit_compile, verbose=False)
    return model


@pytest.mark.parametrize("jit_compile", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_three_runs_hold_no_more_than_one(jit_compile):
    model = train_capsules_on_a_depthwise_backbone(jit_compile)
    weight_count = len(model.weights)
    variables_with_model, _ = count_variables_and_graphs()
    del model
    variables, graphs = count_variables_and_graphs()
    assert variables <= variables_with_model - weight_count

    for _ in range(2):
        train_capsules_on_a_depthwise_backbone(jit_compile)
    later_variables, later_graphs = count_variables_and_graphs()
    assert later_variables <= variables and later_graphs <= graphs
