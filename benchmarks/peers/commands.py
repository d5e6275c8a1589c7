"""What a user of gensim or KenLM runs in place of one of our commands.

Usage: python commands.py NAME, in the folder that benchmarks/commands.py has filled.
"""

import sys

name = sys.argv[1]
if name == "score":
    import kenlm

    model = kenlm.Model("ngram.arpa")
    with open("text.txt", encoding="utf-8") as lines:
        sys.stdout.writelines(f"{model.score(line)}\n" for line in lines)
    sys.exit()

from gensim.models import KeyedVectors, Word2Vec  # noqa: E402

if name == "build-vocab":
    Word2Vec(min_count=1, vector_size=1).build_vocab(corpus_file="text.txt")
elif name == "train-embeddings":
    options = {"sg": 1, "vector_size": 128, "sample": 1e-4, "epochs": 2, "workers": int(sys.argv[2])}
    Word2Vec(corpus_file="text.txt", **options).wv.save("peer.kv")
else:
    vectors = KeyedVectors.load("peer.kv", mmap="r")
    if name == "query":
        print(vectors.most_similar(["the", "of"], ["and"]))
    elif name == "embed":
        with open("part.txt", encoding="utf-8") as lines:
            for line in lines:
                print(*vectors.get_mean_vector(line.split() or ["the"]))
    elif name == "eval-embeddings":
        print(vectors.evaluate_word_analogies(sys.argv[2])[0])
    else:
        vectors.save_word2vec_format("peer.txt")
