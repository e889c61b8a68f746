"""The connections to an API server, which carry the credential of the moment."""

import httpx2

from convsvc.cluster.credentials import Credential
from convsvc.cluster.kubeconfig import Access

# Each watch holds a connection, and callers bound their own concurrency.
_LIMITS = httpx2.Limits(max_connections=None, max_keepalive_connections=32)


class LoginTransport(httpx2.AsyncBaseTransport):
    """A connection keeps the client certificate of its handshake, so a new one gets a new pool."""

    def __init__(self, access: Access, first: Credential) -> None:
        self._access, self._pair = access, first.pair
        # The last is in use. The one before it stays open for the calls that are under way.
        self._pools = [self._new_pool()]

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        """Send a request, and once more if it is refused and there is a newer credential."""
        used = await self._access.login.credential()
        response = await self._send(request, used)
        if response.status_code != 401:
            return response
        await response.aclose()
        return await self._send(request, await self._access.login.credential(refused=used))

    async def aclose(self) -> None:
        for pool in self._pools:
            await pool.aclose()

    async def _send(self, request: httpx2.Request, credential: Credential) -> httpx2.Response:
        if credential.pair != self._pair:
            self._pair = credential.pair
            self._pools.append(self._new_pool())
            if len(self._pools) > 2:
                await self._pools.pop(0).aclose()
        request.headers.pop("Authorization", None)
        if credential.authorization:
            request.headers["Authorization"] = credential.authorization
        return await self._pools[-1].handle_async_request(request)

    def _new_pool(self) -> httpx2.AsyncHTTPTransport:
        url, tls = self._access.proxy, self._access.tls(self._pair)
        # Go checks the certificate of an HTTPS proxy against the cluster's CAs too.
        secure = tls if url and url.startswith("https://") else None
        proxy = httpx2.Proxy(url, ssl_context=secure) if url else None
        return httpx2.AsyncHTTPTransport(verify=tls, proxy=proxy, limits=_LIMITS)
