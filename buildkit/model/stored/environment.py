"""buildkit-setup.json, at the top of an environment: it shows that `setup` made it, and for what."""

from buildkit.model.stack import Environment
from buildkit.model.stored.format import FileFormat

ENVIRONMENT_NAME = "buildkit-setup.json"
ENVIRONMENT = FileFormat("environment", Environment)
