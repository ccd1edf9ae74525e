import common

options = common.options()
for epoch in range(options.rounds):
    common.work(25 * options.step_s, options.gate if epoch >= options.rounds / 2 else None)
    print(f"Epoch {epoch + 1}/{options.rounds}  loss={1 / (epoch + 1):.3f}  val_acc={1 - options.lr / (epoch + 1):.3f}")
