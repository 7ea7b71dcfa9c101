"""Where the shipped files are: beside the source in a checkout, inside the package once installed."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
INSTALLED = (PACKAGE / "bundled").is_dir()
ROOT = PACKAGE / "bundled" if INSTALLED else PACKAGE.parents[1]
