"""Six steps on two ranks that Lightning starts itself, with no RANK in their environment."""

import lightning
import torch
from models import network, report, rows


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.network = network()

    def training_step(self, batch):
        return self.network(batch).square().mean()

    def validation_step(self, batch):
        self.network(batch)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


module = Module()
trainer = lightning.Trainer(
    accelerator="cpu",
    devices=2,
    strategy="ddp",
    max_epochs=2,
    accumulate_grad_batches=2,
    barebones=True,
)
loader = torch.utils.data.DataLoader(rows(48), batch_size=4)
trainer.fit(module, loader, loader)
report(f"lightning/{trainer.global_rank}", module, f"steps={trainer.global_step}")
trainer.strategy.barrier()
