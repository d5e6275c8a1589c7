"""Classifiers of text, and models of numeric sequences."""
