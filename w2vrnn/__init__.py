"""Word embeddings and language models for your own text. Names load on first use, so importing is instant."""

__version__ = "0.1.0"
