"""Under torchrun: four steps of DDP, three of FSDP2 and five of the Hugging Face Trainer."""

import os
import sys

import torch
import torch.distributed as dist
import transformers
from models import network, report, rows
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard


def collectives():
    return dist.group.WORLD._get_sequence_number_for_group()


def finish(name, model):
    report(f"{name}/{dist.get_rank()}", model, f"collectives={collectives()}")
    if vitalsd := sys.modules.get("vitalsd"):
        steps = vitalsd.read_vitals().partition("Step.count")[2].split()[0]
        vitalsd.set_vital("StepsAfter", name, steps)


def train(model, steps):
    optimizer = torch.optim.AdamW(model.parameters())
    for batch in rows(8 * steps).view(steps, 2, 4, 8):
        optimizer.zero_grad()
        model(batch[dist.get_rank()]).square().mean().backward()
        optimizer.step()
    return model


dist.init_process_group("gloo")
finish("ddp", train(torch.nn.parallel.DistributedDataParallel(network()), 4))
finish("fsdp", train(fully_shard(network(), mesh=init_device_mesh("cpu", (2,))), 3))

config = transformers.GPT2Config(vocab_size=32, n_positions=8, n_embd=8, n_layer=1, n_head=1)
model = transformers.GPT2LMHeadModel(config)
arguments = transformers.TrainingArguments(
    sys.argv[1],
    max_steps=5,
    per_device_train_batch_size=2,
    gradient_accumulation_steps=2,
    use_cpu=True,
    disable_tqdm=True,
    report_to=[],
)
texts = [{"input_ids": text, "labels": text} for text in torch.randint(32, (64, 8))]
transformers.Trainer(model, arguments, train_dataset=texts).train()
finish("trainer", model)
dist.barrier()
os._exit(0)  # gloo's threads can abort an interpreter that is shutting down
