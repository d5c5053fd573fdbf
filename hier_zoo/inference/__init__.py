"""Using a trained model: named predictions, scores on labelled images, and a look inside."""
