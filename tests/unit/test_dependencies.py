"""pyproject.toml declares what the code imports, and envs/ pins what it declares."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from deduction_lab.locations import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
RUNTIME = [Requirement(line) for line in PROJECT["project"]["dependencies"]]
DEVELOPMENT = [*RUNTIME, *map(Requirement, PROJECT["dependency-groups"]["dev"])]
OPTIONAL = list(map(Requirement, PROJECT["project"]["optional-dependencies"]["gpu"]))


def find_imported_modules(*directories):
    files = [file for directory in directories for file in (ROOT / directory).rglob("*.py")]
    modules = set()
    for node in (node for file in files for node in ast.walk(ast.parse(file.read_bytes()))):
        if isinstance(node, ast.Import):
            modules.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            modules.add(node.module)
    return {module.partition(".")[0] for module in modules} - sys.stdlib_module_names - {"deduction_lab"}


def test_every_imported_package_is_declared():
    distributions = packages_distributions()
    for directories, requirements in [(["src", "workflow"], RUNTIME), (["tests"], DEVELOPMENT)]:
        declared = {canonicalize_name(requirement.name) for requirement in requirements + OPTIONAL}
        # The tests' other imports are their own modules.
        modules = find_imported_modules(*directories) - {file.stem for file in ROOT.glob("[bt]*/**/*.py")}
        undeclared = {
            module
            for module in modules
            if declared.isdisjoint(map(canonicalize_name, distributions.get(module, [module])))
        }
        assert "torch" in modules and not undeclared


@pytest.mark.parametrize(
    ("requirements", "pattern"), [(RUNTIME, "requirements.txt"), (DEVELOPMENT, "requirements*.txt")]
)
def test_every_declared_package_has_a_pin_in_its_range(requirements, pattern):
    lines = [line for file in (ROOT / "envs").glob(pattern) for line in file.read_text().splitlines()]
    pins = dict(line.split("==") for line in lines if "==" in line)
    for requirement in requirements:
        assert pins[canonicalize_name(requirement.name)] in requirement.specifier, requirement
