"""What is served over HTTP: the dashboard and the advisor. And the report, which is made of the same parts."""
