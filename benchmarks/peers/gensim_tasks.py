"""Times one of gensim's tasks, leaving out its import, and prints the seconds and the result as JSON.

Usage: python gensim_tasks.py vocab CORPUS | load VECTORS.txt | analogies VECTORS.bin QUESTIONS
"""

import json
import sys
import time

from gensim.models import KeyedVectors, Word2Vec

task, path, *rest = sys.argv[1:]
vectors = KeyedVectors.load_word2vec_format(path, binary=True) if task == "analogies" else None
began, result = time.perf_counter(), {}
if task == "vocab":
    Word2Vec(min_count=5).build_vocab(corpus_file=path)
elif task == "load":
    KeyedVectors.load_word2vec_format(path)
else:
    accuracy, sections = vectors.evaluate_word_analogies(rest[0], restrict_vocab=30_000)
    result = {"accuracy": accuracy, "answered": len(sections[-1]["correct"]) + len(sections[-1]["incorrect"])}
print(json.dumps(result | {"seconds": time.perf_counter() - began}))
