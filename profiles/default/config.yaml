# Snakemake applies this profile on top of any other, so it holds only what suits every executor.
cores: all
rerun-incomplete: true
scheduler: greedy
rerun-triggers: mtime # Switches off the others: the workflow itself decides, by content, what is out of date.
# All but `source-cache`, which Snakemake then keeps in .snakemake/ and not in a home that may be read-only.
shared-fs-usage: [persistence, input-output, software-deployment, software-deployment-cache, sources, storage-local-copies]
group-components: [cache_hits=25] # On a cluster, one submission links this many cached results.
