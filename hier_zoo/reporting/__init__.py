"""Tables, plots and the HTML report of a run. Nothing here imports Keras."""
