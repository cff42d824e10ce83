"""Python imports this as it starts, in a process that has `rig.environment`."""

from tests.support import rig

rig.install_from_environment()
