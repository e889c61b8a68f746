"""A kubeconfig's `auth-provider: {name: oidc}`: an ID token, renewed with a refresh token."""

import base64
import json
import os
import shutil
import tempfile
import time
from pathlib import Path

import httpx2

from convsvc.cluster.credentials import Credential, content_of, trusting
from convsvc.cluster.errors import LOG_IN_AGAIN, ClusterError
from convsvc.cluster.proxies import proxy_for
from convsvc.kube.values import JsonObject
from convsvc.plugins.files import read_documents
from convsvc.text import one_line
from convsvc.yaml.codec import dump

# Seconds before its expiry at which a token is renewed, as in client-go.
_EARLY = 10
# Seconds for each call to the issuer.
_TIMEOUT = 30


class OidcProvider:
    """Shares the tokens of one user with kubectl, through the file that defines that user."""

    def __init__(self, file: Path, user: str) -> None:
        self._file, self._user = file.resolve(), user

    async def fetch(self) -> Credential:
        try:
            settings = self._read()[1]
            if _expiry(settings.get("id-token") or "") <= time.time():
                settings |= await self._renew(settings)
            token = settings["id-token"]
            return Credential(f"Bearer {token}", expires=_expiry(token))
        except (httpx2.HTTPError, httpx2.InvalidURL, OSError) as error:
            cause = one_line(str(error)) or "the issuer does not answer"
        except (ValueError, LookupError, TypeError, AttributeError):
            cause = "the oidc settings or the issuer's answer are incomplete"
        raise ClusterError(f"cannot renew the id-token in {self._file}: {cause}", fix=LOG_IN_AGAIN)

    def _read(self) -> tuple[JsonObject, JsonObject]:
        """Return the kubeconfig as it is now, and the provider's settings within it."""
        document = read_documents(self._file)[0]
        users = [entry["user"] for entry in document["users"] if entry["name"] == self._user]
        return document, users[0]["auth-provider"]["config"]

    async def _renew(self, settings: JsonObject) -> dict[str, str]:
        if not settings.get("refresh-token"):
            problem = f"{self._file} has no valid id-token, and no refresh-token"
            raise ClusterError(problem, fix=LOG_IN_AGAIN)
        # An issuer may take a refresh token only once, so first see that the next can be saved.
        with tempfile.TemporaryDirectory(dir=self._file.parent) as folder:
            tokens = await _exchange({name: text for name, text in settings.items() if text})
            self._save(tokens, Path(folder, self._file.name))
        return tokens

    def _save(self, tokens: dict[str, str], draft: Path) -> None:
        document, settings = self._read()
        settings.update(tokens)
        draft.write_text(dump(document), encoding="utf-8")
        shutil.copymode(self._file, draft)
        draft.replace(self._file)


async def _exchange(settings: JsonObject) -> dict[str, str]:
    issuer, client = settings["idp-issuer-url"].rstrip("/"), settings["client-id"]
    secret = settings.get("client-secret", "")
    async with httpx2.AsyncClient(
        verify=trusting(content_of(settings, "idp-certificate-authority")),
        proxy=proxy_for(issuer, os.environ),
        trust_env=False,
        timeout=_TIMEOUT,
    ) as http:
        found = await http.get(f"{issuer}/.well-known/openid-configuration", follow_redirects=True)
        endpoint = found.raise_for_status().json()["token_endpoint"]
        form = {"grant_type": "refresh_token", "refresh_token": settings["refresh-token"]}
        # OAuth has two ways for a client to name itself, and Go tries them in this order.
        answer = await http.post(endpoint, data=form, auth=(client, secret))
        if answer.is_error:
            named = {"client_id": client} | ({"client_secret": secret} if secret else {})
            answer = await http.post(endpoint, data=form | named)
    if answer.is_error:
        problem = f"{issuer} refuses the refresh-token with HTTP {answer.status_code}"
        raise ClusterError(problem, fix=LOG_IN_AGAIN)
    tokens = answer.json()
    renewed = tokens.get("refresh_token") or settings["refresh-token"]
    return {"id-token": tokens["id_token"], "refresh-token": renewed}


def _expiry(token: str) -> float:
    """Return when to renew a JWT, in seconds since the epoch. An unreadable one is due."""
    try:
        claims = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
        return float(claims["exp"]) - _EARLY
    except (ValueError, LookupError, TypeError):
        return 0
