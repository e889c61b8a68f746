"""A thin client for the Kubernetes API: any verb on any path, in plain dicts."""

import asyncio
import copy
import math
import signal
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Literal, Self, TypeVar

import httpx2
import msgspec

from convsvc.cluster.causes import is_busy
from convsvc.cluster.errors import ApiError, ClusterError, Unreachable, ignoring
from convsvc.cluster.kubeconfig import Access, find_access
from convsvc.cluster.transport import LoginTransport
from convsvc.errors import ConvsvcError
from convsvc.kube.values import Json, JsonObject
from convsvc.text import one_line

FIELD_MANAGER = "convsvc"
# Seconds: just over the 30 that the API server gives a webhook, so that its error arrives first.
TIMEOUT = 35.0
# Seconds: short, so that an address that drops packets is reported while the user still waits.
CONNECT_TIMEOUT = 5.0
# The API server ends each watch after this long. A watch that lasts longer has lost its connection.
WATCH_SECONDS = 300
# Objects in a page of a list, as in kubectl.
PAGE_SIZE = 500
# Seconds between tries on a busy API server that names no time. kubectl too tries ten more times.
BUSY_PAUSES = (1.0,) * 10
PATCH_TYPES = {
    "merge": "application/merge-patch+json",
    "json": "application/json-patch+json",
    "apply": "application/apply-patch+yaml",
}
VERBS = {"POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}
# Seconds. The API server asks for 32 at most, and only a proxy for more.
_LONGEST_RETRY_AFTER = 60
_METADATA_LIST = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
_DRY_RUN = {"dryRun": "All"}

Params = Mapping[str, str | int]
# Called with each call's verb, resource, object name and HTTP status (None if there was no answer).
Observer = Callable[[str, str, str, int | None], None]
RetryPolicy = Callable[[Callable[[], Awaitable[JsonObject]]], Awaitable[JsonObject]]
_T = TypeVar("_T")


@asynccontextmanager
async def connect(
    kubeconfig: Path | None = None, context: str | None = None, observer: Observer | None = None
) -> AsyncIterator["Cluster"]:
    """Open a client for the cluster that kubectl would use. It makes no call yet."""
    access = await asyncio.to_thread(find_access, kubeconfig, context)
    credential = await access.login.credential()
    try:
        http = httpx2.AsyncClient(
            base_url=access.server,
            transport=LoginTransport(access, credential),
            trust_env=False,
            headers=[(b"User-Agent", FIELD_MANAGER.encode()), *access.headers],
            timeout=httpx2.Timeout(None, connect=CONNECT_TIMEOUT),
        )
    except (httpx2.InvalidURL, ValueError, OSError) as error:
        raise ClusterError(f"cannot use the cluster's address or proxy: {error}") from error
    async with http:
        yield Cluster(http, access, observer)


class Cluster:
    """One API server. Each failure is a `ClusterError`, with one line that names the call."""

    def __init__(self, http: httpx2.AsyncClient, access: Access, observer: Observer | None) -> None:
        self.server = access.server
        self.namespace = access.namespace
        self._http, self._login = http, access.login
        self._observer = observer or (lambda *_: None)
        self._extensions = {"sni_hostname": access.server_name} if access.server_name else {}
        self._retry: RetryPolicy = _while_busy

    def retrying(self, policy: RetryPolicy) -> Self:
        """Return a client on the same connections, whose `policy` makes and repeats each call."""
        other = copy.copy(self)
        other._retry = policy
        return other

    async def request(
        self,
        method: str,
        path: str,
        body: Json = None,
        params: Params | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float = TIMEOUT,
    ) -> JsonObject:
        """Make a call, and by default again while the API server asks so with Retry-After."""
        return await self._retry(lambda: self.send(method, path, body, params, headers, timeout))

    async def send(
        self,
        method: str,
        path: str,
        body: Json = None,
        params: Params | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float = TIMEOUT,
    ) -> JsonObject:
        """Make one call. `timeout` is ours; the API server's own goes in `params`."""
        response = await self._call(method, path, body, params, headers, timeout)
        return self._decode(response.content)

    async def text(self, path: str, params: Params) -> str:
        return (await self._call("GET", path, None, params, {"Accept": "*/*"}, TIMEOUT)).text

    async def _call(
        self,
        method: str,
        path: str,
        body: Json,
        params: Params | None,
        headers: Mapping[str, str] | None,
        timeout: float,
    ) -> httpx2.Response:
        await self._login.credential()  # First, since a login may outlast the call's timeout.
        call = _describe(method, path, params or {})
        server_timeout = float(str((params or {}).get("timeout", "inf")).removesuffix("s"))
        json_only = {"Accept": "application/json", "Content-Type": "application/json"}
        started = time.monotonic()
        with self._translated(call, timeout):
            try:
                async with asyncio.timeout(timeout):
                    response = await self._http.request(
                        method,
                        path,
                        content=None if body is None else msgspec.json.encode(body),
                        params=params,
                        headers={**json_only, **(headers or {})},
                        extensions=self._extensions,
                    )
            except (httpx2.RemoteProtocolError, httpx2.ReadError):
                # At its own deadline the API server sometimes hangs up in place of sending 504.
                if time.monotonic() - started < server_timeout:
                    raise
                message = "Timeout: it hung up at the request's deadline"
                response = httpx2.Response(504, json={"message": message})
        self._check(call, response)
        return response

    async def get(self, path: str, params: Params | None = None) -> JsonObject:
        return await self.request("GET", path, params=params)

    async def find(self, path: str, *, timeout: float = TIMEOUT) -> JsonObject | None:
        with ignoring(404):
            return await self.request("GET", path, timeout=timeout)
        return None

    async def first(self, path: str, params: Params | None = None) -> JsonObject | None:
        """Read one item of a list that may be huge."""
        page = await self.get(path, params={"limit": 1, **(params or {})})
        return next(iter(page.get("items") or []), None)

    async def create(self, path: str, body: JsonObject, *, dry_run: bool = False) -> JsonObject:
        return await self.request("POST", path, body, params=_writing(dry_run))

    async def replace(self, path: str, body: JsonObject) -> JsonObject:
        """Replace an object, provided that its `resourceVersion` still holds."""
        return await self.request("PUT", path, body, params=_writing(dry_run=False))

    async def patch(
        self,
        path: str,
        body: Json,
        *,
        kind: Literal["merge", "json", "apply"] = "merge",
        dry_run: bool = False,
        manager: str = FIELD_MANAGER,
        params: Params | None = None,
    ) -> JsonObject:
        """Patch an object. A `metadata.resourceVersion` in the body is a precondition."""
        params = {**_writing(dry_run, manager), **(params or {})}
        return await self.request("PATCH", path, body, params, {"Content-Type": PATCH_TYPES[kind]})

    async def delete(self, path: str, *, dry_run: bool = False, timeout: float = TIMEOUT) -> None:
        with ignoring(404):
            await self.request("DELETE", path, params=_DRY_RUN if dry_run else {}, timeout=timeout)

    async def pages(
        self, path: str, params: Params | None = None, *, metadata_only: bool = False
    ) -> AsyncIterator[JsonObject]:
        """Yield each page of a list, with its `items` and `metadata`."""
        headers = {"Accept": f"{_METADATA_LIST},application/json"} if metadata_only else None
        query = {"limit": PAGE_SIZE, **(params or {})}
        while True:
            try:
                page = await self.request("GET", path, params=query, headers=headers)
            except ApiError as error:
                # A list that outlasts etcd's history, 5 minutes, can go on in the present state.
                if error.status != 410 or error.continue_token in ("", query.get("continue")):
                    raise
                query["continue"] = error.continue_token
                continue
            page["items"] = page.get("items") or []
            yield page
            if not (token := page.get("metadata", {}).get("continue")):
                return
            query["continue"] = token

    async def items(self, path: str, params: Params | None = None) -> list[JsonObject]:
        return [item async for page in self.pages(path, params) for item in page["items"]]

    async def watch(self, path: str, *, params: Params | None = None) -> AsyncIterator[JsonObject]:
        """Yield events, with their `type` and `object`, until the API server ends the watch."""
        query = {"watch": "true", "timeoutSeconds": WATCH_SECONDS, **(params or {})}
        call = _describe("GET", path, query)
        timeout = httpx2.Timeout(WATCH_SECONDS + TIMEOUT, connect=CONNECT_TIMEOUT)
        with self._translated(call, WATCH_SECONDS + TIMEOUT):
            async with self._http.stream(
                "GET", path, params=query, timeout=timeout, extensions=self._extensions
            ) as response:
                if not response.is_success:
                    await response.aread()
                self._check(call, response)
                pending = b""
                # Not `aiter_lines`, which also splits at Unicode's line ends inside a string.
                async for chunk in response.aiter_bytes():
                    *lines, pending = (pending + chunk).split(b"\n")
                    for event in map(self._decode, filter(None, lines)):
                        if event["type"] == "ERROR":
                            status = event["object"]
                            raise ApiError(status.get("code", 500), status, *call[:2])
                        yield event

    @contextmanager
    def _translated(self, call: tuple[str, str, str], timeout: float) -> Iterator[None]:
        try:
            try:
                yield
            except AttributeError as error:
                # Under uvloop, anyio finds no socket if the server hangs up as a connection begins.
                if error.name != "getpeername":
                    raise
                raise ConnectionResetError from error
        except (httpx2.HTTPError, OSError) as error:  # A TimeoutError is an OSError.
            self._observer(*call, None)
            if isinstance(error, TimeoutError | httpx2.TimeoutException):
                waited = CONNECT_TIMEOUT if isinstance(error, httpx2.ConnectTimeout) else timeout
                cause = f"no answer within {waited:g} s"
            else:
                cause = one_line(str(error)) or "the connection was lost"
            problem = f"cannot reach the API server at {self.server} to {call[0]} {call[1]}"
            raise Unreachable(f"{problem}: {cause}") from error
        except httpx2.InvalidURL as error:
            raise ClusterError(f"cannot {call[0]} {call[1]}: {one_line(str(error))}") from error

    def _check(self, call: tuple[str, str, str], response: httpx2.Response) -> None:
        self._observer(*call, response.status_code)
        if not response.is_success:
            try:
                status = msgspec.json.decode(response.content, type=JsonObject)
            except msgspec.DecodeError:
                status = {"message": response.text[:200]}  # Such as a proxy's error page.
            error = ApiError(response.status_code, status, *call[:2])
            if (seconds := response.headers.get("Retry-After", "")).isdecimal():
                error.retry_after = min(int(seconds), _LONGEST_RETRY_AFTER)
            raise error

    def _decode(self, content: bytes) -> JsonObject:
        try:
            return msgspec.json.decode(content, type=JsonObject)
        except msgspec.DecodeError as error:
            raise ClusterError(f"{self.server} does not answer as an API server does") from error
        except RecursionError as error:
            raise ClusterError("the API server's answer is nested too deeply to read") from error


def _writing(dry_run: bool, manager: str = FIELD_MANAGER) -> Params:
    return {"fieldManager": manager, **(_DRY_RUN if dry_run else {})}


def _describe(method: str, path: str, params: Params) -> tuple[str, str, str]:
    """Return a call's verb, resource and object name, as RBAC sees them."""
    parts = path.strip("/").split("/")
    group, rest = ("", parts[2:]) if parts[0] == "api" else ("".join(parts[1:2]), parts[3:])
    if not rest:
        return VERBS.get(method, "get"), path, ""
    if rest[0] == "namespaces" and len(rest) > 2:
        rest = rest[2:]
    resource = "/".join([f"{rest[0]}.{group}".rstrip("."), *rest[2:]])
    if len(rest) > 1:
        return VERBS.get(method, "get"), resource, rest[1]
    selected = str(params.get("fieldSelector", "")).partition("metadata.name=")[2]
    return VERBS.get(method, "watch" if "watch" in params else "list"), resource, selected


def run_connected(
    kubeconfig: Path | None, context: str | None, work: Callable[[Cluster], Awaitable[_T]]
) -> _T:
    """Do `work`. SIGTERM cancels it as Ctrl-C does, so that it can remove what it has made."""

    async def run() -> _T:
        if task := asyncio.current_task():
            with suppress(NotImplementedError):  # On Windows.
                asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
        async with connect(kubeconfig, context) as cluster:
            return await work(cluster)

    try:
        return asyncio.run(run())
    except asyncio.CancelledError:
        raise ConvsvcError("stopped by SIGTERM") from None


async def poll(holds: Callable[[], Awaitable[bool]], *, seconds: float, interval: float) -> bool:
    """Wait until a condition holds. Return False if it still does not after `seconds`."""
    deadline = time.monotonic() + seconds
    while not await holds():
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(interval)
    return True


async def retry(
    call: Callable[[], Awaitable[_T]],
    when: Callable[[ApiError], bool],
    pauses: Iterable[float],
    within: float = math.inf,
) -> _T:
    """Make a call, and again after each of `pauses` seconds while `when` accepts its error.

    An error's Retry-After replaces the pause. No try starts after `within` seconds.
    """
    left, deadline = iter(pauses), time.monotonic() + within
    while True:
        try:
            return await call()
        except ApiError as error:
            if not when(error) or (pause := next(left, None)) is None:
                raise
            pause = pause if error.retry_after is None else error.retry_after
            if time.monotonic() + pause > deadline:
                raise
        await asyncio.sleep(pause)


async def _while_busy(call: Callable[[], Awaitable[JsonObject]]) -> JsonObject:
    return await retry(call, lambda e: e.retry_after is not None and is_busy(e), BUSY_PAUSES)


def is_conflict(error: ApiError) -> bool:
    return error.status == 409
