"""Whether it is safe to listen where `overnight up` was asked to."""

import ipaddress
import ssl
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from overnight.kit.errors import problems_of
from overnight.kit.settings import Settings
from overnight.local.errors import StartupError
from overnight_contract.protocol import Posture
from overnight_host.programs import Progress


def check_exposure(
    address: str, sign_in: Mapping[str, Any], tls: Path | None, posture: Posture, warn: Progress
) -> None:
    try:
        Settings.model_validate(sign_in)
        beyond_loopback = not ipaddress.ip_address(address).is_loopback
    except ValidationError as error:
        raise StartupError("\n".join(map(str, problems_of(error.errors())))) from None
    except ValueError:
        raise StartupError(f"--listen takes an IP address, such as 0.0.0.0, and not {address}.") from None
    if beyond_loopback and "oidc_issuer" not in sign_in:
        raise StartupError(f"Listening on {address} needs sign-in. Give --issuer, or stay on loopback.")
    if "oidc_issuer" in sign_in and posture == Posture.PROCESS:
        raise StartupError(
            "With no sandbox, anyone who can write a ticket could read every key. Drop --posture process."
        )
    if tls:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(tls, password="")
        except OSError as error:
            raise StartupError(f"{tls} must hold a key with no passphrase, and its certificates ({error}).") from None
    elif beyond_loopback:
        warn("Warning: without --tls, tokens cross the network in the clear, unless a proxy or a VPN encrypts them.")
