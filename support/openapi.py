"""Checks a server's real responses against its own /openapi.json."""

import json
import re

import urllib3
from jsonschema import Draft202012Validator, ValidationError, validators


class SchemaChecker:
    """Sends requests, and fails if a status, a media type or a field of the response is not declared.

    It also notes what it has seen, so that a test can tell whether anything is declared and never sent.
    """

    def __init__(self, url):
        self.url = url
        self.spec = urllib3.request("GET", f"{url}/openapi.json").json()
        self.successful_routes = set()
        self.seen_statuses = set()
        self.seen_fields = set()  # as "Schema.field"
        self._validator = validators.extend(Draft202012Validator, {"properties": self._check_properties})

    def request(self, target, body=None, status=200, headers=None):
        """Sends a GET, or a POST if there is a body, and returns the checked response."""
        method = "get" if body is None else "post"
        content = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        headers = {"Content-Type": "application/json"} | (headers or {})
        response = urllib3.request(method.upper(), self.url + target, body=content, headers=headers, retries=False)
        assert response.status == status, response.data

        route = self._route_of(target)
        declared = self.spec["paths"][route][method]["responses"][str(status)]
        self.seen_statuses.add(str(status))
        if status < 300:
            self.successful_routes.add(route)
        if "content" not in declared:
            assert response.data == b""
            return response
        media_type = response.headers["Content-Type"].partition(";")[0]
        for document in _documents(media_type, response.data):
            self.validate(document, declared["content"][media_type]["schema"])
        return response

    def validate(self, document, schema):
        self._validator(schema | {"components": self.spec["components"]}).validate(document)

    def declared_fields(self):
        """Returns the fields of every schema but those of requests."""
        schemas = self.spec["components"]["schemas"]
        return {
            f"{name}.{field}"
            for name in schemas
            if not name.endswith("Request")
            for field in schemas[name]["properties"]
        }

    def declared_statuses(self):
        operations = [operation for methods in self.spec["paths"].values() for operation in methods.values()]
        return {status for operation in operations for status in operation["responses"]}

    def _route_of(self, target):
        path = target.partition("?")[0]
        (route,) = (route for route in self.spec["paths"] if re.fullmatch(re.sub(r"\{\w+\}", "[^/]+", route), path))
        return route

    def _check_properties(self, validator, properties, instance, schema):
        """Does the work of the keyword `properties`, and also refuses undeclared fields.

        The published schemas allow them, so that a new field breaks no generated client.
        """
        if isinstance(instance, dict):
            self.seen_fields |= {f"{schema['title']}.{field}" for field in instance}
            for field in instance.keys() - properties.keys():
                yield ValidationError(f"{schema['title']} does not declare {field}")
        yield from Draft202012Validator.VALIDATORS["properties"](validator, properties, instance, schema)


def _documents(media_type, content):
    if media_type == "application/json":
        return [json.loads(content)]
    if media_type == "application/x-ndjson":
        return [json.loads(line) for line in content.splitlines()]
    return [content.decode()]
