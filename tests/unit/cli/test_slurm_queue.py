"""The queue's supervision, against mocked SLURM commands. test_slurm.py uses a real cluster."""

import logging
import os
import signal
from subprocess import CalledProcessError, TimeoutExpired
from unittest.mock import Mock

import pytest
from snakemake.profiles import ProfileConfigFileParser
from snakemake_interface_logger_plugins.common import LogEvent

from deduction_lab.cli import slurm
from deduction_lab.errors import InputError
from deduction_lab.locations import ROOT

TIMEOUT = CalledProcessError(1, "squeue", stderr="slurm_load_jobs error: Socket timed out\n")


@pytest.fixture
def run_command(monkeypatch):
    monkeypatch.setattr(slurm, "_run_command", Mock())
    return slurm._run_command


def format_queue(states):
    rows = [f"{job_id}\t{state}\t{os.getcwd()}\trule_train" for job_id, state in states.items()]
    return "\n".join([*rows, "99\tRUNNING\t/another/directory\trule_train"])


def test_start_up_survives_squeue_timeouts(run_command, capsys):
    running, finished = format_queue({7: "RUNNING", 8: "COMPLETED"}), format_queue({7: "COMPLETED"})
    run_command.side_effect = [TIMEOUT, TimeoutExpired("squeue", 60), running, TIMEOUT, finished]
    slurm.wait_for_earlier_jobs(0)
    assert run_command.call_count == 5 and "scancel 7\n" in capsys.readouterr().err


def test_start_up_ends_with_the_cause_if_squeue_keeps_failing(run_command):
    run_command.side_effect = TIMEOUT
    with pytest.raises(InputError, match=r"failed 10 times in a row: .*Socket timed out"):
        slurm.wait_for_earlier_jobs(0)


def test_only_this_runs_dropped_jobs_are_requeued(run_command):
    run_command.return_value = format_queue({1: "PREEMPTED", 2: "NODE_FAIL", 3: "FAILED"})
    slurm.QueueMonitor(["1"]).poll_queue()
    assert [call.args for call in run_command.call_args_list[1:]] == [("scontrol", "requeue", "2")]


@pytest.mark.parametrize(
    ("queue", "end_record", "is_interrupted"),
    [
        ({}, {}, True),
        ({41: "PENDING"}, {}, False),
        ({}, {"event": LogEvent.JOB_FINISHED, "job_id": 3}, False),
        ({}, {"event": LogEvent.JOB_ERROR, "jobid": 3}, False),
    ],
)
def test_a_run_that_waits_for_a_purged_job_is_interrupted(
    run_command, monkeypatch, capsys, queue, end_record, is_interrupted
):
    monkeypatch.setattr(os, "kill", kill := Mock())
    run_command.return_value = format_queue(queue)
    monitor = slurm.QueueMonitor([])
    for fields in ({"msg": "Job 3 has been submitted with SLURM jobid 41 (log: 41.log)."}, end_record):
        assert monitor.filter(logging.makeLogRecord(fields))
    for _ in range(25):
        monitor.poll_queue()
    assert [call.args for call in kill.call_args_list] == [(os.getpid(), signal.SIGINT)] * is_interrupted
    assert ("no longer lists job 41" in capsys.readouterr().err) == is_interrupted


@pytest.mark.parametrize(
    ("result", "expected"),
    [("", "sacct"), (CalledProcessError(1, "sacct"), "squeue"), (FileNotFoundError(), "squeue")],
)
def test_the_profile_uses_sacct_where_it_works(run_command, result, expected):
    run_command.side_effect = [result]
    with (ROOT / "profiles/slurm/config.yaml").open() as file:
        assert ProfileConfigFileParser().parse(file)["slurm-status-command"] == expected
