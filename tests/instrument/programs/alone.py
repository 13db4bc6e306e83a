"""Trains for five steps in each of six ways."""

import torch
from models import network, report, rows
from torch._dynamo.testing import CompileCounter
from torch._dynamo.utils import counters
from torch.utils.data import DataLoader


def backward_and_step(model, optimizer, batch):
    optimizer.zero_grad()
    model(batch).float().square().mean().backward()
    optimizer.step()


def train(model, step=backward_and_step, **loading):
    optimizer = torch.optim.AdamW(model.parameters())
    for batch in DataLoader(rows(20), batch_size=4, shuffle=True, **loading):
        step(model, optimizer, batch)
    return model


def mixed(model, optimizer, batch):
    optimizer.zero_grad()
    with torch.autocast("cpu", torch.bfloat16):
        loss = model(batch).square().mean()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()


def compiled(name, train_with):
    torch.compiler.reset()
    counters.clear()
    backend = CompileCounter()
    model = train_with(backend)
    breaks, frames = sum(counters["graph_break"].values()), counters["frames"]["total"]
    report(name, model, f"graphs={backend.frame_count}", f"{breaks=}", f"{frames=}")


scaler = torch.amp.GradScaler("cpu")
report("eager", train(network()))
report("autocast", train(network(), mixed))
report("workers", train(network(), num_workers=2))
compiled("fullgraph", lambda b: train(torch.compile(network(), fullgraph=True, backend=b)))
compiled("whole-step", lambda b: train(network(), torch.compile(backward_and_step, backend=b)))
compiled("scaled-step", lambda b: train(network(), torch.compile(mixed, backend=b)))
