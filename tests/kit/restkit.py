"""A client of /v1 that holds every reply and every event against the OpenAPI document."""

import copy
import json
import re
from collections import namedtuple

import httpkit
import jsonschema
from harness import SOURCE

DOCUMENT = json.loads((SOURCE / "api/rest/openapi.json").read_text())
EVENT_SCHEMAS = {"state": "StateEvent", "stdout": "OutputEvent", "stderr": "OutputEvent", "gap": "GapEvent",
                 "end": "Receipt", "error": "Error"}
RESOLVER = jsonschema.RefResolver.from_schema(DOCUMENT)
Event = namedtuple("Event", "id name data")


def operations():
    """(method, the pattern of its paths, the operation)"""
    for path, item in DOCUMENT["paths"].items():
        pattern = re.sub(r"{\w+}", "[^/]+", path.replace("/{path}", "(/.*)?"))
        yield from ((method.upper(), pattern, item[method]) for method in item if method != "parameters")


def validate(value, schema):
    jsonschema.Draft202012Validator(schema, resolver=RESOLVER).validate(value)


def output_of(events, stream="stdout"):
    """The bytes of a stream, which must have no gap."""
    output = b""
    for data in (event.data for event in events if event.name == stream):
        assert data["offset"] == len(output)
        output += bytes.fromhex(data["hex"]) if "hex" in data else data["text"].encode()
    return output


class Api:
    """Headers are keyword arguments, with _ for -. succeeded has the ids of the operations that did."""

    def __init__(self, node):
        self.web, self.token, self.succeeded = httpkit.serve(node), httpkit.ADMIN, set()

    def with_token(self, *flags):
        other = copy.copy(self)
        other.token = self.web.node.json("token", "create", *flags)["token"]
        return other

    def open(self, method, path, body, headers):
        """The response, its operation, and the described content of its type."""
        [operation] = [operation for verb, pattern, operation in operations()
                       if verb == method.replace("HEAD", "GET") and re.fullmatch(pattern, path.split("?")[0])]
        response = self.web.open(method, path, self.token,
                                 headers={name.replace("_", "-"): value for name, value in headers.items()},
                                 **{"json" if isinstance(body, (dict, list)) else "body": body})
        if response.status >= 400:
            described = RESOLVER.resolve(operation["responses"]["default"]["$ref"])[1]
        else:
            described = operation["responses"][str(response.status)]
            self.succeeded.add(operation["operationId"])
            if isinstance(body, dict):
                validate(body, operation["requestBody"]["content"]["application/json"]["schema"])
        assert all(name in response.headers for name in described.get("headers", []))
        return response, described.get("content", {None: {}})[response.headers["Content-Type"]]

    def call(self, method, path, body=None, status=200, **headers):
        response, content = self.open(method, path, body, headers)
        with response:
            reply = httpkit.Reply(response)
        assert reply.status == status, f"{method} {path} {headers}: {reply}"
        if "schema" in content and method != "HEAD":
            validate(reply.json, content["schema"])
        return reply

    def events(self, job_path, **headers):
        response, _ = self.open("GET", f"{job_path}/events", None, headers)
        with response:
            assert response.headers["Content-Type"] == "text/event-stream", response.read()
            while lines := list(iter(lambda: response.readline().decode().rstrip("\n"), "")):
                fields = dict(line.split(": ", 1) for line in lines)
                if "" in fields:
                    yield Event(None, "comment", fields[""])
                    continue
                event = Event(fields["id"], fields["event"], json.loads(fields["data"]))
                validate(event.data, {"$ref": f"#/components/schemas/{EVENT_SCHEMAS[event.name]}"})
                yield event
