"""Print the API description: `python -m coweave_service > openapi/openapi.json`."""

import json

from coweave_service.app import build_app
from coweave_store.settings import Settings

print(json.dumps(build_app(Settings()).openapi(), indent=2))
