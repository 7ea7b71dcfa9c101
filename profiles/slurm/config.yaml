# snakemake all --config preset=paper --profile profiles/slurm \
#   --default-resources slurm_partition=PARTITION slurm_account=ACCOUNT
__use_yte__: true
__definitions__:
  - from deduction_lab.cli.slurm import choose_status_command
executor: slurm
jobs: 100
retries: 3 # A failed job resumes from its checkpoint; memory and time grow with each attempt.
slurm-requeue: true # So does a pre-empted one, without a limit.
keep-going: true
latency-wait: 60
slurm-status-command: ?choose_status_command() # `sacct` if the cluster has accounting, else `squeue`.
set-resource-scopes:
  gpu: local # Otherwise `--resources gpu=1` would allow one GPU job on the whole cluster.
