from deduction_lab.jobs.context import log, run_job

with run_job(snakemake):
    from contextlib import nullcontext
    from pathlib import Path

    from deduction_lab.storage.cleanup import list_unused_directories, remove_directory
    from deduction_lab.storage.locks import exclude_other_runs
    from deduction_lab.storage.provenance import PROVENANCE, read_json, write_json

    listing_path, removes = Path(".snakemake/unused.json"), snakemake.params.removes
    with exclude_other_runs(Path(".snakemake")) if removes else nullcontext():
        # Only what the user has been shown is deleted, since other settings may need it.
        confirmed = read_json(listing_path) if removes else {}
        removed, listed = {}, {}
        for directory in list_unused_directories(snakemake.params.required_keys):
            size_mb = sum(path.stat().st_size for path in directory.iterdir()) / 1e6
            log.info(
                "%9.1f MB  %s  %s", size_mb, directory, read_json(directory / PROVENANCE).get("made_for", "")
            )
            if str(directory) in confirmed:
                remove_directory(directory)
                removed[str(directory)] = size_mb
            else:
                listed[str(directory)] = size_mb
        write_json(listing_path, listed)
    if removes:
        log.info("%9.1f MB  in %d results removed", sum(removed.values()), len(removed))
    if listed or not removes:
        advice = "now that they are listed, the target `remove_unused` deletes them"
        log.info("%9.1f MB  in %d results unused; %s", sum(listed.values()), len(listed), advice)
