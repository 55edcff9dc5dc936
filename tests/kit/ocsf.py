"""What version 1.7.0 of the OCSF schema asks of the classes and objects that audit lines use.

Each entry has what it inherits, and the fields of the host and security_control profiles. Of the optional
fields only those that workfs writes are here, so that a new one has to be looked up in the schema.
"""

import ipaddress
from typing import NamedTuple

VERSION = "1.7.0"


class Kind(NamedTuple):
    """A field's type is a Python type, a set of values, the name of an object, or a list of one of those."""

    required: dict
    optional: dict
    at_least_one: tuple = ()


def ids(last):
    return {*range(last + 1), 99}


def event(activities, required, optional, at_least_one=()):
    return Kind({"activity_id": ids(activities), "category_uid": int, "class_uid": int, "type_uid": int,
                 "metadata": "metadata", "severity_id": ids(6), "time": int, **required},
                {"activity_name": str, "class_name": str, "status_id": ids(2), "status_detail": str,
                 "duration": int, "unmapped": dict, "actor": "actor", "device": "device", **CONTROL,
                 **optional}, at_least_one)


CONTROL = {"action_id": ids(4), "action": str, "disposition_id": ids(27), "disposition": str,
           "policy": "policy"}
NETWORK = {"src_endpoint": "network_endpoint", "dst_endpoint": "network_endpoint",
           "traffic": "network_traffic"}
METHODS = {"CONNECT", "DELETE", "GET", "HEAD", "OPTIONS", "PATCH", "POST", "PUT", "TRACE"}
CLASSES = {
    0: event(0, {}, {}),
    1007: event(5, {"actor": "actor", "device": "device", "process": "process"}, {"exit_code": int}),
    3005: event(2, {"privileges": [str], "user": "user"}, {"resources": ["resource_details"]}),
    4001: event(7, {}, NETWORK, ("dst_endpoint", "src_endpoint")),
    4002: event(9, {}, {**NETWORK, "http_request": "http_request", "http_response": "http_response"},
                ("http_request", "http_response")),
}
OBJECTS = {
    "actor": Kind({}, {"app_name": str, "user": "user"}, ("app_name", "user")),
    "device": Kind({"type_id": ids(15)}, {"name": str}, ("name",)),
    "http_request": Kind({}, {"http_method": METHODS, "url": "url"}),
    "http_response": Kind({"code": int}, {}),
    "metadata": Kind({"product": "product", "version": {VERSION}},
                     {"uid": str, "event_code": str, "tenant_uid": str, "correlation_uid": str,
                      "profiles": [str]}),
    "network_endpoint": Kind({}, {"uid": str, "hostname": str, "ip": str, "port": int},
                             ("uid", "hostname", "ip")),
    "network_traffic": Kind({}, {"bytes_in": int, "bytes_out": int}),
    "policy": Kind({}, {"name": str}, ("name",)),
    "process": Kind({}, {"uid": str, "cmd_line": str, "created_time": int, "terminated_time": int}, ("uid",)),
    "product": Kind({}, {"name": str, "vendor_name": str, "version": str}, ("name",)),
    "resource_details": Kind({}, {"uid": str, "type": str}, ("uid",)),
    "url": Kind({}, {"path": str}, ("path",)),
    "user": Kind({}, {"name": str, "type_id": ids(4), "type": str}, ("name",)),
}


def check_value(value, kind, where):
    if isinstance(kind, Kind):
        fields = {**kind.optional, **kind.required}
        assert kind.required.keys() <= value.keys() <= fields.keys(), f"{where} has {list(value)}"
        assert not kind.at_least_one or value.keys() & kind.at_least_one, f"{where} has {list(value)}"
        for name, member in value.items():
            check_value(member, fields[name], f"{where}.{name}")
            assert member != 99 or not name.endswith("_id") or \
                value.keys() & {name[:-3], f"{name[:-3]}_name"}, f"{where}.{name} is Other, with no name"
        if "ip" in value:
            ipaddress.ip_address(value["ip"])
    elif isinstance(kind, str):
        check_value(value, OBJECTS[kind], where)
    elif isinstance(kind, list):
        assert type(value) is list, where
        for member in value:
            check_value(member, kind[0], where)
    else:
        assert value in kind if isinstance(kind, set) else type(value) is kind, f"{where} is {value!r}"


def check(line):
    check_value(line, CLASSES[line["class_uid"]], "the line")
    assert line["category_uid"] == line["class_uid"] // 1000
    assert line["type_uid"] == line["class_uid"] * 100 + line["activity_id"]
    assert line["metadata"]["profiles"] == ["host", *["security_control"] * bool(line.keys() & CONTROL)]
    return line
