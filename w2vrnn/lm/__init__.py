"""Language models: training, scoring and decoding."""
