"""Training on a pretrained backbone: choosing one, caching its features, and getting the most from them."""
