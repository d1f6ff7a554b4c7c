"""Prefect's server, for requests that name this machine. A page that reaches it under another name is refused."""

import os
import sys

import uvicorn
from prefect.server.api.server import create_app
from starlette.applications import Starlette
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles

from flows.scheduled.server import HOST, PICTURES, PICTURES_VARIABLE


def main() -> None:
    app: Starlette = create_app(final=True)
    # With no password, which an <img> cannot send. A picture's name is its digest, and only its artifact has that.
    app.routes.insert(0, Mount(PICTURES, StaticFiles(directory=os.environ[PICTURES_VARIABLE])))
    guarded = TrustedHostMiddleware(app, allowed_hosts=[HOST, "localhost"], www_redirect=False)
    uvicorn.run(guarded, host=HOST, port=int(sys.argv[1]), log_level="warning")


if __name__ == "__main__":
    main()
