#!/bin/sh
# The tests drive the Chromium on PATH, and start a PostgreSQL server. Install them where that needs no password.
missing=
command -v chromium >/dev/null || missing="chromium"
command -v initdb >/dev/null || ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1 || missing="$missing postgresql"
[ -z "$missing" ] && exit 0
if [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
    apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing
else
    echo "The tests need: $missing. Install that with your package manager, then run them again." >&2
    exit 1
fi
