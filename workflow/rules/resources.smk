# Each job's cores, memory, time and GPU.
from deduction_lab import host
from deduction_lab.cli import slurm
from deduction_lab.studies.ponens.model.cost import MIN_COMPILED_WIDTH, Cost

# `--cores 8` on two cores would thrash, so each local job also claims its fraction of the real machine.
WHOLE_MACHINE = 10_000
workflow.register_resource("machine", WHOLE_MACHINE)
# Many partitions allow no more. A longer job is cut off, and resumes from its checkpoint on the retry.
MAX_MINUTES = 24 * 60
GPU_LIMIT = workflow.global_resources.get("gpu").value  # None if there is no limit.
GPUS_ALLOWED = settings.device == "auto" and GPU_LIMIT != 0
DEFAULT_RESOURCES = workflow.resource_settings.default_resources or {}
GPU_MODEL = str(DEFAULT_RESOURCES["gpu_model"].raw).strip("\"'") if "gpu_model" in DEFAULT_RESOURCES else None


def is_on_cluster():
    return workflow.non_local_exec or workflow.remote_exec


@cache
def has_local_gpus():
    if errors := host.hide_unusable_gpus():
        fallback = "the other GPUs" if host.list_gpus() else "the CPU"
        logger.warning(
            f"warning: using {fallback}: there is GPU {', '.join(errors)}, but {next(iter(errors.values()))}. "
            "See docs/install.md for other builds of torch."
        )
    return bool(host.list_gpus())


def has_gpus():
    return GPUS_ALLOWED and (is_on_cluster() or has_local_gpus())


def resolve_value(value, argument):
    return value(argument) if callable(value) else value


def request_threads(max_count):
    """For `threads:` of a job that takes a GPU if there is one. On a CPU it gets up to `max_count` cores."""

    def get_thread_count(wildcards):
        count = resolve_value(max_count, wildcards)
        count = 2 if count > 2 and has_gpus() else count
        return count if is_on_cluster() else min(count, host.get_core_count())

    return get_thread_count


def request_resources(mem_mb, minutes, gpu=False):
    """For `resources:`. Each argument may be a function of the wildcards. Memory and time grow on every retry."""

    def get_gpu_count(wildcards):
        return int(resolve_value(gpu, wildcards) and has_gpus())

    def get_machine_fraction(wildcards, threads):
        if is_on_cluster():
            return 0
        memory_fraction = resolve_value(mem_mb, wildcards) / host.get_memory_limit_mb()
        fraction = max(threads / host.get_core_count(), memory_fraction)
        if GPU_LIMIT is None and get_gpu_count(wildcards):
            fraction = max(fraction, 1 / len(host.list_gpus()))
        return int(WHOLE_MACHINE * min(fraction, 1))

    return {
        "mem_mb": lambda wildcards, attempt: int(resolve_value(mem_mb, wildcards) * (1 + attempt) / 2),
        "runtime": lambda wildcards, attempt: int(
            min(resolve_value(minutes, wildcards) * attempt, MAX_MINUTES)
        ),
        "machine": get_machine_fraction,
        "gpu": get_gpu_count,
        # The SLURM plugin would send `--gpus=MODEL:0` with a CPU job. None removes the resource.
        "gpu_model": lambda wildcards: GPU_MODEL if get_gpu_count(wildcards) else None,
    }


def select_by_status(get_entry, on_hit, on_miss):
    """Return a function of the wildcards. It gives `on_hit` or `on_miss`, which may be functions of the entry."""

    def select_value(wildcards):
        entry = get_entry(**wildcards)
        return resolve_value(on_hit if get_cache_status(entry) == "hit" else on_miss, entry)

    return select_value


def request_cached_threads(get_entry, max_count):
    return request_threads(select_by_status(get_entry, 1, max_count))


def request_cached_resources(get_entry, mem_mb, minutes, gpu=False):
    """For `resources:` of a cached rule. Each argument may be a function of the entry. A hit needs no GPU."""
    select = partial(select_by_status, get_entry)
    resources = request_resources(select(400, mem_mb), select(5, minutes), select(False, gpu))
    return resources | {"cache": lambda wildcards: get_cache_status(get_entry(**wildcards))}


def request_model_resources(get_entry, minutes):
    """For `resources:` of a job on a language model, given its CPU `minutes` for 100 million parameters."""
    return request_cached_resources(
        get_entry,
        mem_mb=lambda entry: 4500 + 8.5 * entry.arguments["model"].estimate_size(),
        minutes=lambda entry: 10 + minutes * entry.arguments["model"].estimate_size() / 100,
        gpu=True,
    )


def estimate_cost(entry):
    """Return the cost of the training run that `entry` is or ablates."""
    return Cost(entry.arguments.get("trained", entry).arguments["run"], ponens.problems.train)


def group_cache_hits(get_entry):
    """For `group:`, so that a cluster gets one submission for many hits. One that waits for a miss stays out."""

    def is_upstream_cached(entry):
        upstream = entry.list_inputs(Entry)
        return all(get_cache_status(each) == "hit" and is_upstream_cached(each) for each in upstream)

    return select_by_status(
        get_entry, lambda entry: "cache_hits" if is_upstream_cached(entry) else None, None
    )


def monitor_slurm_queue():
    if workflow.executor_plugin.name == "slurm":
        interval_seconds = 3 * workflow.remote_execution_settings.seconds_between_status_checks
        try:
            if IS_ONLY_RUN:
                slurm.wait_for_earlier_jobs(interval_seconds)
            slurm.start_queue_monitor(interval_seconds)
        except InputError as error:
            exit_with_error(error)
