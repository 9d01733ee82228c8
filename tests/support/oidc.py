"""A real OpenID Connect issuer on loopback, npm's oidc-provider, and a browser that signs in to it."""

import base64
import hashlib
import json
import secrets
import subprocess
import sys
from pathlib import Path

import httpx2
import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

from overnight_host import programs

VERSION = "9.16.1"
CLIENT, OTHER_CLIENT = "overnight", "wiki"
API = "https://overnight.example.com/api"

_NODE, _NPM = (Path(sys.executable).with_name(name) for name in ("node", "npm"))
_CALLBACK = "http://127.0.0.1/callback"


def _from_npm(folder):
    folder.mkdir()
    flags = ["--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier", "--no-package-lock"]
    command = [_NPM, "install", "--prefix", folder, *flags, f"oidc-provider@{VERSION}"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise programs.ProgramError(done.stderr)


def claims_of(token):
    return jwt.decode(token, options={"verify_signature": False})


def browse(address, account):
    """Sign in as an account, or decline with None. Returns the callback that the issuer redirects to, unvisited."""
    url = httpx2.URL(address)
    with httpx2.Client(trust_env=False, timeout=60) as browser:
        while url.path != "/callback":
            is_form = url.path.startswith("/interaction/")
            response = browser.post(url, content=account or "") if is_form else browser.get(url)
            assert response.is_redirect, response.text
            url = url.join(response.headers["location"])
    return url


class OidcServer:
    """The first of its keys signs, and all of them are published."""

    def __init__(self):
        package = programs.install(f"oidc-provider-{VERSION}", "node_modules/oidc-provider", _from_npm, progress=print)
        self._process = subprocess.Popen(
            [_NODE, Path(__file__).with_name("oidc_server.mjs"), package],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self._config = {"clients": [CLIENT, OTHER_CLIENT], "keys": []}
        self.reset()
        self.rotate()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.communicate(timeout=60)

    def configure(self, **changes):
        self._config |= changes
        print(json.dumps(self._config), file=self._process.stdin, flush=True)
        self.url = self._process.stdout.readline().strip()
        assert self.url, "oidc-provider ended"

    def reset(self):
        self._config |= {"accounts": {}, "lasts_s": 3600, "down": False}

    def account(self, name, *groups, **claims):
        claims = {"email": f"{name}@example.com", "email_verified": True, "groups": groups} | claims
        self.configure(accounts=self._config["accounts"] | {name: claims})

    def rotate(self):
        self.key, self.key_id = rsa.generate_private_key(65537, 2048), secrets.token_hex(4)
        jwk = jwt.algorithms.RSAAlgorithm.to_jwk(self.key, as_dict=True) | {"kid": self.key_id, "use": "sig"}
        del jwk["key_ops"]
        self.configure(keys=[jwk, *self._config["keys"]])

    def withdraw_older_keys(self):
        self.configure(keys=self._config["keys"][:1])

    def sign(self, **claims):
        """For a token of a shape that oidc-provider never issues."""
        return jwt.encode({"iss": self.url} | claims, self.key, "RS256", {"kid": self.key_id})

    def token(self, account, *, client=CLIENT, api=None):
        """By the code flow with PKCE: an ID token, or with `api` an access token for it."""
        verifier = secrets.token_urlsafe(48)
        both = {"client_id": client, "redirect_uri": _CALLBACK} | ({"resource": api} if api else {})
        request = {
            "response_type": "code",
            "scope": "openid email profile",
            "code_challenge": base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).decode().rstrip("="),
            "code_challenge_method": "S256",
        }
        code = browse(httpx2.URL(f"{self.url}/auth", params=both | request), account).params["code"]
        grant = {"grant_type": "authorization_code", "code": code, "code_verifier": verifier}
        tokens = httpx2.post(f"{self.url}/token", data=both | grant, trust_env=False, timeout=60).raise_for_status()
        return tokens.json()["access_token" if api else "id_token"]
