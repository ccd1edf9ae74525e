"""Makes `hydra/launcher=gpuco` known to Hydra, which takes plugins only from this package."""

from hydra.core.config_store import ConfigStore

from gpuco.client.option_table import taken_by
from gpuco.integrations.hydra import launcher, run


class GpucoLauncher(launcher.QueueLauncher):
    """Queues a job for each run."""


ConfigStore.instance().store(
    group="hydra/launcher",
    name="gpuco",
    node={"_target_": f"{__name__}.GpucoLauncher"} | dict.fromkeys(taken_by("hydra")),
    provider="gpuco",
)
run.take_over_hydra_main()
