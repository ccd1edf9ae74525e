# It needs Snakemake 8 or newer, and snakemake-executor-plugin-cluster-generic.
executor: cluster-generic
# Snakemake starts a shell for this, and would itself expand a plain $PPID from its environment.
cluster-generic-submit-cmd: gpuco snakemake --ends-with $((PPID)) --submit
cluster-generic-status-cmd: gpuco snakemake --status
cluster-generic-cancel-cmd: cancel-jobs
jobs: 100
seconds-between-status-checks: 2
# Its jobs end with it, so there are none to resume. It would take a cancelled one for a failure of this run.
rerun-incomplete: true
