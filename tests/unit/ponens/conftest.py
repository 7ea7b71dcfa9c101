from ponens_fixtures import *  # noqa: F403
