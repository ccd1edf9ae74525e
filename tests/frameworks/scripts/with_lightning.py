import common
import lightning
import torch
from lightning.pytorch.callbacks import TQDMProgressBar

options = common.options()


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 2)

    def training_step(self, batch, _):
        common.work(options.step_s, options.gate if self.current_epoch >= options.rounds / 2 else None)
        self.log("loss", loss := torch.nn.functional.cross_entropy(self.layer(batch[0]), batch[1]), prog_bar=True)
        return loss

    def validation_step(self, batch, _):
        common.work(options.step_s)
        self.log("val_acc", (self.layer(batch[0]).argmax(1) == batch[1]).float().mean(), prog_bar=True)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), options.lr)


loaders = [torch.utils.data.DataLoader(common.dataset(n), 8, num_workers=options.workers) for n in (160, 40)]
trainer = lightning.Trainer(max_epochs=options.rounds, accelerator="cpu", logger=False, callbacks=[TQDMProgressBar()])
trainer.fit(Model(), *loaders)
