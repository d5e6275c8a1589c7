"""Skip-gram and CBOW. Read `reference.py` first: the other modules compute the same, quickly."""
