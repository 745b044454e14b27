"""The all-in-one wheel must be exactly the sum of the members."""

import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FOLDERS = ["packages/chacha", "packages/fft", "packages/tensor", "python"]


def read(folder):
    return tomllib.loads((ROOT / folder / "pyproject.toml").read_text())


WHOLE = read(".")
MEMBERS = [read(folder) for folder in FOLDERS]


def cuda_build_requirements(project):
    """Requirements, with cuda-toolkit[a,b] split into one per extra."""
    for override in project["tool"]["scikit-build"].get("overrides", []):
        for requirement in override.get("build", {}).get("requires", []):
            name, _, rest = requirement.partition("[")
            extras, _, version = rest.partition("]")
            yield from ((name, extra, version) for extra in extras.split(","))


def extras(project):
    for extra, requirements in project["project"]["optional-dependencies"].items():
        yield from ((extra, requirement) for requirement in requirements)


@pytest.mark.parametrize(
    "field",
    [
        lambda project: project["build-system"]["requires"],
        lambda project: project["project"]["dependencies"],
        lambda project: project["project"].get("scripts", {}).items(),
        lambda project: map(str, project["project"].get("entry-points", {}).items()),
        lambda project: [project["project"]["version"], project["project"]["requires-python"]],
        extras,
        cuda_build_requirements,
    ],
    ids=["build", "dependencies", "scripts", "entry-points", "versions", "extras", "cuda-build"],
)
def test_root_is_the_union_of_the_members(field):
    assert set(field(WHOLE)) == {item for member in MEMBERS for item in field(member)}


def test_no_member_requires_a_sibling():
    for member in MEMBERS:
        requirements = member["project"]["dependencies"] + [r for _, r in extras(member)]
        assert not [r for r in requirements if r.startswith("frazil")]


@pytest.mark.parametrize("folder", FOLDERS)
def test_frazil_is_a_namespace(folder):
    assert (ROOT / folder / "src/frazil").is_dir()
    assert not list((ROOT / folder / "src/frazil").glob("__init__.py*"))
