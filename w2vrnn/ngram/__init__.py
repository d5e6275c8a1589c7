"""N-gram language models: Kneser-Ney estimation, the trie, and ARPA files."""
