"""Data only: grammars and word lists of the bundled corpora, and the catalogue of public data sets."""
