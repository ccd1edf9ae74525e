import common
from tqdm import tqdm, trange

options = common.options()
for epoch in trange(options.rounds):
    for step in (bar := tqdm(range(20), desc="train", leave=False)):
        common.work(options.step_s, options.gate if epoch >= options.rounds / 2 else None)
        bar.set_postfix(loss=1 / (1 + 20 * epoch + step))
    for _ in tqdm(range(5)):
        common.work(options.step_s)
