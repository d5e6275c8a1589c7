"""Word vectors: training, queries, evaluation and file formats."""
