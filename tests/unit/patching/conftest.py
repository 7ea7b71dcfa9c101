from patching_fixtures import *  # noqa: F403
