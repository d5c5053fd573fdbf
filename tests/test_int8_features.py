"""A frozen transformer in int8: close to float32, and the same in training and in prediction."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from small_models import RAGGED, examples, run_python
from tiny_transformers import serve_from_a_tiny_hub

import hier_zoo
from hier_zoo.inference.prediction import raw_scores
from hier_zoo.models import frozen
from hier_zoo.serving import int8, int8_backbone
from hier_zoo.serving.editable_graph import EditableGraph
from hier_zoo.serving.feature_runners import OnnxRuntimeRunner, OpenVinoRunner
from hier_zoo.serving.runtimes import open_onnx

pytestmark = pytest.mark.skipif(not int8_backbone.is_available(), reason="int8 features are for x86 CPUs")


def round_product(sizes, kernel):
    """Returns a portable int8 graph of `(pixels - 128) * sizes @ kernel`, with pixels in 48 rows."""
    constants = {"shape": np.array([48, 128]), "middle": np.float32(128), "sizes": sizes, "kernel": kernel}
    nodes = [
        helper.make_node("Cast", ["images"], ["pixels"], to=onnx.TensorProto.FLOAT),
        helper.make_node("Reshape", ["pixels", "shape"], ["rows"]),
        helper.make_node("Sub", ["rows", "middle"], ["centered"]),
        helper.make_node("Mul", ["centered", "sizes"], ["tokens"]),
        helper.make_node("MatMul", ["tokens", "kernel"], ["features"]),
    ]
    images = helper.make_tensor_value_info("images", onnx.TensorProto.UINT8, (1, 32, 64, 3))
    product = helper.make_tensor_value_info("features", onnx.TensorProto.FLOAT, (48, 128))
    tensors = [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "outliers", [images], [product], tensors)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)
    editable = EditableGraph(model)
    int8.round_products(editable, (32, 64, 3), portable=True)
    return editable.serialize()


def test_large_tokens_and_channels_do_not_ruin_a_product():
    generator = np.random.default_rng(0)
    sizes = np.ones((48, 128), "f")
    sizes[5] *= 300
    sizes[:, 7] *= 100
    kernel = generator.normal(size=(128, 128)).astype("f")
    kernel[7] /= 100
    run = open_onnx(round_product(sizes, kernel))

    image = generator.integers(0, 256, (1, 32, 64, 3), np.uint8)
    expected = (image.reshape(48, 128) - 128.0) * sizes @ kernel
    found = run(image)["features"]
    errors = np.linalg.norm(found - expected, axis=1) / np.linalg.norm(expected, axis=1)
    assert errors.min() > 0.001 and errors.max() < 0.05


@pytest.mark.parametrize("runner", [OnnxRuntimeRunner, OpenVinoRunner])
def test_the_largest_products_do_not_overflow(runner):
    kernel = np.random.default_rng(0).uniform(0, 1, (128, 128)).astype("f")
    graph = round_product(np.ones((48, 128), "f"), kernel)
    [codes] = [
        numpy_helper.to_array(tensor).astype(int)
        for tensor in onnx.load_from_string(graph).graph.initializer
        if tensor.dims == [128, 128]
    ]
    assert codes.max() > 64 and 255 * (codes[::2] + codes[1::2]).max() < 2**15

    # Only a CPU without VNNI could overflow here.
    shades = [255, 200, 250, 140, 255]
    found = runner(graph, cores=2)([np.full((1, 32, 64, 3), shade, np.uint8) for shade in shades])
    expected = [np.full((48, 128), shade - 128) @ kernel for shade in shades]
    np.testing.assert_allclose(found, expected, rtol=0.02)


def test_rewriting_keeps_a_constant_that_only_a_branch_reads():
    def describe(name):
        return helper.make_tensor_value_info(name, onnx.TensorProto.UINT8, (1,))

    branch = helper.make_graph(
        [helper.make_node("Add", ["images", "step"], ["sum"])], "add", [], [describe("sum")]
    )
    choice = helper.make_node("If", ["always"], ["result"], then_branch=branch, else_branch=branch)
    constants = {"always": np.array(True), "step": np.array([3], np.uint8), "unused": np.zeros(2)}
    tensors = [numpy_helper.from_array(value, name) for name, value in constants.items()]
    graph = helper.make_graph([choice], "branches", [describe("images")], [describe("result")], tensors)
    editable = EditableGraph(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)
    )
    editable.replace_nodes(editable.nodes)
    assert set(editable.constants) == {"always", "step"}
    assert open_onnx(editable.serialize())(np.array([4], np.uint8))["result"] == 7


def test_training_and_prediction_use_the_same_features(tmp_path, monkeypatch):
    monkeypatch.setenv("HIER_ZOO_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(frozen, "FEWEST_INT8_WEIGHTS", 0)
    serve_from_a_tiny_hub(tmp_path, monkeypatch)
    images, leaves = examples(count=24, shape=(28, 28, 3))
    data = hier_zoo.Dataset.from_arrays(images[6:], leaves[6:], RAGGED, validation=(images[:6], leaves[:6]))
    options = {"backbone": "dinov2_base", "backbone_size": 28, "frozen": True, "branch_units": 8}
    options["dtype"] = "float32"  # Heads in bfloat16 would add rounding of their own.
    run = hier_zoo.train("b_cnn", data, out=tmp_path / "run", epochs=1, verbose=False, **options)

    [graph] = (tmp_path / "cache" / "backbones").iterdir()
    graph.write_bytes(graph.read_bytes()[:1000])
    model = hier_zoo.load(run.folder)
    leaf_level = RAGGED.level_names[-1]
    in_training, in_float = run.held_out.scores[leaf_level], model.predict_on_batch(images[:6])[leaf_level]
    np.testing.assert_allclose(raw_scores(model, images[:6])[leaf_level], in_training, atol=0.01)
    np.testing.assert_allclose(raw_scores(model, images[3:4])[leaf_level], in_training[3:4], atol=0.01)
    assert 0.001 < np.linalg.norm(in_float - in_training) / np.linalg.norm(in_float) < 0.2

    gain = next(weight for weight in model.weights if weight.path.endswith("final_norm/gamma"))
    gain.assign(-gain)
    assert np.abs(raw_scores(model, images[:6])[leaf_level] - in_training).max() > 1


def test_the_runtimes_report_to_nobody():
    code = """if True:
        import json, os, sys
        from hier_zoo.serving.feature_runners import import_openvino
        import_openvino().Core()
        print(json.dumps([os.environ["ORT_DISABLE_TELEMETRY"], "openvino_telemetry" in sys.modules]))"""
    assert run_python(code) == ["1", False]
