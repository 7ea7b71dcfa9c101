"""The shell commands that pages show for regenerating a result."""

from pathlib import Path

from deduction_lab.locations import INSTALLED, ROOT


def format_command(target: str, options: str = "") -> str:
    """Return the command that makes `target` with the command-line `options`, from the working directory.

    `./reproduce` exists only in the root of a checkout. In any other directory the program is `deduction-lab`.
    """
    is_checkout = not INSTALLED and Path.cwd().resolve() == ROOT
    return f"{'./reproduce' if is_checkout else 'deduction-lab'} {target} {options}".strip()
