"""Writes settings.md and python-api.md from the code: `python docs/generate_reference.py`."""

import ast
import inspect
import json
import textwrap
from pathlib import Path

import hitl
from hitl.config import Settings
from hitl.services.profiles import ProfileService
from hitl.services.raters import RaterService

NOTICE = "This page is generated from the code by `docs/generate_reference.py`."


def render_settings():
    lines = [
        "# Settings",
        "",
        "Settings are in the workspace's `hitl.toml`. The variable `HITL_SECTION__KEY` overrides one.",
        NOTICE,
    ]
    for section_name, section in Settings.model_fields.items():
        section_class = type(section.default)
        lines += ["", f"## {section_name}", ""]
        if section_class.__doc__:
            lines += [section_class.__doc__, ""]
        lines += ["| Key | Default | Meaning |", "|---|---|---|"]
        for key, field in section_class.model_fields.items():
            lines.append(f"| `{key}` | `{json.dumps(field.default, default=str)}` | {field.description} |")
    return "\n".join(lines) + "\n"


def render_function(node, prefix):
    """Renders a signature without annotations, its return type and its docstring."""
    arguments = node.args
    arguments.args = [argument for argument in arguments.args if argument.arg not in ("self", "cls")]
    for argument in ast.walk(arguments):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    decorators = [ast.unparse(decorator) for decorator in node.decorator_list]
    owner = "Workspace." if "classmethod" in decorators else prefix
    call = "" if "property" in decorators else f"({ast.unparse(arguments)})"
    return_type = ast.unparse(node.returns).replace("results.", "")
    lines = [f"### `{owner}{node.name}{call}`", ""]
    for line in (ast.get_docstring(node) or "").splitlines():
        if line in ("Args:", "Returns:", "Yields:", "Raises:"):
            lines += [line, ""]
        elif line.startswith(8 * " "):
            lines.append(f"  {line.strip()}")
        elif line.startswith(4 * " "):
            lines.append(f"- {line.strip().replace('*', r'\*')}")
        else:
            lines.append(line)
    if return_type != "None":
        lines += ["", f"Return type: `{return_type}`."]
    return [*lines, ""]


def parse_definition(definition):
    return ast.parse(textwrap.dedent(inspect.getsource(definition))).body[0]


def render_python_api():
    lines = [
        "# Python API",
        "",
        "`hitl.Workspace`, `hitl.consensus`, `hitl.HitlError`, `hitl.__version__` and",
        "[`hitl.plugins`](extending.md) are public. Results are dataclasses with the",
        "[JSON fields of the matching command](commands.md).",
        NOTICE,
        "",
    ]
    classes = {"workspace": hitl.Workspace, "workspace.raters": RaterService, "workspace.profiles": ProfileService}
    for name, api_class in classes.items():
        lines += [f"## {name}", ""]
        if api_class is hitl.Workspace:
            lines += ["`Workspace(folder)` opens an existing workspace.", ""]
        for node in parse_definition(api_class).body:
            if isinstance(node, ast.FunctionDef) and not node.name.startswith("_"):
                lines += render_function(node, f"{name}.")
    lines += ["## Functions", "", *render_function(parse_definition(hitl.consensus), "hitl.")]
    return "\n".join(lines)


def render_pages():
    return {"settings.md": render_settings(), "python-api.md": render_python_api()}


if __name__ == "__main__":
    for file_name, text in render_pages().items():
        Path(__file__).with_name(file_name).write_text(text)
