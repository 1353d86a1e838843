"""The OpenAPI description: FastAPI's own, plus the bodies, options and errors that it cannot see."""

from typing import Any

from fastapi import FastAPI
from pydantic import TypeAdapter

from coweave_analysis.kinds import AnySpec
from coweave_service.callers import PROJECT_HEADER
from coweave_service.datasets import UploadQuery
from coweave_service.problems import MEDIA_TYPE, Problem

_REFERENCE = "#/components/schemas/{model}"
_PROJECT = {
    "name": PROJECT_HEADER,
    "in": "header",
    "description": "The name or id of the project to act in. Only a member of several projects needs it.",
    "schema": {"type": "string"},
}


class DescribedApp(FastAPI):
    def openapi(self) -> dict[str, Any]:
        if self.openapi_schema is None:
            self.openapi_schema = _complete(super().openapi())
        return self.openapi_schema


def _complete(document: dict[str, Any]) -> dict[str, Any]:
    schemas = document["components"]["schemas"]

    def declare(name: str, model: Any) -> dict[str, Any]:
        schemas[name] = TypeAdapter(model).json_schema(ref_template=_REFERENCE)
        schemas.update(schemas[name].pop("$defs", {}))
        return {"schema": {"$ref": _REFERENCE.format(model=name)}}

    del schemas["HTTPValidationError"], schemas["ValidationError"]
    error = {"description": "An error", "content": {MEDIA_TYPE: declare("Problem", Problem)}}
    for path in document["paths"].values():
        for operation in path.values():
            operation["responses"].pop("422", None)
            operation["responses"]["default"] = error
            if "security" in operation:
                operation.setdefault("parameters", []).append({"$ref": "#/components/parameters/project"})
    document["components"]["parameters"] = {"project": _PROJECT}

    submit, upload = document["paths"]["/v1/jobs"]["post"], document["paths"]["/v1/datasets"]["post"]
    submit["requestBody"] = {"required": True, "content": {"application/json": declare("JobSpec", AnySpec)}}
    file = {"schema": {"type": "string", "format": "binary"}}
    upload["requestBody"] = {"required": True, "content": {"application/octet-stream": file}}
    upload["parameters"] = [*_upload_parameters(), *upload["parameters"]]
    return document


def _upload_parameters() -> list[dict[str, Any]]:
    query = UploadQuery.model_json_schema()
    return [
        {
            "name": name,
            "in": "query",
            "required": name in query["required"],
            "description": schema.pop("description", ""),
            # Lists and mappings are written into one string.
            "schema": {"type": "string"} if schema.get("type") in ("array", "object") else schema,
        }
        for name, schema in query["properties"].items()
    ]
