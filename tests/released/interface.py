"""Describes the public interface as sets of strings: `python interface.py OUTPUT.json`, in an extracted fixture.

It uses only public entry points, so that it runs on every release.
"""

import inspect
import json
import re
import sys
import tomllib
from pathlib import Path

import httpx
from typer.main import get_command
from typer.testing import CliRunner

from hitl import Workspace
from hitl.cli.app import app

COMMANDS = [
    "init -w new-workspace",
    "add images/2.png",
    "train --seed 1",
    "models",
    "models compare",
    "models rollback 1",
    "select -n 2",
    "scan images/3.png images/labels.json",
    "redact images/3.png --out redacted",
    "explain images/3.png --attribute square --out maps",
    "status",
    "weaknesses",
    "raters",
    "raters invite simulated-3",
    "raters crowd --places 2",
    "profiles",
    "export --format votes --out votes.csv",
    "consensus votes.csv",
    "report --out report.html",
    "backup --out new-backup.zip",
    "log",
    "doctor",
    "forget images/2.png",
]
UNDOCUMENTED_METHODS = {"each", "questions", "look_considered"}
ENUMERATED_KEYS = {"standing", "action", "recipe", "format", "source"}


def list_key_paths(value, prefix):
    if isinstance(value, list):
        return {path for item in value for path in list_key_paths(item, prefix)}
    if isinstance(value, dict):
        return {prefix}.union(*(list_key_paths(item, f"{prefix}.{key}") for key, item in value.items()))
    is_enumerated = prefix.rpartition(".")[2] in ENUMERATED_KEYS or prefix == "doctor.name"
    return {prefix, f"{prefix}={value}"} if is_enumerated else {prefix}


def describe_json_output():
    paths = set()
    for command in COMMANDS:
        result = CliRunner().invoke(app, [*command.split(), "--json"], env={"HITL_WORKSPACE": "workspace"})
        assert result.stdout, f"{command}: {result.exception!r}"
        paths |= list_key_paths([json.loads(line) for line in result.stdout.splitlines()], command)
    return paths


def describe_options(command, prefix):
    options = {prefix}
    for parameter in command.params:
        if parameter.param_type_name == "option":
            options.update(f"{prefix} {name}" for name in parameter.opts)
    for name, subcommand in getattr(command, "commands", {}).items():
        options |= describe_options(subcommand, f"{prefix} {name}")
    return options


def describe_schema(schema, components, prefix):
    if "$ref" in schema:
        return describe_schema(components[schema["$ref"].rpartition("/")[2]], components, prefix)
    paths = {prefix, *(f"{prefix}={value}" for value in schema.get("enum", []))}
    for name, child in schema.get("properties", {}).items():
        paths |= describe_schema(child, components, f"{prefix}.{name}")
    for child in [schema.get("items"), schema.get("additionalProperties"), *schema.get("anyOf", [])]:
        if isinstance(child, dict):
            paths |= describe_schema(child, components, prefix)
    return paths


def describe_routes(server, name):
    headers = {"Authorization": f"Bearer {server.secret}"}
    document = httpx.get(f"{server.url}/openapi.json", headers=headers, trust_env=False).json()
    paths = set()
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            route = f"{name} {method} {path}"
            paths.update(f"{route} ?{parameter['name']}" for parameter in operation.get("parameters", []))
            for part, body in (
                ("request", operation.get("requestBody", {})),
                ("response", operation["responses"]["200"]),
            ):
                schema = body.get("content", {}).get("application/json", {}).get("schema", {})
                paths |= describe_schema(schema, document["components"]["schemas"], f"{route} {part}")
    return paths


def describe_settings():
    text = re.sub(r"^# (?=\w+ = )", "", Path("new-workspace/hitl.toml").read_text(), flags=re.MULTILINE)
    sections = tomllib.loads(text)
    return {f"{section}.{key}={value}" for section in sections for key, value in sections[section].items()}


def describe_methods(instance, prefix):
    signatures = set()
    for name, method in inspect.getmembers(type(instance), inspect.isroutine):
        if not name.startswith("_") and name not in UNDOCUMENTED_METHODS:
            code = inspect.unwrap(method).__code__
            positional_names = code.co_varnames[: code.co_argcount]
            keyword_names = code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]
            signatures.update(
                f"{prefix}.{name} {index}:{parameter}" for index, parameter in enumerate(positional_names)
            )
            signatures.update(f"{prefix}.{name} {parameter}" for parameter in keyword_names)
    return signatures


def describe_interface():
    workspace = Workspace("workspace")
    workspace.add("images")
    with workspace.dashboard() as dashboard, workspace.serve() as service:
        routes = describe_routes(dashboard, "dashboard") | describe_routes(service, "serve")
    methods = describe_methods(workspace, "workspace")
    methods |= describe_methods(workspace.raters, "raters") | describe_methods(workspace.profiles, "profiles")
    return {
        "json": describe_json_output(),
        "options": describe_options(get_command(app), "hitl"),
        "routes": routes,
        "settings": describe_settings(),
        "python": methods,
    }


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(json.dumps(describe_interface(), default=sorted, indent=0) + "\n")
