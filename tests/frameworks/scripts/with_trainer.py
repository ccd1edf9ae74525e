from pathlib import Path

import common
import datasets
import torch
import transformers

options = common.options()


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 2)

    def forward(self, x, labels):
        common.work(
            options.step_s, options.gate if self.training and trainer.state.epoch >= options.rounds / 2 else None
        )
        return {"loss": torch.nn.functional.cross_entropy(logits := self.layer(x), labels), "logits": logits}


def mapped(size):
    inputs, labels = common.dataset(size).tensors
    rows = datasets.Dataset.from_dict({"x": inputs.tolist(), "labels": labels.tolist()})
    return rows.map(lambda row: common.work(options.step_s / 20) or row)


arguments = transformers.TrainingArguments(
    "out",
    num_train_epochs=options.rounds,
    learning_rate=options.lr,
    eval_strategy="epoch",
    save_strategy="epoch",
    logging_steps=10,
    use_cpu=True,
    report_to=[],
)
trainer = transformers.Trainer(Model(), arguments, train_dataset=mapped(160), eval_dataset=mapped(40))
trainer.train(resume_from_checkpoint=options.resume and any(Path("out").glob("checkpoint-*")))
