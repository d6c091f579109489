"""Label Studio: the built-in server, the API client, the forms and their results."""
