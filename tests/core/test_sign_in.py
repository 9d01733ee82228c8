"""Sign-in, through the API's handler, with tokens that a real OpenID Connect server issued."""

import base64
import hmac
import json
from datetime import UTC, datetime, timedelta

import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from overnight.core.identity import people
from overnight.core.identity.oidc import Identity
from tests.support.oidc import API, CLIENT, OTHER_CLIENT, OidcServer, claims_of
from tests.support.waiting import until
from tests.support.world import Caller, World

NOT_VALID = (401, "That token is not valid.")
NOT_PUBLIC_KEY = (401, "That token is not signed with a public-key algorithm.")
UNKNOWN_KEY = (401, "That token's signing key is not one that its issuer publishes.")


@pytest.fixture(scope="module")
def running_issuer():
    with OidcServer() as server:
        yield server


@pytest.fixture
def issuer(running_issuer):
    running_issuer.reset()
    running_issuer.account("ada", "payments")
    return running_issuer


@pytest.fixture
def deploy(database_url, tmp_path, issuer):
    worlds = []

    def deploy(**settings):
        worlds.append(World(database_url, tmp_path, **{"oidc_issuer": issuer.url} | settings))
        # The issuer stamps its tokens with the real time. Ahead of it, none is "not valid yet" on a slow machine.
        worlds[-1].now = datetime.now(UTC) + timedelta(minutes=10)
        return worlds[-1]

    yield deploy
    for each in worlds:
        each.services.database.close()


@pytest.fixture
def world(deploy):
    made = deploy()
    made.admin.post("/bindings", claim="groups", value="payments", role="engineer")
    return made


def me(world, token):
    return Caller(world, token).get("/me")


def roles(world, token):
    return [held["role"] for held in me(world, token)["roles"]]


def refusal(world, token, path="/me"):
    response = Caller(world, token).request("GET", f"/api/v1{path}")
    assert not response.is_success, response.text
    return response.status_code, response.json()["error"]["message"]


def part(value):
    raw = value if isinstance(value, bytes) else json.dumps(value).encode()
    return base64.urlsafe_b64encode(raw).decode().rstrip("=")


def token_after(issuer, account, earlier):
    """Tokens are dated in whole seconds."""
    return until(lambda: claims_of(token := issuer.token(account))["iat"] > claims_of(earlier)["iat"] and token)


def test_an_id_token_says_who_someone_is_and_a_binding_what_they_may_do(world, issuer):
    world.project()
    token = issuer.token("ada")
    ada = me(world, token)
    assert (ada["issuer"], ada["subject"], ada["name"]) == (issuer.url, "ada", "ada@example.com")
    assert ada["claims"] == {"sub": ["ada"], "email": ["ada@example.com"], "groups": ["payments"]}
    assert (ada["organization"], ada["permissions"]) == ("default", ["own_account", "plan", "read", "steer"])
    assert Caller(world, token).post("/tickets", project="PAY", spec={"objective": "Round"})["key"] == "PAY-1"
    assert refusal(world, token, "/platform/people")[0] == 403
    assert me(world, issuer.token("ada"))["id"] == ada["id"]


def test_a_token_is_refused_from_the_second_that_it_expires(world, issuer):
    token = issuer.token("ada")
    world.now = datetime.fromtimestamp(claims_of(token)["exp"] - 1, UTC)
    assert roles(world, token) == ["engineer"]
    world.now += timedelta(seconds=1)
    assert refusal(world, token) == (401, "That token has expired. Sign in again with `overnight login`.")


def test_the_issuers_clock_may_be_a_minute_ahead(world, issuer):
    token = issuer.token("ada")
    world.now = datetime.fromtimestamp(claims_of(token)["iat"] - 61, UTC)
    assert refusal(world, token) == (401, "That token is not valid yet.")
    world.now += timedelta(seconds=1)
    assert roles(world, token) == ["engineer"]


@pytest.mark.parametrize("meant_for", [{"client": OTHER_CLIENT}, {"api": API}])
def test_a_token_for_another_audience_is_refused(world, issuer, meant_for):
    assert refusal(world, issuer.token("ada", **meant_for)) == (401, "That token is not meant for overnight.")


def test_another_issuers_token_is_refused(world, issuer):
    with OidcServer() as other:
        other.account("ada", "payments")
        token = other.token("ada")
        assert refusal(world, token) == (401, f"That token was not issued by {issuer.url}.")
        renamed = claims_of(token) | {"iss": issuer.url}
        assert refusal(world, other.sign(**renamed)) == UNKNOWN_KEY
        assert refusal(world, jwt.encode(renamed, other.key, "RS256", {"kid": issuer.key_id})) == NOT_VALID


def test_an_unsigned_token_is_refused(world, issuer):
    header, payload, _ = issuer.token("ada").split(".")
    assert refusal(world, f"{part({'alg': 'none', 'kid': issuer.key_id})}.{payload}.") == NOT_PUBLIC_KEY
    assert refusal(world, f"{header}.{payload}.") == NOT_VALID


def test_a_tampered_token_is_refused_and_nobody_is_remembered(world, issuer):
    token = issuer.token("ada")
    header, _, signature = token.split(".")
    assert refusal(world, f"{header}.{part(claims_of(token) | {'groups': ['admins']})}.{signature}") == NOT_VALID
    assert [person["name"] for person in world.admin.get("/platform/people")["items"]] == ["admin"]


def test_the_public_key_is_not_taken_as_a_shared_secret(world, issuer):
    public = issuer.key.public_key().public_bytes(
        serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    signed = f"{part({'alg': 'HS256', 'kid': issuer.key_id})}.{issuer.token('ada').split('.')[1]}"
    assert refusal(world, f"{signed}.{part(hmac.digest(public, signed.encode(), 'sha256'))}") == NOT_PUBLIC_KEY


def test_malformed_tokens_are_refused(world, issuer):
    claims = claims_of(issuer.token("ada"))
    header = part({"alg": "RS256", "kid": issuer.key_id})
    malformed = [
        "words",
        "a.b.c",
        f"{header}.{part([])}.",
        f"{header}.{part(b'[' * 11_000)}.",
        f"{part({'alg': 'RS256', 'kid': []})}.{part(claims)}.",
        jwt.encode(claims, ec.generate_private_key(ec.SECP256R1()), "ES256", {"kid": issuer.key_id}),
        *(issuer.sign(**{name: claims[name] for name in claims if name != lost}) for lost in ("exp", "iat", "sub")),
        *(issuer.sign(**claims | odd) for odd in ({"exp": "never"}, {"sub": 7}, {"sub": ""}, {"sub": "a\0b"})),
    ]
    assert [refusal(world, token) for token in malformed] == [NOT_VALID] * len(malformed)
    assert refusal(world, "x" * 16_001) == (401, "A token can be 16,000 characters at most.")


def test_a_new_key_is_accepted_with_no_restart_and_a_withdrawn_one_is_refused(world, issuer):
    old = issuer.token("ada")
    assert roles(world, old) == ["engineer"]

    issuer.rotate()
    new = issuer.token("ada")
    assert jwt.get_unverified_header(new)["kid"] == issuer.key_id != jwt.get_unverified_header(old)["kid"]
    assert refusal(world, new) == UNKNOWN_KEY  # the issuer was asked a moment ago
    world.now += timedelta(seconds=5)
    assert roles(world, new) == roles(world, old) == ["engineer"]

    issuer.withdraw_older_keys()
    world.now += timedelta(minutes=10, seconds=1)
    assert refusal(world, old) == UNKNOWN_KEY
    assert roles(world, new) == ["engineer"]


def test_with_an_audience_only_access_tokens_for_it_are_taken(deploy, issuer):
    world = deploy(oidc_audience=API)
    assert Caller(world, None).get("/sign-in") == {
        "issuer": issuer.url,
        "client_id": CLIENT,
        "scopes": "openid email profile",
        "audience": API,
        "send": "access_token",
    }
    assert me(world, issuer.token("ada", api=API))["claims"] == {"sub": ["ada"], "groups": ["payments"]}
    for token in (issuer.token("ada"), issuer.token("ada", api="https://wiki.example.com/api")):
        assert refusal(world, token) == (401, f"That token is not meant for {API}.")


@pytest.mark.parametrize(
    ("claim", "groups"), [("teams", ["billing"]), ("realm_access.roles", ["ops", "qa"]), ("absent", None)]
)
def test_the_groups_claim_can_be_chosen(deploy, issuer, claim, groups):
    issuer.account("ada", "payments", teams="billing", realm_access={"roles": ["ops", "qa"]})
    assert me(deploy(oidc_groups_claim=claim), issuer.token("ada"))["claims"].get("groups") == groups


def test_with_no_binding_there_is_no_access(world, issuer):
    world.project()
    issuer.account("eve", "visitors")
    token = issuer.token("eve")
    eve = me(world, token)
    assert (eve["roles"], eve["organization"], eve["permissions"]) == ([], None, ["own_account"])
    assert [refusal(world, token, path)[0] for path in ("/projects", "/projects/PAY", "/tickets")] == [404] * 3
    assert refusal(world, token, "/organizations")[0] == 403


def test_the_first_platform_admin_comes_from_the_settings(deploy, issuer):
    world = deploy(platform_admins=["email=Root@Example.com"])
    issuer.account("root", email="ROOT@example.com")
    root, ada = issuer.token("root"), issuer.token("ada")
    assert (roles(world, root), roles(world, ada)) == (["platform-admin"], [])
    Caller(world, root).post("/platform/bindings", claim="groups", value="payments", role="platform-admin")
    assert Caller(world, ada).post("/organizations", slug="acme")["slug"] == "acme"


@pytest.mark.parametrize("verified", [False, "false", None])
def test_an_unverified_address_carries_no_role(deploy, issuer, verified):
    world = deploy(platform_admins=["email=root@example.com"])
    world.admin.post("/bindings", claim="email", value="root@example.com", role="approver")
    issuer.account("eve", email="root@example.com", email_verified=verified)
    eve = me(world, issuer.token("eve"))
    assert (eve["name"], eve["roles"], eve["claims"].get("email")) == ("eve", [], None)


def test_an_address_that_was_changed_to_an_unverified_one_loses_its_role(deploy, issuer):
    world = deploy(platform_admins=["email=ada@example.com"])
    assert me(world, issuer.token("ada"))["roles"] != []
    issuer.account("ada", email="other@example.com", email_verified=False)
    assert me(world, issuer.token("ada"))["roles"] == []


def test_of_two_tokens_from_one_second_neither_brings_back_a_group(world):
    with world.services.database.transaction() as tx:
        for groups in (["a", "b"], ["a"], ["a", "b"]):
            people.remember(tx, Identity("https://issuer.example.com", "ada", {"groups": groups}, world.now))
    assert world.sql("select claims from person where subject = 'ada'") == [{"claims": {"groups": ["a"]}}]


def test_a_disabled_person_is_refused_and_their_api_tokens_end_for_good(world, issuer):
    token = issuer.token("ada")
    script = Caller(world, token).post("/me/tokens", name="script")["token"]
    ada = me(world, script)["id"]

    world.admin.post(f"/platform/people/{ada}/disable")
    for each in (token, issuer.token("ada")):
        assert refusal(world, each) == (401, "ada@example.com has been disabled. Ask a platform admin.")
    assert refusal(world, script) == NOT_VALID

    world.admin.post(f"/platform/people/{ada}/enable")
    assert roles(world, token) == ["engineer"]
    assert refusal(world, script) == NOT_VALID


def test_a_lost_group_leaves_api_tokens_too_and_an_older_token_does_not_bring_it_back(world, issuer):
    old = issuer.token("ada")
    script = Caller(world, old).post("/me/tokens", name="script")["token"]
    assert roles(world, script) == ["engineer"]

    issuer.account("ada")
    # Even a request that is refused tells of the loss.
    assert refusal(world, token_after(issuer, "ada", old), "/projects")[0] == 404
    assert roles(world, script) == []
    assert roles(world, old) == []
    assert roles(world, script) == []


def test_an_issuer_that_is_down_is_a_503_once_its_keys_are_stale(world, issuer):
    token = issuer.token("ada")
    script = Caller(world, token).post("/me/tokens", name="script")["token"]
    issuer.configure(down=True)
    world.now += timedelta(minutes=10)
    assert roles(world, token) == ["engineer"]

    world.now += timedelta(seconds=1)
    for _ in ("asks the issuer", "has only just asked"):
        status, message = refusal(world, token)
        assert status == 503
        assert message.startswith(f"The keys of {issuer.url} could not be fetched")
    assert roles(world, script) == ["engineer"]

    issuer.configure(down=False)
    world.now += timedelta(seconds=5)
    assert roles(world, token) == ["engineer"]


def test_an_issuer_setting_with_a_stray_slash_is_named_in_the_refusal(deploy, issuer):
    world = deploy(oidc_issuer=f"{issuer.url}/")
    assert refusal(world, issuer.token("ada")) == (401, f"That token was not issued by {issuer.url}/.")


def test_with_no_issuer_there_is_no_sign_in(deploy, issuer):
    world = deploy(oidc_issuer=None)
    assert refusal(world, issuer.token("ada"))[0] == 401
    assert refusal(world, None, "/sign-in")[0] == 404


def imitating_cognito(world, issuer, **claims):
    """Shaped as Cognito's documentation says, and signed here with the test issuer's key. Cognito never made it."""
    now = int(world.now.timestamp())
    return issuer.sign(sub="7d3e", iat=now, exp=now + 3600, **{"cognito:groups": ["payments"]}, **claims)


def test_imitating_cognito_an_access_token_names_its_client_and_has_no_audience(world, issuer):
    assert roles(world, imitating_cognito(world, issuer, token_use="access", client_id=CLIENT)) == ["engineer"]
    for claims in (
        {"token_use": "access", "client_id": OTHER_CLIENT},
        {"token_use": "access", "client_id": CLIENT, "aud": API},
        {"token_use": "id", "client_id": CLIENT},
        {"client_id": CLIENT},
    ):
        token = imitating_cognito(world, issuer, **claims)
        assert refusal(world, token) == (401, "That token is not meant for overnight.")


@pytest.mark.parametrize(("verified", "name"), [("true", "ada@example.com"), ("false", "7d3e")])
def test_imitating_cognito_an_address_is_verified_in_text_and_outlasts_an_access_token(world, issuer, verified, name):
    claims = {"token_use": "id", "aud": CLIENT, "email": "ada@example.com", "email_verified": verified}
    person = me(world, imitating_cognito(world, issuer, **claims))
    assert (person["name"], person["claims"]["groups"]) == (name, ["payments"])
    world.now += timedelta(seconds=1)
    assert me(world, imitating_cognito(world, issuer, token_use="access", client_id=CLIENT))["name"] == name
