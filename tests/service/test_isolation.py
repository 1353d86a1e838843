"""Walks of the API description, so that a new route or job kind is covered as soon as it exists."""

import json
import re

import pytest

from coweave_store import projects
from coweave_store.audit import Actor
from tests.service.labs import GENE_SETS, TABLE, new_lab
from tests.serving import PATIENCE, problem, upload_study

ROLES = ["read", "write", "admin", "facility_admin"]
BODIES = {
    "create_key": {"name": "a", "role": "read"},
    "add_member": {"name": "a", "role": "read", "subject": "a"},
}


@pytest.fixture(scope="module")
def described(anonymous):
    return anonymous.get("/openapi.json").json()


def belongings(service, lab):
    """One id of each kind that a path or a spec can name."""
    study = upload_study(lab.client)
    with service.store.database.write() as session:
        project, fields = projects.find(session, lab.id), {"subject": "a", "name": "a", "role": "read"}
        member = projects.add_member(session, Actor("cli", "a"), project, "issuer", **fields)
    job = lab.client.submit(study.spec()).wait(timeout=PATIENCE).id
    return {
        **dict.fromkeys(["datasets", "matrix"], study.matrix),
        **dict.fromkeys(["jobs", "modules"], job),
        "samples": study.samples,
        "annotation": lab.upload(b"gene,module\ng3,1\ng4,1\n", kind="annotation").json()["id"],
        "gene_sets": lab.upload(GENE_SETS, kind="gene_sets").json()["id"],
        "projects": lab.id,
        "keys": lab.keys["read"]["id"],
        "members": member.id,
        "tables": "modules",
    }


@pytest.fixture(scope="module")
def two_labs(service):
    with new_lab(service) as lab, new_lab(service) as other:
        yield lab, belongings(service, lab), belongings(service, other)


def unknown(known):
    return re.sub("_.*", "_" + "f" * 24, known)


def operations(described):
    for path, methods in described["paths"].items():
        if path.startswith("/v1/"):
            yield from ((method, path, operation) for method, operation in methods.items())


def fill(path, ids):
    return re.sub(r"(\w+)/\{\w+\}", lambda match: f"{match[1]}/{ids[match[1]]}", path)


def assert_as_if_unknown(send, foreign):
    answers = []
    for target in (foreign, unknown(foreign)):
        document = problem(send(target), 404, "not_found") | {"request_id": None}
        answers.append(json.dumps(document).replace(target, "ID"))
    assert answers[0] == answers[1]


def test_another_projects_id_in_any_path_is_as_if_unknown(described, two_labs):
    lab, own, foreign = two_labs
    walked = 0
    for method, path, operation in operations(described):
        if operation["security"] == [{"key": ["facility_admin"]}]:
            continue  # refused by role before any id is looked at, as the next test shows
        for place in set(re.findall(r"(\w+)/\{", path)) - {"tables"}:

            def send(target, method=method, path=path, place=place, operation=operation):
                body = BODIES.get(operation["operationId"])
                return lab.client.http.request(method, fill(path, own | {place: target}), json=body)

            assert_as_if_unknown(send, foreign[place])
            walked += 1
    assert walked >= 19
    assert_as_if_unknown(
        lambda id: lab.client.http.get("/v1/audit", params={"project": id}), foreign["projects"]
    )


def test_every_call_needs_the_role_that_it_declares(described, two_labs, anonymous):
    lab, own, _ = two_labs
    missing = {place: unknown(id) for place, id in own.items()}
    for method, path, operation in operations(described):
        (needed,) = operation["security"][0]["key"]
        assert method == "get" or needed != "read", path
        for role in ROLES[:3]:
            response = anonymous.request(method, fill(path, missing), headers=lab.headers(role))
            assert (response.status_code == 403) == (ROLES.index(role) < ROLES.index(needed)), (path, role)


def test_no_list_shows_another_project(described, two_labs, http):
    lab, own, foreign = two_labs
    for method, path, _ in operations(described):
        if method == "get" and "{id}" not in path:
            response = lab.client.http.get(fill(path, own))
            assert response.is_success
            assert not [id for id in foreign.values() if "_" in id and id in response.text], path
    problem(http.get(f"/v1/jobs/{own['jobs']}"), 404)  # a facility admin has no way in either
    problem(lab.client.http.get("/v1/jobs", headers={"Coweave-Project": foreign["projects"]}), 404)


class Specs:
    """The smallest values that the schema allows, with or without one id in them."""

    def __init__(self, described, own):
        self.schemas, self.own = described["components"]["schemas"], own

    def resolve(self, schema):
        return self.schemas[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema

    def least(self, schema):
        schema = self.resolve(schema)
        if kind := schema.get("x-refers-to"):
            return self.own[kind]
        if choices := schema.get("enum") or ("const" in schema and [schema["const"]]):
            return choices[0]
        if branches := schema.get("anyOf") or schema.get("oneOf"):
            return self.least(branches[0])
        if schema["type"] == "object":
            return {name: self.least(schema["properties"][name]) for name in schema.get("required", [])}
        if schema["type"] == "array":
            return [self.least(schema["items"])] * schema.get("minItems", 0)
        return "age" if schema["type"] == "string" else 1

    def with_an_id(self, schema, kind=None):
        """Yields a kind, and a value that has "ID" in one place that takes that kind."""
        schema = self.resolve(schema)
        kind = schema.get("x-refers-to", kind)
        for branch in schema.get("anyOf", []) + schema.get("oneOf", []):
            yield from self.with_an_id(branch, kind)
        if kind and schema.get("type") == "string":
            yield kind, "ID"
        if "items" in schema:
            yield from ((found, [value]) for found, value in self.with_an_id(schema["items"], kind))
        for member in [*schema.get("patternProperties", {}).values(), schema.get("additionalProperties")]:
            if isinstance(member, dict):
                yield from ((found, {"a": value}) for found, value in self.with_an_id(member, kind))
        for name, member in schema.get("properties", {}).items():
            yield from (
                (found, self.least(schema) | {name: value}) for found, value in self.with_an_id(member)
            )


def test_another_projects_id_anywhere_in_a_spec_or_upload_is_as_if_unknown(described, two_labs):
    lab, own, foreign = two_labs
    specs = list(Specs(described, own).with_an_id(described["components"]["schemas"]["JobSpec"]))
    assert len(specs) >= 19
    for kind, spec in specs:
        if spec["kind"] == "preprocess" and not {"matrix", "matrices"} & spec.keys():
            spec["matrix"] = own["matrix"]  # one of the two is required, which the schema cannot say
        for step in spec.get("steps", []):
            if step["step"] == "exclude_regions" and "region_table" not in step:
                step["regions"] = ["chrX"]  # likewise

        def submit(target, spec=spec):
            return lab.client.http.post("/v1/jobs", content=json.dumps(spec).replace('"ID"', f'"{target}"'))

        for place in ["modules", "annotation"] if kind == "modules" else [kind]:
            assert_as_if_unknown(submit, foreign[place])
    options = described["paths"]["/v1/datasets"]["post"]["parameters"]
    naming = {o["name"]: kind for o in options if (kind := o.get("schema", {}).get("x-refers-to"))}
    assert "samples" in naming
    for name, kind in naming.items():
        assert_as_if_unknown(
            lambda id, name=name: lab.upload(TABLE, kind="matrix", **{name: id}), foreign[kind]
        )
