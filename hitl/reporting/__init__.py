"""Read-only views of a workspace, for `status`, the dashboard and the report."""
