"""A tied PyTorch language model: a training step (full softmax, dropout, SGD with clipping), sampling and scoring."""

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


@torch.inference_mode()
def sample(model, length, mode):
    ids, state = torch.zeros(1, 1, dtype=torch.long), None
    with torch.autocast("cpu", torch.bfloat16, enabled=mode == "bfloat16"):
        for _ in range(length):
            logits, state = model(ids, state)
            ids = torch.multinomial(logits[0].float().softmax(1), 1)


@torch.inference_mode()
def running_loss(model, lines):
    ids, state, total = torch.tensor([0, *(token for line in lines for token in line)]), None, 0.0
    for start in range(0, len(ids) - 1, 1024):
        block = ids[start : start + 1025]
        logits, state = model(block[:-1, None], state)
        total += nn.functional.cross_entropy(logits[:, 0], block[1:], reduction="sum").item()
    return total


@torch.inference_mode()
def line_losses(model, lines, mode):
    """In batches of 64 lines of like length."""
    lines, losses = sorted(lines, key=len), []
    with torch.autocast("cpu", torch.bfloat16, enabled=mode == "bfloat16"):
        for start in range(0, len(lines), 64):
            block = nn.utils.rnn.pad_sequence(
                [torch.tensor([0, *line]) for line in lines[start : start + 64]], padding_value=-100
            )
            logits, _ = model(block[:-1].clamp(min=0), None)
            each = nn.functional.cross_entropy(logits.flatten(0, 1), block[1:].flatten(), reduction="none")
            losses += each.view(len(logits), -1).sum(0).tolist()
    return losses
