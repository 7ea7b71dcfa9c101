# Any other scheduler. The command is PBS Pro's; change it for yours, keeping the fields.
executor: cluster-generic
cluster-generic-submit-cmd: >-
  qsub -V -N {name} -l walltime={resources.runtime}:00
  -l select=1:ncpus={threads}:mem={resources.mem_mb}mb:ngpus={resources.gpu}
cluster-generic-cancel-cmd: qdel
jobs: 100
retries: 3
keep-going: true
latency-wait: 60
set-resource-scopes:
  gpu: local
