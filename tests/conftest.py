import pytest
from hypothesis import settings

pytest.register_assert_rewrite("support")

from support import Project  # noqa: E402

settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("quick")


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(scope="module")
def shared_project(tmp_path_factory):
    """For one slow run that several tests look at."""
    return Project(tmp_path_factory.mktemp("project"))


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    """A file stays with one worker, or its shared run would be made twice."""
    from xdist.scheduler import LoadFileScheduling

    return LoadFileScheduling(config, log)
