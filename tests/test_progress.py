"""The line per epoch that a log gets."""

from hier_zoo.training import progress


def test_the_time_left_ignores_a_compilation_and_a_pause(capsys):
    shown = progress.Progress(epochs=10, steps=5, first_epoch=2)
    for epoch, seconds in enumerate([50, 10, 10, 3600], start=2):
        shown.on_epoch_begin(epoch)
        shown.show_epoch({"loss": 1.0, "seconds": seconds})
    assert capsys.readouterr().err.splitlines()[1:] == [
        "Epoch 3/10: loss 1.000; 05:50 left",
        "Epoch 4/10: loss 1.000; 01:00 left",
        "Epoch 5/10: loss 1.000; 00:50 left",
        "Epoch 6/10: loss 1.000; 00:40 left",
    ]
