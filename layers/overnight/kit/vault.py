"""Envelope encryption: each secret has a data key of its own, which the master key wraps."""

import base64
import os
from typing import Protocol

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from pydantic import BaseModel

from overnight.kit.errors import OvernightError

_NONCE_BYTES = 12


class MasterKey(Protocol):
    def new_data_key(self, context: str) -> tuple[bytes, bytes]:
        """A key, and its wrapped form."""

    def unwrap(self, wrapped: bytes, context: str) -> bytes: ...


class Sealed(BaseModel, frozen=True):
    wrapped_key: str
    ciphertext: str


class Undecryptable(OvernightError):
    code = "undecryptable"


def _encrypt(key: bytes, plaintext: bytes, context: str) -> bytes:
    nonce = os.urandom(_NONCE_BYTES)
    return nonce + AESGCM(key).encrypt(nonce, plaintext, context.encode())


def _decrypt(key: bytes, ciphertext: bytes, context: str) -> bytes:
    try:
        return AESGCM(key).decrypt(ciphertext[:_NONCE_BYTES], ciphertext[_NONCE_BYTES:], context.encode())
    except InvalidTag:
        raise Undecryptable("A stored secret does not open with this master key. Restore the key.") from None


class LocalMasterKey:
    def __init__(self, key: bytes) -> None:
        self._key = key

    def new_data_key(self, context: str) -> tuple[bytes, bytes]:
        key = os.urandom(32)
        return key, _encrypt(self._key, key, context)

    def unwrap(self, wrapped: bytes, context: str) -> bytes:
        return _decrypt(self._key, wrapped, context)


class Vault:
    """The master key may be across the network: never call this inside a transaction.

    `context` says whose a secret is. One that is copied to another owner's row does not open.
    """

    def __init__(self, master: MasterKey) -> None:
        self._master = master
        self._data_keys: dict[tuple[str, str], bytes] = {}

    def seal(self, secret: str, context: str) -> Sealed:
        key, wrapped = self._master.new_data_key(context)
        ciphertext = _encrypt(key, secret.encode(), context)
        return Sealed(wrapped_key=base64.b64encode(wrapped).decode(), ciphertext=base64.b64encode(ciphertext).decode())

    def open(self, sealed: Sealed, context: str) -> str:
        name = (sealed.wrapped_key, context)
        if name not in self._data_keys:
            self._data_keys[name] = self._master.unwrap(base64.b64decode(sealed.wrapped_key), context)
        return _decrypt(self._data_keys[name], base64.b64decode(sealed.ciphertext), context).decode()
