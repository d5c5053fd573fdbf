from small_models import run_python, small_model

from hier_zoo.backbones import BACKBONES, Backbone


def test_the_records_load_no_keras():
    code = "import sys; from hier_zoo.backbones import BACKBONES; print(int('keras' in sys.modules))"
    assert run_python(code) == 0


def test_one_record_adds_a_backbone(monkeypatch):
    monkeypatch.setitem(BACKBONES, "shallow", Backbone(blocks=(1, 1, 1), branch_units=(64, 80, 96)))
    model = small_model("b_cnn", backbone="shallow", width=1.0, branch_units=None)
    convolutions = [layer.name for layer in model.layers if hasattr(layer, "filters")]
    assert convolutions == ["block1_conv1", "block2_conv1", "block3_conv1"]
    assert [model.get_layer(f"level{level}_dense1").units for level in (1, 2, 3)] == [64, 80, 96]
