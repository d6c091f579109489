"""The use cases, as functions of a `WorkspaceContext`. The Python API and the web layer call them."""
