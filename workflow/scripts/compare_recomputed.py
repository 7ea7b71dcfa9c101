from deduction_lab.jobs.context import log, run_job

with run_job(snakemake):
    from pathlib import Path

    from deduction_lab.storage.cache import RECOMPUTED_DIRECTORY
    from deduction_lab.storage.comparison import describe_difference

    published = Path(snakemake.input[0])
    for path in sorted(RECOMPUTED_DIRECTORY.iterdir()):
        if path.suffix in (".csv", ".parquet", ".safetensors"):
            # A set of terms is published under the set's name.
            expected = (
                published.with_suffix(path.suffix) if path.stem == "terms" else published.with_name(path.name)
            )
            log.info("%s: %s", expected, describe_difference(path, expected))
    log.info("The stored result is unchanged. The new files are in %s.", RECOMPUTED_DIRECTORY)
