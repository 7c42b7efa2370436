"""Prints the API's OpenAPI document. It needs no server."""

import json

from jobmesh_api.app import create_app

print(json.dumps(create_app().openapi()))
