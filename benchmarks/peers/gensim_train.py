"""Trains word2vec with gensim's fastest input path.

Usage: python gensim_train.py CORPUS OUTPUT KEY=VALUE...   (Word2Vec's own keyword arguments)
"""

import ast
import sys

from gensim.models import Word2Vec

corpus, output, *pairs = sys.argv[1:]
options = {key: ast.literal_eval(value) for key, value in (pair.split("=") for pair in pairs)}
Word2Vec(corpus_file=corpus, **options).wv.save_word2vec_format(output, binary=True)
