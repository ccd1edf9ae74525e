import pytest

from tests.support.hooked import PYTHONS, Project


@pytest.fixture(scope="session")
def hook_store(tmp_path_factory):
    """One for all tests, so that the hook is compiled once."""
    return tmp_path_factory.mktemp("store")


@pytest.fixture(params=PYTHONS, ids=lambda path: f"python{PYTHONS.index(path)}")
def project(request, tmp_path, hook_store):
    return Project(tmp_path, request.param, hook_store)
