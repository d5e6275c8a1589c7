"""A tied PyTorch language model's training step: full softmax, dropout, and SGD with clipping."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self, cell, words, width, layers):
        super().__init__()
        self.embedding, self.output = nn.Embedding(words, width), nn.Linear(width, words)
        nn.init.uniform_(self.embedding.weight, -0.1, 0.1)
        self.output.weight = self.embedding.weight
        self.rnn, self.dropout = getattr(nn, cell.upper())(width, width, layers, dropout=0.2), nn.Dropout(0.2)

    def forward(self, ids, state):
        outputs, state = self.rnn(self.dropout(self.embedding(ids)), state)
        return self.output(self.dropout(outputs)), state


def stepper(mode, device, threads, cell, words, width, layers, batch, bptt):
    """`mode` is float32, bfloat16 (autocast), or graph (float16 autocast inside a CUDA graph)."""
    torch.set_num_threads(threads)
    model = Model(cell, words, width, layers).to(device)
    optimizer = torch.optim.SGD(model.parameters(), 1.0)
    block = torch.randint(words, (bptt + 1, batch), device=device)
    state = torch.zeros(1 + (cell == "lstm"), layers, batch, width, device=device)
    bfloat16 = {"float32": None, "bfloat16": torch.bfloat16, "graph": torch.float16}[mode]

    def step():
        optimizer.zero_grad()
        with torch.autocast(device, bfloat16, enabled=bool(bfloat16), cache_enabled=False):
            logits, new = model(block[:-1], tuple(state) if cell == "lstm" else state[0])
            loss = nn.functional.cross_entropy(logits.flatten(0, 1), block[1:].flatten())
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.25)
        optimizer.step()
        state.copy_(torch.stack(new).detach() if cell == "lstm" else new.detach())
        return loss.detach()

    run = step
    if mode == "graph":
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(3):
                step()
        torch.cuda.synchronize()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            loss = step()

        def run(keep=step):  # the graph reads and writes the memory that `step` holds
            graph.replay()
            return loss

    return run
