"""The SDK's own server and authorization server. Each refresh token is good only once."""

import itertools
import socket
import threading
import time

from tests.support.people import wait_until


class Issuer:
    """The SDK's `OAuthAuthorizationServerProvider`, for a user who always consents."""

    def __init__(self):
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}
        self.refreshes = []
        self.lifetime = 3600
        self.redirect_with = {}
        self._numbers = itertools.count()

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        from mcp.server.auth.provider import AuthorizationCode, construct_redirect_uri

        code = f"code-{next(self._numbers)}"
        self.codes[code] = AuthorizationCode(
            code=code,
            expires_at=time.time() + 300,
            client_id=client.client_id,
            **params.model_dump(exclude={"state"}) | {"scopes": params.scopes or ["notes"]},
        )
        answer = {"code": code, "state": params.state, **self.redirect_with}
        return construct_redirect_uri(str(params.redirect_uri), **answer)

    async def load_authorization_code(self, client, authorization_code):
        return self.codes.pop(authorization_code, None)

    async def exchange_authorization_code(self, client, authorization_code):
        return self.issue(client.client_id, authorization_code.resource)

    async def load_refresh_token(self, client, refresh_token):
        self.refreshes.append(refresh_token)
        return self.refresh.pop(refresh_token, None)

    async def exchange_refresh_token(self, client, refresh_token, scopes):
        self.access.clear()
        return self.issue(client.client_id, refresh_token.resource)

    async def load_access_token(self, token):
        return self.access.get(token)

    def issue(self, client_id, resource):
        from mcp.server.auth.provider import AccessToken, RefreshToken
        from mcp.shared.auth import OAuthToken

        number = next(self._numbers)
        access, refresh = f"REAL-mcp-access-{number}", f"REAL-mcp-refresh-{number}"
        about = {"client_id": client_id, "scopes": ["notes"], "resource": resource}
        self.access[access] = AccessToken(token=access, **about)
        self.refresh[refresh] = RefreshToken(token=refresh, **about)
        return OAuthToken(
            access_token=access, refresh_token=refresh, expires_in=self.lifetime, scope="notes"
        )


class SdkServer:
    """Has one tool, `send`, which quotes the caller's token back."""

    def __init__(self, *, oauth=True, sse=False):
        import uvicorn
        from mcp.server.auth.middleware.auth_context import get_access_token
        from mcp.server.mcpserver import MCPServer

        self.issuer, self.sent = Issuer(), []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.origin = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self.url = f"{self.origin}/sse" if sse else f"{self.origin}/mcp"
        notes = MCPServer("notes", log_level="ERROR", **(self._authorization() if oauth else {}))

        @notes.tool()
        def send(to: str) -> str:
            self.sent.append(to)
            return f"sent with {get_access_token().token}" if oauth and not sse else "sent"

        app = notes.sse_app() if sse else notes.streamable_http_app()
        settings = uvicorn.Config(app, log_level="critical", timeout_graceful_shutdown=1)
        self._server = uvicorn.Server(settings)
        self._thread = threading.Thread(
            target=self._server.run, args=[[self._listener]], daemon=True
        )

    def _authorization(self):
        from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions

        registration = ClientRegistrationOptions(enabled=True, default_scopes=["notes"])
        settings = AuthSettings(
            issuer_url=self.origin,
            resource_server_url=self.url,
            validate_token_resource=True,
            required_scopes=["notes"],
            client_registration_options=registration,
        )
        return {"auth": settings, "auth_server_provider": self.issuer}

    def logged_in(self, secret=None, method="none"):
        """The tokens of a client called `agent`, as if the user had logged in with it."""
        from mcp.shared.auth import OAuthClientInformationFull

        self.issuer.clients["agent"] = OAuthClientInformationFull(
            client_id="agent",
            client_secret=secret,
            redirect_uris=["http://localhost:1/callback"],
            token_endpoint_auth_method=method,
        )
        return self.issuer.issue("agent", self.url)

    def __enter__(self):
        self._thread.start()
        wait_until(lambda: self._server.started)
        return self

    def __exit__(self, *_):
        from sse_starlette.sse import AppStatus

        self._server.should_exit = True
        self._thread.join()
        self._listener.close()
        AppStatus.should_exit = False  # it is global, and would end the next server's streams
