"""Authenticates requests by bearer token, and decides what each token may do."""

import hmac
from typing import Annotated, NamedTuple

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from streamsample.config.servers import Serve

_bearer_scheme = HTTPBearer(
    auto_error=False,
    description="A token from `serve.tokens` or `serve.annotator_tokens`. A server without tokens needs none.",
)


class User(NamedTuple):
    """Whoever makes a request."""

    name: str | None  # the token's name; None on a server without tokens, where annotators give their own
    may_read: bool  # False for an annotator's token, which may only label


async def _authenticate(
    request: Request, bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer_scheme)]
) -> User:
    settings: Serve = request.app.state.app_state.config.serve
    if not settings.secrets():
        return User(name=None, may_read=True)
    if bearer:
        for tokens, may_read in ((settings.tokens, True), (settings.annotator_tokens, False)):
            for name, token in tokens.items():
                if hmac.compare_digest(bearer.credentials.encode(), token.get_secret_value().encode()):
                    return User(name, may_read)
    raise HTTPException(401, "a valid token is required: Authorization: Bearer TOKEN", {"WWW-Authenticate": "Bearer"})


CurrentUser = Annotated[User, Depends(_authenticate)]


async def require_read_access(user: CurrentUser) -> None:
    """Refuses an annotator's token."""
    if not user.may_read:
        raise HTTPException(403, "this token is for labelling only")
