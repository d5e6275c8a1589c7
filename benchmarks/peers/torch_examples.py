"""PyTorch models of the shapes of our classifier and seq2seq model. Batches are padded, not packed, which is faster."""

import torch
from torch import nn
from torch.nn import functional


class Classifier(nn.Module):
    def __init__(self, words, dim, hidden):
        super().__init__()
        self.embedding, self.rnn = nn.Embedding(words, dim), nn.LSTM(dim, hidden, bidirectional=True)
        self.output, self.dropout = nn.Linear(4 * hidden, 2), nn.Dropout(0.1)

    def forward(self, inputs):
        outputs, (last, _) = self.rnn(self.dropout(self.embedding(inputs["ids"])))
        peaks = outputs.masked_fill(inputs["mask"][..., None] == 0, -1e9).max(0).values
        return self.output(self.dropout(torch.cat([peaks, *last], 1)))


class Seq2seq(nn.Module):
    def __init__(self, words, dim, hidden):
        super().__init__()
        self.source, self.target = nn.Embedding(words, dim), nn.Embedding(words, dim)
        nn.init.uniform_(self.target.weight, -0.1, 0.1)
        self.encoder, self.decoder = nn.LSTM(dim, hidden, bidirectional=True), nn.LSTM(dim, 2 * hidden)
        self.projection, self.dropout = nn.Linear(4 * hidden, dim, bias=False), nn.Dropout(0.1)
        self.bias = nn.Parameter(torch.zeros(words))

    def encode(self, inputs):
        memory, (last, _) = self.encoder(self.dropout(self.source(inputs["source"])))
        start = torch.cat([*last], 1)[None]
        return memory.transpose(0, 1), (start, torch.zeros_like(start))

    def decode(self, ids, state, memory, mask):
        outputs, state = self.decoder(self.dropout(self.target(ids)), state)
        scores = (outputs.transpose(0, 1) @ memory.transpose(1, 2)).masked_fill(mask.T[:, None] == 0, -1e9)
        seen = torch.cat([outputs, (scores.softmax(2) @ memory).transpose(0, 1)], 2)
        return functional.linear(self.projection(self.dropout(seen)), self.target.weight, self.bias).flatten(
            0, 1
        ), state

    def forward(self, inputs):
        memory, state = self.encode(inputs)
        return self.decode(inputs["previous"], state, memory, inputs["mask"])[0]

    def greedy(self, inputs):
        (memory, state), ids = self.encode(inputs), inputs["previous"][:1]
        for _ in inputs["previous"]:
            logits, state = self.decode(ids, state, memory, inputs["mask"])
            ids = logits.argmax(1)[None]


def programs(model, batch, mode):
    """A training step with Adam and clipping, and a prediction."""
    inputs = {name: torch.tensor(array).long() for name, array in batch.items()}
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, fused=True)

    def train():
        model.train()
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=mode == "bfloat16"):
            loss = functional.cross_entropy(model(inputs), inputs["targets"].flatten())
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.25)
        optimizer.step()

    def predict():
        model.eval()
        with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16, enabled=mode == "bfloat16"):
            getattr(model, "greedy", model)(inputs)

    return train, predict
