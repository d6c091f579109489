"""Serves Label Studio until standard input closes.

The first input line is a JSON request (`email`, `password`, `port`, `gated`, `public`). The response has `port` and
`token`, or `error`. An empty request only migrates the database. Later lines are the calls of `hitl_gate.py` and
their results.
"""

import asyncio
import os
import socket
import sys
from pathlib import Path
from typing import Any

import hitl_pipe

MINUTES_PER_DAY = 24 * 60


def main() -> None:
    request = hitl_pipe.open_pipe()
    os.environ["HITL_GATED"] = "1" if request.get("gated") else ""

    import label_studio

    sys.path.insert(0, str(Path(label_studio.__file__).parent))
    from django.core.management import call_command
    from django.core.wsgi import get_wsgi_application
    from django.db import connection

    application = get_wsgi_application()
    if not request:
        call_command("migrate", verbosity=0)
        connection.close()  # checkpoints the write-ahead log into the database file
        hitl_pipe.send_message({})
    else:
        asyncio.run(_serve_application(application, request))


async def _serve_application(application: Any, request: dict[str, Any]) -> None:
    from a2wsgi import WSGIMiddleware
    from uvicorn import Config, Server

    def create_server(**options: Any) -> Any:
        config = Config(asgi_application, lifespan="off", ws="none", access_log=False, proxy_headers=False, **options)
        config.load()
        return Server(config)

    asgi_application = WSGIMiddleware(application, workers=16)
    try:
        loopback_listener = _create_listener("127.0.0.1", request["port"])
    except OSError:
        loopback_listener = _create_listener("127.0.0.1", 0)
    server_by_listener = {loopback_listener: create_server()}
    if tls_config := request["public"]:
        try:
            tls_server = create_server(
                ssl_certfile=tls_config["certificate"], ssl_keyfile=tls_config["private_key"], ssl_keyfile_password=""
            )
            tls_listener = _create_listener(tls_config["address"], tls_config["port"])
        except OSError as error:
            hitl_pipe.send_message({"error": str(error)})
            return
        server_by_listener[tls_listener] = tls_server
    token = await asyncio.to_thread(_create_owner_token, request["email"], request["password"])
    hitl_pipe.send_message({"port": loopback_listener.getsockname()[1], "token": token})
    await asyncio.gather(*(server.serve([listener]) for listener, server in server_by_listener.items()))


def _create_listener(address: str, port: int) -> socket.socket:
    listener = socket.create_server((address, port), family=socket.AF_INET6 if ":" in address else socket.AF_INET)
    # Nagle's algorithm would delay each response on a keep-alive connection by 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _create_owner_token(email: str, password: str) -> str:
    """Returns an access token that is not stored. Creates the owner's account on the first start."""
    from django.db import transaction
    from jwt_auth.models import LSAPIToken
    from organizations.models import Organization
    from rest_framework_simplejwt.token_blacklist.models import OutstandingToken
    from users.models import User

    with transaction.atomic():
        if organization := Organization.objects.first():
            owner = organization.created_by
        else:
            owner = User.objects.create_user(id=1, email=email, password=password)
            owner.active_organization = Organization.create_organization(created_by=owner, title="hitl")
            owner.save()
            # Sessions are long because raters have no password to log in again with.
            policy = owner.active_organization.session_timeout_policy
            policy.max_session_age = 90 * MINUTES_PER_DAY
            policy.max_time_between_activity = 30 * MINUTES_PER_DAY
            policy.save()
        token = LSAPIToken.for_user(owner)
        OutstandingToken.objects.filter(jti=token["jti"]).delete()
    return str(token.get_full_jwt())


if __name__ == "__main__":
    main()
