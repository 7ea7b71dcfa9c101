"""What a run prints, piped and on a terminal, with probe rules that succeed, warn, fail and wait."""

import os
import pty
import re
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

SNAKEFILE = """
rule probe:
    output: "{action}.done"
    log: "logs/probe/{action}.log"
    group: lambda wildcards: "cache_hits" if wildcards.action.startswith("hit") else None
    resources: gpu=0, mem_mb=10, runtime=lambda wildcards, attempt: attempt
    script: "probe.py"
"""
PROBE = """
import os, signal, time
from importlib.util import find_spec
from deduction_lab.errors import InputError
from deduction_lab.jobs.context import log, run_job
action = snakemake.wildcards.action
if action == "unlogged":
    os.symlink("/dev/full", snakemake.log[0] + ".full")
    snakemake.log = [snakemake.log[0] + ".full"]
with run_job(snakemake):
    log.info("halfway")
    os.write(2, b"a library's output\\n")
    if action.startswith("warn"):
        log.warning("left out [bold]row 3\\x1b[2J")
    if action.startswith("hit"):
        log.info("cache hit: results/store/probe/0")
    if action == "reject" and find_spec("triton"):
        import triton._C.libtriton  # As transformers does. Its bindings report leaks at exit.
    if action == "reject" or (action == "flaky" and snakemake.resources.runtime == 1):
        raise InputError("prompts.csv: row 2 is empty")
    if action == "crash":
        {}["absent"]
    if action == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    if action == "wait":
        log.info("waiting")
        time.sleep(60)
    if action != "forget":
        with open(snakemake.output[0], "w") as file:
            file.write("done")
"""
COMMAND = [sys.executable, "-m", "deduction_lab.cli"]
PROBE_OPTIONS = "--snakefile", "Snakefile"


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "Snakefile").write_text(SNAKEFILE)
    (tmp_path / "probe.py").write_text(PROBE)
    return tmp_path


def run_command(directory, *arguments, **options):
    return subprocess.run([*COMMAND, *arguments], cwd=directory, capture_output=True, text=True, **options)


def test_a_pipe_gets_a_line_for_each_job_and_each_distinct_warning(directory):
    process = run_command(directory, "warn1.done", "warn2.done", "hit.done", *PROBE_OPTIONS, check=True)
    assert re.fullmatch(r"\[probe warn\d\] warning: left out \[bold\]row 3\n", process.stderr)
    log_path = re.fullmatch(
        r"Jobs to run: 3\n"
        r"(?:\[[123]/3\] probe (?:warn\d \(0:\d\d:\d\d\)|hit \(cached\))\n){3}"
        r"Snakemake's log: (.*)\n"
        r"Jobs done: 3 of 3, in 0:\d\d:\d\d\. Reused from the cache: 1\.\n",
        process.stdout,
    )[1]
    assert (directory / log_path).read_text().count("rule probe:") == 3
    assert (
        (directory / "logs/probe/warn1.log").read_text().startswith("halfway\na library's output\nwarning: ")
    )


def test_a_failure_shows_its_cause_and_its_log(directory):
    targets = [f"{action}.done" for action in ("reject", "crash", "die", "forget", "fine")]
    process = run_command(directory, *targets, *PROBE_OPTIONS, "--keep-going", "--latency-wait", "0")
    output = process.stderr
    for action, cause in [
        ("reject", "  error: prompts.csv: row 2 is empty\n"),
        ("crash", "  error: KeyError: 'absent'\n"),
        ("die", "(  .*\n)+  error: the job was killed, most likely because memory ran out\n"),
        ("forget", "(?s:.*?)some output files are missing(?s:.*?)"),
    ]:
        assert re.search(f"FAILED probe {action}\n{cause}  log: logs/probe/{action}.log\n", output), output
    assert "Traceback" not in output and "Traceback" in (directory / "logs/probe/crash.log").read_text()
    ending = re.search(r"Jobs done: 1 of 5, in .* Failed: (?:probe \w+, ){3}probe \w+\n((?s:.*))", output)[1]
    assert process.returncode == 1 and "error: prompts.csv: row 2 is empty\n" in ending
    assert (directory / "logs/probe/reject.log").read_text().endswith("row 2 is empty\n")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_is_named_although_the_log_cannot_be_written(directory):
    process = run_command(directory, "unlogged.done", *PROBE_OPTIONS)
    assert process.returncode == 1 and process.stderr.splitlines()[-1].startswith("error: the disk is full")


def test_full_log_prints_snakemakes_log_and_the_jobs(directory):
    output = run_command(directory, "--full-log", "fine.done", *PROBE_OPTIONS, check=True).stderr
    assert "[probe fine] halfway" in output and "a library's output" in output and "rule probe:" in output


def test_a_graph_is_alone_on_stdout(directory):
    process = run_command(directory, "fine.done", *PROBE_OPTIONS, "--rulegraph", check=True)
    assert re.fullmatch(r"digraph .*\}\s*", process.stdout, re.DOTALL) and not process.stderr


def test_an_ignored_local_snakefile_is_reported(directory):
    process = run_command(directory, "--list-target-rules", check=True)
    assert "./Snakefile is ignored" in process.stderr and "`--snakefile Snakefile`" in process.stderr
    assert "ponens_fig3" in process.stdout + process.stderr


def test_cluster_jobs_are_named_when_submitted_retried_and_grouped(directory):
    (directory / "qsub").write_text('#!/bin/sh\nfor a; do :; done; sh "$a" >/dev/null 2>&1; echo 77.pbs\n')
    (directory / "qsub").chmod(0o755)
    path = os.pathsep.join([str(directory), os.path.dirname(sys.executable), os.environ["PATH"]])
    options = "--profile", "profiles/generic", "--seconds-between-status-checks", "1", *PROBE_OPTIONS
    targets = "flaky.done", "hit1.done", "hit2.done"
    process = run_command(directory, *targets, *options, env=os.environ | {"PATH": path})
    assert process.stdout.count("submitted probe flaky as job 77.pbs\n") == 2, process
    assert re.search(r"FAILED probe flaky\n(  .*\n)+trying again: probe flaky\n$", process.stderr)
    assert process.stdout.count("77.pbs") == 3  # The two cache hits share a submission.
    assert re.search(r"Jobs done: 3 of 3, .* Reused from the cache: 2", process.stdout)


def test_a_terminal_shows_the_running_job_and_ctrl_c_is_not_a_failure(directory):
    reader_descriptor, terminal = pty.openpty()
    process = subprocess.Popen(
        [*COMMAND, "wait.done", *PROBE_OPTIONS],
        cwd=directory,
        env={**os.environ, "TERM": "xterm", "NO_COLOR": "1", "COLUMNS": "100", "LINES": "24"},
        stdout=terminal,
        stderr=terminal,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background shell ignores it.
    )
    os.close(terminal)
    output = b""
    # On Linux, reading a closed terminal raises OSError.
    with open(reader_descriptor, "rb", buffering=0) as reader, suppress(OSError):
        while b"waiting" not in output and (chunk := reader.read(4096)):
            output += chunk
        os.killpg(process.pid, signal.SIGINT)
        while chunk := reader.read(4096):
            output += chunk
    text = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", output.decode())
    assert process.wait() != 0
    assert "0/1 jobs" in text and re.search(r"0:\d\d:\d\d  probe wait  waiting", text)
    assert "Run the same command again to resume" in text
    assert "FAILED" not in text and "Traceback" not in text
