"""What counts look like in a job's output. `RERUN`, `SWEEP` and `SIDE_WORK` are for a line in lower case."""

from __future__ import annotations

import re

_NUMBER = r"\d[\d,]{0,14}"
_COUNT = rf"(?P<done>{_NUMBER})\]?\s*(?:/|of)\s*(?P<total>{_NUMBER})(?![\d/]|\.\d)"

DIGIT = re.compile(r"\d")
EPOCH = re.compile(
    r"(?i)\b(?<!per.)(?<!each )(?<!every )epoch(?:(?P<plural>s)?\W{0,4}|\(train\) +\[(?=\d+\]))"
    r"(?P<done>\d{1,9})(?![\d%]|\.\d)(?:\]?\s*(?:/|of)\s*(?P<total>\d{1,9}))?"
)
YOLO_ROW = re.compile(r" *(?P<done>\d{1,9})/(?P<total>\d{1,9})(?= +[\d.]+G )")  # the epoch, and then the memory
STEP = re.compile(rf"(?i)(?:(?:\b|_)(?:step|iter|iteration|update|episode|(?P<batch>batch))s?\W{{0,4}}){_COUNT}")
AFTER_EPOCH = re.compile(rf"[\s\],:|-]*[\[(]?\s*{_COUNT}")  # as in "Epoch: [3][100/600]"
BAR = re.compile(r"(?:\|[^|]*\||[━╸╺─])\s*(?P<done>[\d.]+[kMG]?)/(?P<total>[\d.]+[kMG]?)")  # tqdm, rich and YOLO
KERAS_BAR = re.compile(rf"\s*{_COUNT} (?:[━\[]|- )")
TRAINER_LOG = re.compile(r"\{'.*'epoch': '?(?P<epoch>\d+(?:\.\d+)?)")  # Hugging Face's
LIGHTNING_END = re.compile(r"`Trainer.fit` stopped: `max_(?:epochs|steps)=\d+` reached")
RERUN = re.compile(rf"\b(?:fold|seed|trial|run)\W{{0,3}}{_COUNT}")
SWEEP = re.compile(r"agent starting run|starting wandb agent|a new study created|launching \d+ jobs locally")
RESULT = re.compile(r"(?i)loss|acc|\d\.\d+\W*$|\b(?:done|finished|complete|completed|took)\b")
UNNAMED = re.compile(r"(?i)\s*(?:train(?:ing)?\W*)?\d+%")
NAMES_THE_JOB = re.compile(
    r"(?i)^\W*(?:\w+ )?(?:epoch|step|iter|iteration|episode|trial)s?\W*(?:\d+%)?$|\d\s*s/epoch|epochs?/s"
)
VALIDATION = re.compile(
    r"(?i)\b(?:val|valid|validat\w+|eval|evaluat\w+|test|testing|predict\w*)\b(?![ /]?(?:loss|acc))"
)
PREPARATION = re.compile(
    r"(?i)^\W*(?:sanity|map\b|filter|download|fetch|load|sav(?:e|ing)|writing|extract|upload|resolving|casting|caching"
    r"|generating \w+ split|(?:running )?tokeniz|finding best|(?:\w+: )?scanning)|(?:B|examples|files)/s\b"
)
SIDE_WORK = re.compile(r"warm.?up|calibrat|compil|profil|(?<![a-z])(?:val|valid|eval|test)_(?:step|iter)")
